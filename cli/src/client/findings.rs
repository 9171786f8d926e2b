//! `moorage why` and `moorage audit`.

use std::io::{BufWriter, Write, stdout};
use std::process::ExitCode;

use anyhow::{bail, ensure};
use jiff::Timestamp;
use moorage_model::text::{printable, span};
use moorage_proto::time::from_timestamp;
use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::explain_request::Subject;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;

use super::listing::{self};
use super::namespace::NamespaceArgs;
use super::output::{Format, OutputArgs, warn_if_stale};
use super::server::failed;
use super::source::SourceArgs;
use super::table::{age, word};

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

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exits with 0 for no findings, 1 for some, and 2 for an error.\n\nExamples:\n  moorage audit\n  kubectl get pods,pvc,pv,nodes,volumeattachments,csinodes,csidrivers,sc \\\n    -A -o json | moorage audit -f -"
)]
pub struct AuditArgs {
    #[command(flatten)]
    namespace: NamespaceArgs,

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
    let mut client = VolumeServiceClient::new(args.source.open().await?.channel);
    let answer = client.explain(request).await.map_err(failed)?.into_inner();
    warn_if_stale(answer.stale.as_ref());

    let mut out = BufWriter::new(stdout());
    if args.output.output.is_data() {
        args.output.output.print(&mut out, &answer)?;
        return Ok(out.flush()?);
    }
    if answer.findings.is_empty() {
        let verdict = if answer.gaps.is_empty() {
            "No volume trouble holds up"
        } else {
            "In what could be seen, no volume trouble holds up"
        };
        writeln!(out, "{verdict} {}.", printable(&object))?;
        for fact in &answer.facts {
            writeln!(out, "  {}", printable(fact))?;
        }
    }
    tell(&mut out, &answer.findings, &answer.gaps, answer.time)?;
    Ok(out.flush()?)
}

pub async fn audit(args: AuditArgs) -> anyhow::Result<ExitCode> {
    let client = VolumeServiceClient::new(args.source.open().await?.channel);
    let namespace = args.namespace.only().unwrap_or_default().to_owned();
    let answer = listing::gather(async |page_token| {
        let request =
            api::ListFindingsRequest { namespace: namespace.clone(), page_size: 5000, page_token };
        client.clone().list_findings(request).await
    })
    .await?;
    warn_if_stale(answer.stale.as_ref());

    let printed = print_audit(args.output.output, &answer, &namespace);
    // A reader that has seen enough does not turn findings into none.
    if !printed.as_ref().is_err_and(super::output::is_closed_pipe) {
        printed?;
    }
    Ok(ExitCode::from(u8::from(!answer.findings.is_empty())))
}

fn print_audit(
    format: Format,
    answer: &api::ListFindingsResponse,
    namespace: &str,
) -> anyhow::Result<()> {
    let mut out = BufWriter::new(stdout());
    if format.is_data() {
        format.print(&mut out, answer)?;
    } else {
        if answer.namespace_unseen {
            let namespace = printable(namespace);
            writeln!(out, "No claim and no pod with volumes was seen in namespace {namespace}.")?;
        } else if answer.findings.is_empty() {
            writeln!(
                out,
                "No findings{}.",
                if answer.gaps.is_empty() { "" } else { " in what could be seen" }
            )?;
        }
        tell(&mut out, &answer.findings, &answer.gaps, answer.time)?;
    }
    Ok(out.flush()?)
}

/// A paragraph for each finding, then what could not be judged.
fn tell(
    out: &mut impl Write,
    findings: &[api::Finding],
    gaps: &[api::Gap],
    time: Option<prost_types::Timestamp>,
) -> std::io::Result<()> {
    let now = time.and_then(from_timestamp).unwrap_or_else(Timestamp::now);
    for (index, finding) in findings.iter().enumerate() {
        let since = finding.since.and_then(from_timestamp);
        let since = since.map_or_else(String::new, |at| {
            format!(", since {at:.0} ({} ago)", age(finding.since, now))
        });
        let remaining = finding.remaining.map_or_else(String::new, |left| {
            format!(" About {} to go.", span(jiff::SignedDuration::from_secs(left.seconds)))
        });
        let separator = if index == 0 { "" } else { "\n" };
        writeln!(
            out,
            "{separator}{}: {}{since}",
            word(finding.severity()).to_uppercase(),
            word(finding.reason())
        )?;
        writeln!(out, "  {}", printable(&finding.message))?;
        writeln!(out, "  {}{remaining}", printable(&finding.outlook_message))?;
        writeln!(out, "  Next: {}", printable(&finding.next_step))?;
        writeln!(out, "    {}", printable(&finding.command))?;
    }
    tell_gaps(out, gaps)
}

/// A line for each kind that was not seen.
pub fn tell_gaps(out: &mut impl Write, gaps: &[api::Gap]) -> std::io::Result<()> {
    if !gaps.is_empty() {
        writeln!(out)?;
    }
    for gap in gaps {
        writeln!(
            out,
            "No {} was seen, so this cannot judge {}.",
            printable(&gap.kind),
            printable(&gap.consequence)
        )?;
    }
    Ok(())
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
