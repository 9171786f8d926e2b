//! The findings as Prometheus series.
//!
//! Each finding that is not ignored is stood for by exactly one *primary* series: its own, or its
//! parent's if that has many. Alerts select those, so a zone is one alert. The cap takes the others
//! first, is shared evenly among namespaces, and does not apply to parents.

use foldhash::HashMap;
use moorage_proto::volumecache::v1::Severity;

use super::finding::{Cause, Found};
use super::index::FindingIndex;
use super::labels::{self, FindingLabels};
use super::reason;
use super::selection::MOST_UNGROUPED;
use crate::cache::ALL;

/// One reading of a gauge: its labels and its value.
pub type Sample = (Vec<(&'static str, String)>, i64);

const SEVERITIES: [Severity; 2] = [Severity::Warning, Severity::Critical];

/// The readings of each gauge. The default has none, which is "not known" and not "none".
#[derive(Debug, Default)]
pub struct Series {
    /// How many findings there are of each reason and severity.
    pub counts: Vec<Sample>,
    /// One for each finding, up to the cap, and for each parent.
    pub info: Vec<Sample>,
    /// How many findings the cap has left out.
    pub omitted: Vec<Sample>,
    pub ignored: Vec<Sample>,
}

impl Series {
    /// At most `cap` findings get a series of their own.
    pub fn of(index: &FindingIndex, cap: usize) -> Self {
        let (mut findings, mut ignored) = (Vec::new(), 0);
        let (mut counts, mut turns) = (HashMap::default(), HashMap::default());
        // The one namespace that all of a parent's findings are in, or else the empty one.
        let mut parents: HashMap<&str, (&Found, &str)> = HashMap::default();
        for (_, found) in index.list("", ALL) {
            if found.finding.ignored {
                ignored += 1;
                continue;
            }
            let (parent, severity) = (index.parent(found), found.finding.severity());
            let namespace = found.owned().next().map_or("", |object| &object.namespace);
            if let Some(parent) = parent {
                let (_, shared) = parents.entry(&parent.finding.id).or_insert((parent, namespace));
                *shared = if *shared == namespace { namespace } else { "" };
            }
            *counts.entry((found.finding.reason(), severity)).or_insert(0) += 1;
            let primary = parent.is_none_or(|parent| parent.size() <= MOST_UNGROUPED);
            let turn = turns.entry((primary, severity, namespace)).or_insert(0);
            *turn += 1;
            findings.push((primary, *turn, &**found));
        }
        findings.sort_by_key(|(primary, turn, found)| (!primary, -found.finding.severity, *turn));
        let (kept, omitted) = findings.split_at(cap.min(findings.len()));

        let parents = parents.into_values().map(|(parent, namespace)| {
            let mut labels = parent.labels();
            // A lost node is for those who run the cluster, whoever has volumes there.
            if matches!(parent.cause, Some(Cause::Driver(..) | Cause::Provisioner(_))) {
                labels.namespace = namespace.into();
            }
            info(labels, "parent", parent.size() > MOST_UNGROUPED)
        });
        let own = kept.iter().map(|(primary, _, found)| {
            info(found.labels(), if found.cause.is_some() { "child" } else { "single" }, *primary)
        });
        let severity = |severity| ("severity", labels::severity(severity).to_owned());
        let count = |reason, level| {
            let labels = vec![("reason", reason::label(reason)), severity(level)];
            (labels, counts.get(&(reason, level)).copied().unwrap_or(0))
        };
        let left_out = |level, primary: bool| {
            let alike =
                omitted.iter().filter(|it| (it.0, it.2.finding.severity()) == (primary, level));
            (vec![("primary", primary.to_string()), severity(level)], alike.count() as i64)
        };
        // A parent stands for findings that are counted themselves.
        let reasons = reason::all().filter(|reason| !reason::is_parent(*reason));
        Self {
            counts: reasons
                .flat_map(|reason| SEVERITIES.map(|level| count(reason, level)))
                .collect(),
            info: parents.chain(own).collect(),
            omitted: [true, false].map(|it| SEVERITIES.map(|level| left_out(level, it))).concat(),
            ignored: vec![(Vec::new(), ignored)],
        }
    }
}

/// An empty `namespace` is written too: under `honor_labels` that keeps the scrape's own out.
fn info(labels: FindingLabels, role: &str, primary: bool) -> Sample {
    let labels = vec![
        ("reason", labels.reason),
        ("severity", labels.severity.into()),
        ("namespace", labels.namespace),
        ("kind", labels.kind.into()),
        ("object", labels.object),
        ("claim", labels.claim),
        ("workload_kind", labels.workload_kind),
        ("workload", labels.workload),
        ("node", labels.node),
        ("role", role.into()),
        ("primary", primary.to_string()),
        ("id", labels.id),
        ("parent", labels.parent),
    ];
    (labels, 1)
}
