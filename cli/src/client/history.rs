//! Findings that have cleared: fetching them, and their text for people.

use std::io::{Result, Write};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use moorage_model::text::{printable, span};
use moorage_proto::time::{duration, from_timestamp};
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use moorage_proto::volumecache::v1::{
    ExplainResponse, Finding, FindingHistory, ListFindingsRequest,
};

use super::lines::{counted, example, workload};
use super::server::{Connection, failed};
use super::table::{age, word};

pub const NO_MEMORY: &str = "This source has no memory of cleared findings. A running Moorage (--server) has, from release 0.2.0.";
/// Of the times when the cluster was out of view, this many are named.
const MOST_INTERRUPTIONS: usize = 3;

/// Every page of what has cleared `within`, of the findings that `request` selects.
pub async fn fetch(
    mut client: VolumeServiceClient<Connection>,
    mut request: ListFindingsRequest,
    within: Duration,
) -> anyhow::Result<Option<FindingHistory>> {
    request.cleared_within = Some(duration(within));
    let mut whole: Option<FindingHistory> = None;
    loop {
        let page = client.list_findings(request.clone()).await.map_err(failed)?.into_inner();
        let Some(history) = page.history else { return Ok(whole) };
        match &mut whole {
            Some(whole) => whole.cleared.extend(history.cleared),
            None => whole = Some(history),
        }
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            return Ok(whole);
        }
    }
}

/// The end of `audit --since`.
pub fn audit(
    out: &mut impl Write,
    history: Option<&FindingHistory>,
    within: Duration,
    now: Timestamp,
) -> Result<()> {
    let Some(history) = history else { return writeln!(out, "\n{NO_MEMORY}") };
    let asked = SignedDuration::try_from(within).unwrap_or(SignedDuration::MAX);
    let start = history.start_time.and_then(from_timestamp).unwrap_or(now);
    let (short, within) = (now.duration_since(start) < asked, span(asked));
    match history.cleared_count {
        0 if short => writeln!(out, "\nNo finding has cleared as far back as is remembered."),
        0 => writeln!(out, "\nNo finding has cleared in the last {within}."),
        count => {
            writeln!(out, "\nCleared in the last {within}: {}.", counted(count, "finding"))
        }
    }?;
    for group in &history.groups {
        let Some(parent) = &group.parent else { continue };
        paragraph(out, parent, now)?;
        let (all, critical) = (group.finding_count, group.critical_count);
        writeln!(out, "  {all} findings, {critical} of them critical. --all lists each, such as:")?;
        group.examples.iter().try_for_each(|child| example(out, child))?;
    }
    history.cleared.iter().try_for_each(|finding| paragraph(out, finding, now))?;
    extent(out, history, short, now)
}

/// The end of `why`. While findings are open, the lack of earlier ones is not worth a line.
pub fn why(out: &mut impl Write, answer: &ExplainResponse, now: Timestamp) -> Result<()> {
    let history = answer.history.as_ref();
    if !answer.findings.is_empty() && history.is_none_or(|it| it.cleared.is_empty()) {
        return Ok(());
    }
    let Some(history) = history else { return writeln!(out, "\n{NO_MEMORY}") };
    history.cleared.iter().try_for_each(|finding| paragraph(out, finding, now))?;
    let more = history.cleared_count - history.cleared.len() as i32;
    if more > 0 {
        writeln!(out, "\n{more} more have cleared. `moorage audit --since` lists them.")?;
    }
    extent(out, history, false, now)
}

fn moment(time: Option<prost_types::Timestamp>, now: Timestamp) -> String {
    format!("{:.0} ({} ago)", time.and_then(from_timestamp).unwrap_or(now), age(time, now))
}

fn paragraph(out: &mut impl Write, finding: &Finding, now: Timestamp) -> Result<()> {
    let cleared = finding.clear_time.and_then(from_timestamp).unwrap_or(now);
    let began = finding.since.or(finding.open_time);
    writeln!(
        out,
        "\nCLEARED at {}{}: {} ({}{})",
        moment(finding.clear_time, now),
        began.map(|_| format!(", after {}", age(began, cleared))).unwrap_or_default(),
        word(finding.reason()),
        word(finding.severity()).to_lowercase(),
        if finding.ignored { ", ignored" } else { "" },
    )?;
    writeln!(out, "  {}", printable(&finding.message))?;
    workload(out, finding)
}

/// How far back the memory goes, which is `short` of what was asked for, and what it may lack.
fn extent(
    out: &mut impl Write,
    history: &FindingHistory,
    short: bool,
    now: Timestamp,
) -> Result<()> {
    let (only, start) = (if short { " only" } else { "" }, moment(history.start_time, now));
    writeln!(out, "\nThe memory of cleared findings goes back{only} to {start}.")?;
    let all = &history.interruptions;
    let (earlier, last) = all.split_at(all.len().saturating_sub(MOST_INTERRUPTIONS));
    for interruption in last.iter().rev() {
        let start = moment(interruption.start_time, now);
        match interruption.end_time.and_then(from_timestamp) {
            Some(end) => {
                writeln!(out, "It did not see all of the cluster from {start} to {end:.0}.")
            }
            None => writeln!(out, "It has not seen all of the cluster since {start}."),
        }?;
    }
    if !earlier.is_empty() {
        writeln!(
            out,
            "-o json has {} of that kind.",
            counted(earlier.len() as i32, "earlier time")
        )?;
    }
    Ok(())
}
