//! `moorage why`.

use std::io::{BufWriter, Write, stdout};

use anyhow::{bail, ensure};
use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::explain_request::Subject;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;

use super::output::{OutputArgs, warn_if_stale};
use super::report;
use super::server::failed;
use super::source::SourceArgs;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  moorage why pod/db-0 -n shop\n  moorage why node/worker-3 --server 127.0.0.1:7470\n  moorage why pvc/data-db-0 -f dump.yaml"
)]
pub struct WhyArgs {
    /// One of pod/NAME, pvc/NAME, pv/NAME or node/NAME; a space may stand for the slash
    #[arg(value_name = "KIND/NAME", required = true, num_args = 1..=2)]
    object: Vec<String>,

    /// The pod's or the claim's namespace [default: the kubeconfig context's]
    #[arg(short, long, env = "MOORAGE_NAMESPACE")]
    namespace: Option<String>,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    source: SourceArgs,
}

/// `object` is `KIND/NAME`, or `KIND/NAMESPACE/NAME` as findings spell it.
fn subject(object: &str, namespace: &str) -> anyhow::Result<Subject> {
    let (kind, name) = object.split_once('/').unwrap_or(("", ""));
    ensure!(!name.is_empty(), "expected pod/NAME, pvc/NAME, pv/NAME or node/NAME, not {object:?}");
    let key = if name.contains('/') { name.into() } else { format!("{namespace}/{name}") };
    Ok(match kind.to_lowercase().trim_end_matches('s') {
        "pod" | "po" => Subject::Pod(key),
        "pvc" | "claim" | "persistentvolumeclaim" => Subject::Claim(key),
        "pv" | "persistentvolume" => Subject::PersistentVolume(name.into()),
        "node" | "no" => Subject::Node(name.into()),
        _ => bail!("cannot explain a {kind:?}; the kinds are pod, pvc, pv and node"),
    })
}

pub async fn why(args: WhyArgs) -> anyhow::Result<()> {
    let namespace = match args.namespace {
        Some(namespace) => namespace,
        None => args.source.namespace().await,
    };
    ensure!(
        args.object.len() == 1 || !args.object[0].contains('/'),
        "name one object, as KIND/NAME or KIND NAME"
    );
    let object = args.object.join("/");
    let request = api::ExplainRequest { subject: Some(subject(&object, &namespace)?) };
    let mut client = VolumeServiceClient::new(args.source.open_for_findings().await?.channel);
    let mut answer = client.explain(request).await.map_err(failed)?.into_inner();
    warn_if_stale(answer.stale.as_ref());
    let flags = args.source.flags();
    answer.findings.iter_mut().chain(&mut answer.parents).for_each(|it| flags.complete(it));

    let mut out = BufWriter::new(stdout());
    match args.output.output {
        format if format.is_data() => format.print(&mut out, &answer)?,
        _ => report::why(&mut out, &object, &answer)?,
    }
    Ok(out.flush()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectls_spellings_of_an_object_are_understood() {
        let cases = [
            ("pod/db", Subject::Pod("ns/db".into())),
            ("Pods/shop/db", Subject::Pod("shop/db".into())),
            ("persistentvolumeclaim/data", Subject::Claim("ns/data".into())),
            ("pv/one", Subject::PersistentVolume("one".into())),
            ("no/a", Subject::Node("a".into())),
        ];
        for (object, expected) in cases {
            assert_eq!(subject(object, "ns").unwrap(), expected);
        }
        for wrong in ["db", "pod/", "deployment/web"] {
            assert!(subject(wrong, "ns").unwrap_err().to_string().contains("pvc"), "{wrong}");
        }
    }
}
