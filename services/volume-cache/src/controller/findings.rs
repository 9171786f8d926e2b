//! Runs the findings' rules on a cache that is changing, and keeps their counts as a metric.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use moorage_runtime::Part;
use moorage_runtime::metrics::Sample;
use moorage_volume_cache_core::findings::{self, Finding, FindingReason, Severity, Subject};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::cache::SharedCache;

/// How often the metric is brought up to date.
const METRIC_PERIOD: Duration = Duration::from_secs(15);

/// Every finding, or those that involve `focus`, worst first and with their ranks.
pub async fn run(live: &Arc<SharedCache>, focus: Option<Subject>) -> Vec<(String, Finding)> {
    // An audit reads the whole cache, so a crowd of them takes turns on one thread.
    static TURN: Semaphore = Semaphore::const_new(1);
    let (turn, live) = (TURN.acquire().await, live.clone());
    let work = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        findings::collect(|rule| live.look(rule), focus.as_ref())
    });
    work.await.unwrap_or_else(|failed| std::panic::resume_unwind(failed.into_panic()))
}

/// Keeps `moorage_findings` up to date.
pub fn export(part: &Part, live: &Arc<SharedCache>) {
    let samples = Arc::new(Mutex::new(Vec::new()));
    let shown = samples.clone();
    part.host()
        .metrics()
        .sample("findings", "Findings, by reason and severity", move || shown.lock().clone());
    let live = live.clone();
    part.host().spawn(async move {
        live.readiness.ready().await;
        loop {
            let found = run(&live, None).await;
            *samples.lock() = count(found.iter().map(|(_, finding)| finding));
            tokio::time::sleep(METRIC_PERIOD).await;
        }
    });
}

/// Every series is there from the start, so that an alert can tell none from not known.
fn count<'a>(found: impl Iterator<Item = &'a Finding>) -> Vec<Sample> {
    let reasons = (1..).map_while(|number| FindingReason::try_from(number).ok());
    let series = reasons.flat_map(|reason| {
        [Severity::Warning, Severity::Critical].map(|severity| ((reason, severity), 0))
    });
    let mut counts: BTreeMap<_, i64> = series.collect();
    for finding in found {
        counts.entry((finding.reason(), finding.severity())).and_modify(|count| *count += 1);
    }
    let label = |name: &str, prefix| name.trim_start_matches(prefix).to_lowercase();
    let sample = |((reason, severity), count): ((FindingReason, Severity), i64)| {
        (
            vec![
                ("reason", label(reason.as_str_name(), "FINDING_REASON_")),
                ("severity", label(severity.as_str_name(), "SEVERITY_")),
            ],
            count,
        )
    };
    counts.into_iter().map(sample).collect()
}
