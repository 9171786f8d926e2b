//! `moorage why`.

mod merge;
mod replicas;
mod subjects;

use std::io::{BufWriter, Write, stderr, stdout};

use anyhow::{anyhow, ensure};
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use moorage_proto::volumecache::v1::{ExplainRequest, ExplainResponse};
use tonic::Code;

use self::subjects::Asked;
use super::old_server::complete_explanation;
use super::output::{Format, OutputArgs, object_name, print_names, warn_if_stale};
use super::report;
use super::server::failed;
use super::source::{Need, SourceArgs};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  moorage why pod/db-0 -n shop\n  moorage why sts/kafka deploy/web\n  moorage why -l app=kafka -o wide\n  moorage why ns/shop\n  moorage why node/worker-3 --server 127.0.0.1:7470\n  moorage why pvc/data-db-0 -f dump.yaml"
)]
pub struct WhyArgs {
    /// KIND/NAME or KIND NAME, once or more. KIND is pod, pvc, pv, node, sts, deploy, ds, job, ns,
    /// or an operator's own kind
    #[arg(value_name = "KIND/NAME", required_unless_present = "selector")]
    object: Vec<String>,

    /// The pods that match this label selector
    #[arg(short = 'l', long, env = "MOORAGE_SELECTOR", value_name = "SELECTOR")]
    selector: Option<String>,

    /// The namespace of the objects [default: the kubeconfig context's]
    #[arg(short, long, env = "MOORAGE_NAMESPACE")]
    namespace: Option<String>,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    source: SourceArgs,
}

pub async fn why(args: WhyArgs) -> anyhow::Result<()> {
    let namespace = match args.namespace.filter(|it| !it.is_empty()) {
        Some(namespace) => namespace,
        None => args.source.namespace().await,
    };
    let all = subjects::parse(&args.object, args.selector.as_deref(), &namespace)?;
    let wanted: Vec<_> = all.iter().map(|it| it.subject.clone()).collect();
    let source = args.source.open_for(Need::Explaining(&wanted)).await?;
    let mut client = VolumeServiceClient::new(source.channel.clone());

    // As in kubectl, a name that is wrong fails the command once the others are answered.
    let (mut answers, mut absent) = (Vec::new(), Vec::new());
    for asked in &all {
        match client.explain(ExplainRequest { subject: Some(asked.subject.clone()) }).await {
            Ok(answer) => answers.push((asked, complete_explanation(answer.into_inner()))),
            Err(status) if status.code() == Code::NotFound => {
                absent.push(failed(status).to_string())
            }
            Err(status) if asked.is_several() && status.message().contains("is not set") => {
                return Err(anyhow!("the server is too old to explain {}", asked.words));
            }
            Err(status) => return Err(failed(status)),
        }
    }
    if !answers.is_empty() {
        let found: Vec<_> = answers.iter().map(|(asked, _)| *asked).collect();
        let mut answer = merge::merge(answers, !absent.is_empty());
        warn_if_stale(answer.stale.as_ref());
        let flags = args.source.flags();
        answer.findings.iter_mut().chain(&mut answer.parents).for_each(|it| flags.complete(it));
        super::output::unless_closed_pipe(print(args.output, &found, answer, &namespace))?;
    }
    ensure!(absent.is_empty(), "{}", absent.join("; "));
    Ok(())
}

fn print(
    output: OutputArgs,
    asked: &[&Asked],
    mut answer: ExplainResponse,
    namespace: &str,
) -> anyhow::Result<()> {
    let mut out = BufWriter::new(stdout());
    match (output.output, asked) {
        (format, _) if format.is_data() => format.print(&mut out, &answer)?,
        (Format::Name, [one]) if !one.is_several() => {
            print_names(&mut out, [object_name(&one.object(), namespace)])?;
        }
        (Format::Name, _) => {
            report::gaps(&mut stderr(), &answer.gaps).ok();
            replicas::names(&mut out, &answer, namespace)?;
        }
        (_, [one]) if !one.is_several() => report::why(&mut out, &one.words, &answer)?,
        _ => {
            // Of single objects, the table says enough.
            if asked.iter().all(|it| !it.is_several()) {
                answer.facts.clear();
            }
            replicas::table(&mut out, output, &answer, namespace)?;
            report::why(&mut out, &subjects::called(asked), &answer)?;
        }
    }
    Ok(out.flush()?)
}
