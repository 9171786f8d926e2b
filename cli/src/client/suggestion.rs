//! Makes the command that a finding suggests run as printed, against the source of the question.

use std::fmt::Display;

use moorage_proto::volumecache::v1::Finding;

/// Where a question was asked. Each flag is ready for a shell, with a space before it.
#[derive(Debug, Default)]
pub struct SourceFlags {
    /// Those that kubectl takes too.
    pub cluster: String,
    pub dump: String,
    pub server: Option<String>,
    pub server_ca: Option<String>,
}

fn shell_word(word: &str) -> String {
    shlex::try_quote(word).unwrap_or("''".into()).into()
}

pub fn flag(name: &str, value: impl Display) -> String {
    format!(" {name} {}", shell_word(&value.to_string()))
}

impl SourceFlags {
    pub fn complete(&self, finding: &mut Finding) {
        let Self { cluster, dump, server, server_ca } = self;
        let Finding { command, kubectl_command, next_step, .. } = finding;
        if !kubectl_command.is_empty() {
            kubectl_command.push_str(cluster);
            // The cluster was read directly, so no gateway is known.
            if server.is_none() && dump.is_empty() {
                *next_step +=
                    &format!(" With Moorage's gateway, that is `{command} --server HOST:PORT`.");
                return command.clone_from(kubectl_command);
            } else if server.is_none() {
                *next_step +=
                    &format!(" A dump names no gateway: add --server, or use `{kubectl_command}`.");
            }
        }
        match (command.split(' ').next(), server) {
            (Some("moorage"), Some(server)) => {
                *command += &flag("--server", server);
                command.extend(server_ca.iter().map(|file| flag("--server-ca", file) + cluster));
            }
            (Some("moorage"), None) if dump.is_empty() => command.push_str(cluster),
            (Some("moorage"), None) if kubectl_command.is_empty() => {
                *command = command.trim_end_matches(" --watch").to_owned() + dump;
            }
            (Some("grpcurl"), Some(server)) => {
                *command = command.replacen(
                    r#" "$MOORAGE_SERVER" "#,
                    &format!(" {} ", shell_word(server)),
                    1,
                );
                if let Some(file) = server_ca {
                    let secured = flag("-cacert", file) + r#" -H "authorization: Bearer $TOKEN""#;
                    *command = command.replacen(" -plaintext", &secured, 1);
                }
            }
            (Some("kubectl"), _) => command.push_str(cluster),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_goes_where_the_question_went() {
        let cluster = || flag("--context", "my prod");
        let direct = SourceFlags { cluster: cluster(), ..Default::default() };
        let served = SourceFlags { server: Some("gw:1".into()), ..Default::default() };
        let secured = SourceFlags {
            server: Some("gw:1".into()),
            server_ca: Some("ca.pem".into()),
            cluster: cluster(),
            ..Default::default()
        };
        let dump = SourceFlags { dump: flag("-f", "a b.yaml"), ..Default::default() };
        let cases = [
            (&direct, "kubectl get pv", "kubectl get pv --context 'my prod'"),
            (&direct, "moorage fit db", "moorage fit db --context 'my prod'"),
            (&direct, "moorage fence a", "kubectl taint node a --context 'my prod'"),
            (&served, "moorage fence a", "moorage fence a --server gw:1"),
            (&served, r#"grpcurl -plaintext "$MOORAGE_SERVER" S/M"#, "grpcurl -plaintext gw:1 S/M"),
            (
                &secured,
                "moorage fence a",
                "moorage fence a --server gw:1 --server-ca ca.pem --context 'my prod'",
            ),
            (&dump, "moorage volumes v --watch", "moorage volumes v -f 'a b.yaml'"),
            (&dump, "moorage fence a", "moorage fence a"),
        ];
        for (flags, command, expected) in cases {
            let by_hand = if command.contains("fence") { "kubectl taint node a" } else { "" };
            let mut finding = Finding {
                command: command.into(),
                kubectl_command: by_hand.into(),
                ..Default::default()
            };
            flags.complete(&mut finding);
            assert_eq!(finding.command, expected);
        }
    }
}
