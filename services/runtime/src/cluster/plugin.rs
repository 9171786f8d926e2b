//! A kubeconfig's credential plugin, run as client-go runs it.

use std::io::{ErrorKind, IsTerminal, stdin};
use std::process::Stdio;

use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

/// What a plugin prints. It has no `Debug`, so that no log can show it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Status {
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    pub expiration_timestamp: Option<Timestamp>,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Status,
}

/// No error quotes the plugin's arguments or output. Its standard error is the user's.
pub(super) async fn run(plugin: &ExecConfig) -> Result<Status, String> {
    let program = plugin.command.as_deref().unwrap_or_default();
    let failed = |why: &str| format!("the credential plugin {program} {why}");
    let interactive =
        plugin.interactive_mode != Some(ExecInteractiveMode::Never) && stdin().is_terminal();
    if plugin.interactive_mode == Some(ExecInteractiveMode::Always) && !interactive {
        return Err(failed("needs a terminal on standard input"));
    }
    let mut spec = json!({"interactive": interactive});
    if plugin.provide_cluster_info {
        spec["cluster"] = json!(plugin.cluster);
    }
    let info = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = plugin.env.iter().flatten();
    let started = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables.filter_map(|variable| variable.get("name").zip(variable.get("value"))))
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn();
    let output = async { started?.wait_with_output().await }.await.map_err(|error| {
        let hint = plugin.install_hint.as_ref().filter(|_| error.kind() == ErrorKind::NotFound);
        let hint = hint.map(|hint| format!("; {}", hint.trim())).unwrap_or_default();
        failed(&format!("cannot be run: {error}{hint}"))
    })?;
    if !output.status.success() {
        return Err(failed(&format!("failed ({})", output.status)));
    }
    match serde_saphyr::from_slice(&output.stdout) {
        Ok(ExecCredential { status })
            if status.token.is_some() || status.client_key_data.is_some() =>
        {
            Ok(status)
        }
        _ => Err(failed("printed no ExecCredential with a token or a certificate")),
    }
}
