//! `moorage plan`.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::ensure;
use moorage_model::text::printable;
use moorage_proto::volumecache::v1::plan_service_client::PlanServiceClient;
use moorage_proto::volumecache::v1::{self as api, Disruption, PlanVerdict, PodOutcome};
use tonic::Code;

use super::output::{Format, OutputArgs, print_names, warn_if_stale};
use super::server::failed;
use super::source::SourceArgs;
use super::table::word;

/// The exit status when pods are stranded.
const STRANDED: u8 = 1;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Say which pods would not come back after a drain of some nodes
    #[command(
        after_help = "Examples:\n  moorage plan drain worker-3\n  moorage plan drain -l pool=blue -o name\n  moorage plan drain worker-3 worker-4 -f dump.yaml\n\nExits with 0 if no pod is stranded, 1 if some are, and 2 if it cannot tell."
    )]
    Drain(Args),
    /// Say which pods would not come back if some nodes were lost
    #[command(
        after_help = "Examples:\n  moorage plan lose worker-3\n  moorage plan lose -l topology.kubernetes.io/zone=east\n\nExits with 0 if no pod is stranded, 1 if some are, and 2 if it cannot tell."
    )]
    Lose(Args),
}

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The nodes, as NAME or node/NAME
    #[arg(value_name = "NODE", required_unless_present = "selector", conflicts_with = "selector")]
    nodes: Vec<String>,

    /// The nodes that match this label selector
    #[arg(short = 'l', long, env = "MOORAGE_SELECTOR", value_name = "SELECTOR")]
    selector: Option<String>,

    /// Count uncertain pods as stranded, in -o name and in the exit status
    #[arg(long, env = "MOORAGE_INCLUDE_UNCERTAIN")]
    include_uncertain: bool,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    source: SourceArgs,
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    let (disruption, args) = match command {
        Command::Drain(args) => (Disruption::Drain, args),
        Command::Lose(args) => (Disruption::Loss, args),
    };
    let (format, node_selector) = (args.output.output, args.selector.unwrap_or_default());
    ensure!(!args.nodes.is_empty() || !node_selector.trim().is_empty(), "the selector is empty");
    let bare = |node: &String| {
        let mut prefixes = ["node/", "nodes/", "no/"].into_iter();
        prefixes.find_map(|prefix| node.strip_prefix(prefix)).unwrap_or(node).to_owned()
    };
    let request = api::PlanRequest {
        disruption: disruption.into(),
        nodes: args.nodes.iter().map(bare).collect(),
        node_selector,
        limit: match format {
            Format::Name => 1,
            Format::Table => 0,
            _ => i32::MAX,
        },
        list_names: format.is_data() || format == Format::Name,
    };
    let source = args.source.open().await?;
    let reply = PlanServiceClient::new(source.channel).plan(request).await;
    let reply = reply.map_err(|status| match status.code() {
        Code::Unimplemented => failed(status).context("the server may be too old to plan"),
        _ => failed(status),
    });
    let reply = reply?.into_inner();
    warn_if_stale(reply.stale.as_ref());

    let mut out = BufWriter::new(io::stdout());
    let printed = match format {
        Format::Name => names(&mut out, &reply, args.include_uncertain),
        Format::Table | Format::Wide => table(&mut out, args.output, &reply).map_err(Into::into),
        _ => format.print(&mut out, &reply),
    };
    super::output::unless_closed_pipe(printed.and_then(|()| Ok(out.flush()?)))?;
    match reply.verdict() {
        PlanVerdict::Stranded => Ok(STRANDED.into()),
        PlanVerdict::Uncertain if args.include_uncertain => Ok(STRANDED.into()),
        PlanVerdict::Uncertain | PlanVerdict::Clear => Ok(ExitCode::SUCCESS),
        _ => anyhow::bail!("cannot tell. {}", reply.doubts.join(" ")),
    }
}

/// Prints the stranded pods, and on standard error what a list of names cannot say.
fn names(out: &mut impl Write, reply: &api::PlanResponse, uncertain: bool) -> anyhow::Result<()> {
    let (mut names, mut count) = (reply.stranded_pods.clone(), reply.stranded_count);
    if uncertain {
        names.extend_from_slice(&reply.uncertain_pods);
        count += reply.uncertain_count;
    } else if reply.uncertain_count > 0 {
        eprintln!("warning: {} --include-uncertain lists those too.", printable(&reply.summary));
    }
    ensure!(names.len() == count as usize, "{count} pods are too many to name; plan fewer nodes");
    if reply.verdict() == PlanVerdict::Stranded {
        reply.doubts.iter().for_each(|doubt| eprintln!("warning: {}", printable(doubt)));
    }
    if reply.search_cut_short {
        eprintln!("warning: an assignment that strands fewer pods may exist");
    }
    Ok(print_names(out, names)?)
}

fn table(out: &mut impl Write, output: OutputArgs, reply: &api::PlanResponse) -> io::Result<()> {
    let wide = output.output == Format::Wide;
    let troubled =
        |pod: &api::PodPlan| matches!(pod.outcome(), PodOutcome::Stranded | PodOutcome::Uncertain);
    let shown: Vec<_> =
        reply.pods.iter().filter(|pod| wide || troubled(pod) || !pod.notes.is_empty()).collect();
    let columns: &[_] = match wide {
        true => &["POD", "NODE", "OUTCOME", "WORKLOAD", "COULD GO TO", "WHY"],
        false => &["POD", "NODE", "OUTCOME", "WHY"],
    };
    let rows: Vec<_> = shown.iter().map(|pod| row(pod, wide)).collect();
    if output.no_headers {
        return output.table(columns.iter().copied()).print(out, rows);
    }

    writeln!(out, "{}", printable(&reply.summary))?;
    if !rows.is_empty() {
        writeln!(out)?;
        output.table(columns.iter().copied()).print(out, rows)?;
    }
    let wanted = if wide { reply.pod_count } else { reply.stranded_count + reply.uncertain_count };
    if let Some(more @ 1..) = (wanted as usize).checked_sub(shown.len()) {
        writeln!(out, "... and {more} more. -o name lists every stranded pod.")?;
    }
    writeln!(out)?;
    let kinds: Vec<_> = reply.gaps.iter().map(|gap| &*gap.kind).collect();
    let gaps = (!kinds.is_empty()).then(|| format!("Not seen: {}.", kinds.join(", ")));
    let mut sentences =
        reply.notes.iter().chain(&reply.doubts).chain(&gaps).chain([&reply.not_judged]);
    sentences.try_for_each(|sentence| writeln!(out, "{}", printable(sentence)))
}

fn row(pod: &api::PodPlan, wide: bool) -> Vec<String> {
    let name = pod.pod.iter().map(|it| format!("{}/{}", it.namespace, it.name)).collect();
    let mut cells = vec![name, pod.node.clone(), word(pod.outcome())];
    let mut why = Vec::from_iter([&pod.message].into_iter().chain(&pod.notes).cloned());
    if wide {
        cells.extend([pod.workload.clone(), pod.example_node.clone()]);
        why.extend(pod.needs_fencing.then(|| "Its node must be fenced first.".into()));
        let others = pod.refusals.iter().skip(1);
        why.extend(others.map(|it| format!("On {} more, {}.", it.node_count, it.message)));
    }
    why.retain(|sentence| !sentence.is_empty());
    cells.push(why.join(" "));
    cells
}
