//! What is known of a driver's own pods and nodes, as sentences to add to a finding.

use moorage_model::Key;

use crate::findings::reader::ClusterReader;
use crate::findings::wording;
use crate::graph::{Touched, records};
use crate::objects::{DriverPod, Kind, Pod};

/// Follows a pod's name in the sentence about it.
const LOOKS_LIKE: &str = ", which looks like the driver's ";

/// A quote with no quotation mark within, so that [`without_pods`] can find its end.
fn quote(words: &str) -> String {
    wording::quote(&words.replace('"', "'"))
}

/// `text` without the names and the words of the drivers' pods that it tells of.
pub fn without_pods(text: &str) -> String {
    let shorten = |text: &str, at: usize| {
        let start = text[..at].rfind(" Pod ")?;
        let (role, rest) = text[at + LOOKS_LIKE.len()..].split_once(", is not Ready")?;
        let mut quoted = false;
        let (_, after) = rest
            .split_once(|c| {
                quoted ^= c == '"';
                c == '.' && !quoted
            })
            .unwrap_or_default();
        let sentence = format!(" A pod that looks like the driver's {role} is not Ready.");
        Some((start, [&text[..start], &sentence, after].concat()))
    };
    // From the end, so that no earlier quote can pass for the start of such a sentence.
    let (mut text, mut end) = (text.to_owned(), text.len());
    while let Some(at) = text[..end].rfind(LOOKS_LIKE) {
        (end, text) = shorten(&text, at).unwrap_or((at, text));
    }
    text
}

fn unhealthy(
    cluster: ClusterReader,
    driver: &str,
    role: &str,
    serves: impl Fn(&DriverPod, &Pod) -> bool,
) -> String {
    let graph = cluster.graph(Touched::DRIVER_PODS);
    let describe = |(key, pod): (&Key, &Pod)| {
        let status = pod.status.as_ref()?;
        status.driver.as_ref().filter(|it| serves(it, pod) && it.looks_like(driver))?;
        let why = match (status.problems.first(), &status.unschedulable) {
            (Some(it), _) if it.message.is_empty() => {
                format!(": container {} is in {}", it.container, it.reason)
            }
            (Some(it), _) => format!(
                ": container {} is in {}, with {}",
                it.container,
                it.reason,
                quote(&it.message)
            ),
            (None, Some((_, words))) => format!(": the scheduler says {}", quote(words)),
            (None, None) => String::new(),
        };
        Some(format!(" Pod {key}{LOOKS_LIKE}{role}, is not Ready{why}."))
    };
    records(&graph.records.pods, graph.driver_pods.of("")).find_map(describe).unwrap_or_default()
}

/// Names a controller pod of `driver` that is not Ready, if there is one.
pub fn controller(cluster: ClusterReader, driver: &str) -> String {
    unhealthy(cluster, driver, "controller", |it, _| it.controller)
}

/// The same for its plugin on `node`.
pub fn node_plugin(cluster: ClusterReader, driver: &str, node: &str) -> String {
    unhealthy(cluster, driver, "node plugin", |it, pod| {
        !it.controller && pod.node.as_deref() == Some(node)
    })
}

/// How many nodes have `driver`, if that is known.
pub fn node_count(cluster: ClusterReader, driver: &str) -> Option<usize> {
    let count = cluster.graph(Touched::LAYOUT).nodes_by_driver.count(driver);
    cluster.gaps.covers(&[Kind::CsiNode]).then_some(count)
}
