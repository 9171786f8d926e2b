//! `ListFindings`, for open findings and for cleared ones.

use jiff::{SignedDuration, Timestamp};
use moorage_proto::time::timestamp;
use moorage_proto::volumecache::v1::{
    Finding, FindingGroup, FindingHistory, ListFindingsRequest, ListFindingsResponse, Severity,
};
use moorage_runtime::paging::Page;
use moorage_runtime::status::invalid;
use moorage_volume_cache_core::findings::{Entry, Selection};
use prost::Message;
use tonic::Status;

use crate::controller::findings::Findings;

/// What groups and parents may take together, beside a page of 3 MiB.
const MOST_CAUSE_BYTES: usize = 960 << 10;

pub async fn list(
    findings: &Findings,
    request: &ListFindingsRequest,
) -> Result<ListFindingsResponse, Status> {
    let page = Page::parse(request.page_size, &request.page_token)?;
    if request.severity != 0 && request.severity() < Severity::Warning {
        return Err(invalid("severity", "must be SEVERITY_WARNING or SEVERITY_CRITICAL"));
    }
    let within = request.cleared_within.map(|span| SignedDuration::from_secs(span.seconds));
    if within.is_some_and(|span| span.is_negative()) {
        return Err(invalid("cleared_within", "is negative"));
    }
    let (namespace, index) = (&*request.namespace, findings.current().await);
    let mut reply = findings.live.with_state(|state| ListFindingsResponse {
        namespace_unseen: !namespace.is_empty()
            && index.totals(namespace).0 == 0
            && !state.cache.graph.has_storage_in(namespace),
        gaps: state.gaps.describe(),
        time: Some(timestamp(state.now)),
        stale: findings.live.readiness.staleness(),
        ..Default::default()
    });

    if let Some(within) = within {
        let now = findings.live.now();
        let from = now.checked_sub(within).unwrap_or(Timestamp::MIN);
        reply.history = findings.with_history(|history, _| {
            let selection = history.select(request, from, now);
            let (cleared, _, groups) = fill(&mut reply, &page, &selection, now);
            let cleared_count = selection.count;
            FindingHistory { cleared, cleared_count, groups, ..history.extent(from, now) }
        });
        return Ok(reply);
    }
    findings.live.with_state(|state| {
        let selection = index.select(request, state.now);
        let (listed, entries, groups) = fill(&mut reply, &page, &selection, state.now);
        let mut bytes: usize = groups.iter().map(Message::encoded_len).sum();
        let fits = |parent: &Finding| {
            bytes += parent.encoded_len();
            bytes <= MOST_CAUSE_BYTES
        };
        let parents = index.parents_of(state, entries.iter().map(|entry| entry.found));
        reply.parents = parents.into_iter().take_while(fits).collect();
        (reply.findings, reply.groups) = (listed, groups);
        (reply.finding_count, reply.critical_count) = (selection.count, selection.critical);
    });
    Ok(reply)
}

/// Sets what both sorts of list have. Returns the page's findings, their entries, and its groups.
fn fill<'a>(
    reply: &mut ListFindingsResponse,
    page: &Page,
    selection: &'a Selection<'a>,
    now: Timestamp,
) -> (Vec<Finding>, &'a [Entry<'a>], Vec<FindingGroup>) {
    let (after, all) = (page.after(), &selection.entries);
    let rest = &all[all.partition_point(|entry| Some(entry.key) <= after)..];
    let (listed, token) = page.fill(rest.iter().map(|entry| (entry.key, entry.at(now))));
    reply.next_page_token = token;
    (reply.ignored_count, reply.other_severity_count) =
        (selection.ignored, selection.other_severity);
    let (entries, groups) =
        (&rest[..listed.len()], after.is_none().then(|| selection.groups.clone()));
    (listed, entries, groups.unwrap_or_default())
}
