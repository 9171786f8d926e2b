//! `moorage fit`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use anyhow::ensure;
use moorage_model::text::printable;
use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::placement_service_client::PlacementServiceClient;
use moorage_volume_cache::placement::Rules;

use super::names::Names;
use super::output::{Format, OutputArgs, print_names, warn_if_stale};
use super::report;
use super::server::failed;
use super::source::SourceArgs;

/// Lists of nodes are wrapped to this width.
const WIDTH: usize = 100;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  moorage fit db-0 -n shop\n  moorage fit shop/db-0 --placement-rules upstream\n  moorage fit db-0 -f dump.yaml"
)]
pub struct Args {
    /// The pod, as NAME, pod/NAME or NAMESPACE/NAME
    pod: String,

    /// The pod's namespace [default: the kubeconfig context's]
    #[arg(short, long, env = "MOORAGE_NAMESPACE")]
    namespace: Option<String>,

    /// Try only this node (repeatable)
    #[arg(long, env = "MOORAGE_NODE", value_name = "NAME", value_delimiter = ',')]
    node: Vec<String>,

    /// The rules to judge by [default: the server's, or strict]
    #[arg(long, env = "MOORAGE_PLACEMENT_RULES", value_name = "RULES")]
    placement_rules: Option<Rules>,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    source: SourceArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let name = args.pod.strip_prefix("pod/").unwrap_or(&args.pod);
    let key = args.source.key(name, args.namespace.as_deref()).await;
    let request = api::FilterRequest {
        pods: vec![api::PodSource { source: Some(api::pod_source::Source::Name(key)) }],
        nodes: args.node,
        list_unavailable_nodes: true,
        rules: args.placement_rules.map(api::PlacementRules::from).unwrap_or_default().into(),
        ..Default::default()
    };
    let source = args.source.open().await?;
    for kind in ["Pod", "Node"] {
        ensure!(
            source.gaps.iter().all(|gap| gap.kind != kind),
            "no {kind} was seen, so nothing can be judged"
        );
    }
    if !matches!(args.output.output, Format::Table | Format::Wide) {
        source.warn_of_gaps();
    }
    for node in &request.nodes {
        Names { node, ..Default::default() }.check(&source.channel).await?;
    }
    let mut client = PlacementServiceClient::new(source.channel);
    let reply = client.filter(request).await.map_err(failed)?.into_inner();
    print(&mut io::stdout().lock(), args.output.output, reply, &source.gaps)
}

fn print(
    out: &mut impl Write,
    format: Format,
    mut reply: api::FilterResponse,
    gaps: &[api::Gap],
) -> anyhow::Result<()> {
    warn_if_stale(reply.stale.as_ref());
    for fit in &mut reply.fits {
        fit.feasible_nodes.sort();
        fit.refusals.iter_mut().for_each(|refusal| refusal.nodes.sort());
        fit.refusals.sort_by_key(|refusal| (Reverse(refusal.node_count), refusal.message.clone()));
    }
    if format.is_data() {
        return format.print(out, &reply);
    }
    if format == Format::Name {
        let nodes = reply.fits.iter().flat_map(|fit| &fit.feasible_nodes);
        return Ok(print_names(out, nodes.map(|node| format!("node/{node}")))?);
    }
    if !gaps.is_empty() {
        writeln!(
            out,
            "Some kinds were not seen. This answer supposes that there are none of them."
        )?;
    }
    reply.fits.iter().try_for_each(|fit| explain(out, fit, &reply.unavailable_nodes))?;
    Ok(report::gaps(out, gaps)?)
}

fn explain(
    out: &mut impl Write,
    fit: &api::PodFit,
    unavailable: &[api::UnavailableNode],
) -> io::Result<()> {
    let pod = fit.pod.clone().unwrap_or_default();
    let fitting = fit.feasible_nodes.len();
    let tried = fitting + fit.refusals.iter().map(|refusal| refusal.nodes.len()).sum::<usize>();
    let summary = format!(
        "The volumes of pod {}/{} fit {fitting} of {}.",
        pod.namespace,
        pod.name,
        nodes(tried)
    );
    let states: HashMap<_, _> = unavailable.iter().map(|it| (&it.node, state(it))).collect();
    let mut by_state = BTreeMap::<_, Vec<_>>::new();
    for node in &fit.feasible_nodes {
        by_state.entry(states.get(node)).or_default().push(node.clone());
    }
    let caveat = match by_state.get(&None).map_or(0, Vec::len) {
        open if open == fitting => String::new(),
        0 => " None of those takes pods now.".into(),
        open => format!(" Only {open} of those can take pods now."),
    };
    writeln!(out, "{}{caveat}", printable(&summary))?;
    for (state, names) in by_state {
        let heading = match state {
            None => format!("Fits on {}:", nodes(names.len())),
            Some(state) => format!("Would fit on {}, but {state}:", nodes(names.len())),
        };
        group(out, &heading, &names)?;
    }
    for refusal in &fit.refusals {
        let hint = if refusal.eviction_may_help { " (evicting pods may help)" } else { "" };
        let heading =
            format!("Refused by {}, as {}{hint}:", nodes(refusal.nodes.len()), refusal.message);
        group(out, &heading, &refusal.nodes)?;
    }
    Ok(())
}

/// Such as `not Ready and cordoned`.
fn state(node: &api::UnavailableNode) -> String {
    let states =
        [(node.not_ready, "not Ready"), (node.cordoned, "cordoned"), (node.fenced, "fenced")];
    Vec::from_iter(states.into_iter().filter_map(|(is, state)| is.then_some(state))).join(" and ")
}

fn nodes(count: usize) -> String {
    format!("{count} node{}", if count == 1 { "" } else { "s" })
}

fn group(out: &mut impl Write, heading: &str, nodes: &[String]) -> io::Result<()> {
    writeln!(out, "\n{}", printable(heading))?;
    let mut line = String::new();
    for node in nodes.iter().map(|node| printable(node)) {
        if !line.is_empty() && line.len() + 2 + node.len() > WIDTH {
            writeln!(out, "{}", std::mem::take(&mut line))?;
        }
        line.push_str("  ");
        line.push_str(&node);
    }
    writeln!(out, "{line}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_is_wrapped_whole_and_a_claims_name_cannot_steer_the_terminal() {
        let names: Vec<_> = (0..300).map(|index| format!("node-{index:03}")).collect();
        let message = "claim \u{1b}[2J does not exist".into();
        let refusal = api::Refusal { message, nodes: names.clone(), ..Default::default() };
        let mut out = Vec::new();
        explain(&mut out, &api::PodFit { refusals: vec![refusal], ..Default::default() }, &[])
            .unwrap();
        let text = String::from_utf8(out).unwrap();
        assert!(
            text.contains(r"Refused by 300 nodes, as claim \u{1b}[2J does not exist:"),
            "{text}"
        );
        assert!(text.lines().all(|line| line.len() <= WIDTH));
        assert!(text.lines().skip(3).flat_map(str::split_whitespace).eq(&names));
    }
}
