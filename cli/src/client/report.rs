//! Findings as text for people.

use std::collections::HashMap;
use std::io::{Result, Write};

use jiff::{SignedDuration, Timestamp};
use moorage_model::text::{printable, span};
use moorage_proto::time::from_timestamp;
use moorage_proto::volumecache::v1::{
    ExplainResponse, Finding, Gap, ListFindingsResponse, Severity, Verdict,
};

use super::history;
use super::lines::{counted, example, workload};
use super::table::{age, word};

/// Up to this many findings of one cause are shown whole, and of more, this many lines.
const EXAMPLES: usize = 3;

pub fn time(time: Option<prost_types::Timestamp>) -> Timestamp {
    time.and_then(from_timestamp).unwrap_or_else(Timestamp::now)
}

fn hides_something(gaps: &[Gap]) -> bool {
    gaps.iter().any(|gap| !gap.not_served)
}

pub fn why(out: &mut impl Write, object: &str, answer: &ExplainResponse) -> Result<()> {
    let (object, now) = (printable(object), time(answer.time));
    if answer.findings.is_empty() {
        match answer.verdict() {
            Verdict::Gone => writeln!(out, "{object} no longer exists."),
            Verdict::OtherCause => writeln!(out, "What holds up {object} is not a volume."),
            Verdict::Clear if answer.stale.is_none() && !hides_something(&answer.gaps) => {
                writeln!(out, "No volume trouble holds up {object}.")
            }
            Verdict::Clear if answer.stale.is_none() => {
                writeln!(out, "In what could be seen, no volume trouble holds up {object}.")
            }
            _ => writeln!(out, "Cannot tell whether a volume holds up {object}."),
        }?;
        let lines = answer
            .verdict_reasons
            .iter()
            .chain(answer.facts.iter().filter(|it| !answer.verdict_reasons.contains(it)));
        lines.into_iter().try_for_each(|line| writeln!(out, "  {}", printable(line)))?;
    } else if answer.chains.is_empty() && answer.replicas.is_empty() {
        // The findings are about what it waits for, and this says how.
        answer.facts.iter().take(1).try_for_each(|line| writeln!(out, "{}\n", printable(line)))?;
    }
    findings(out, &answer.findings, &answer.parents, now, 2 * EXAMPLES)?;
    let more =
        answer.finding_count as usize - answer.findings.len().min(answer.finding_count as usize);
    if more > 0 {
        writeln!(out, "\n{more} more findings involve it. `moorage audit --all` lists them.")?;
    }
    let shared = answer
        .parents
        .iter()
        .filter(|it| it.totals.is_some_and(|it| it.findings > answer.finding_count));
    for parent in shared {
        writeln!(out, "\nOthers have the same cause. {}", printable(&parent.message))?;
    }
    history::why(out, answer, now)?;
    gaps(out, &answer.gaps)
}

pub fn audit(
    out: &mut impl Write,
    namespace: &str,
    answer: &ListFindingsResponse,
    all: bool,
) -> Result<()> {
    if answer.namespace_unseen {
        writeln!(
            out,
            "No claim and no pod with volumes was seen in namespace {}.",
            printable(namespace)
        )?;
    } else if answer.findings.is_empty() {
        let scope = if hides_something(&answer.gaps) { " in what could be seen" } else { "" };
        let which = match (answer.other_severity_count, answer.ignored_count) {
            (0, 0) => "findings",
            (0, _) => "findings that are not ignored",
            (_, 0) => "critical findings",
            _ => "critical findings that are not ignored",
        };
        writeln!(out, "No {which}{scope}.")?;
    }
    let most_whole = if all { usize::MAX } else { EXAMPLES };
    let grouped = findings(out, &answer.findings, &answer.parents, time(answer.time), most_whole)?;
    if answer.findings.len() > EXAMPLES {
        let hint = if grouped { " --all lists each." } else { "" };
        writeln!(out, "\n{}.{hint}", tally(answer.findings.iter()))?;
    }
    let left_out = left_out(answer);
    if !left_out.is_empty() {
        writeln!(out, "\n{}", left_out.join("\n"))?;
    }
    gaps(out, &answer.gaps)
}

/// A sentence for each sort of finding that the list does not have.
pub fn left_out(answer: &ListFindingsResponse) -> Vec<String> {
    let are =
        |count, noun| format!("{} {}", counted(count, noun), if count == 1 { "is" } else { "are" });
    let shown = answer.findings.iter().any(|finding| finding.ignored);
    let ignored = (answer.ignored_count > 0 && !shown).then(|| {
        let count = are(answer.ignored_count, "finding");
        format!("{count} ignored, by the annotation moorage.io/ignore. See --show-ignored.")
    });
    let milder = (answer.other_severity_count > 0).then(|| {
        format!("{} not shown, because of --severity.", are(answer.other_severity_count, "warning"))
    });
    ignored.into_iter().chain(milder).collect()
}

/// Such as `12 findings, 10 of them critical`.
fn tally<'a>(findings: impl ExactSizeIterator<Item = &'a Finding>) -> String {
    let all = findings.len();
    format!(
        "{all} findings, {} of them critical",
        findings.filter(|it| it.severity() == Severity::Critical).count()
    )
}

/// A paragraph for each finding, but one for all of a cause that has more than `most_whole`.
/// Returns whether there was such a cause.
fn findings(
    out: &mut impl Write,
    all: &[Finding],
    parents: &[Finding],
    now: Timestamp,
    most_whole: usize,
) -> Result<bool> {
    let mut groups: HashMap<_, _> = parents.iter().map(|it| (&it.id, (it, Vec::new()))).collect();
    // One that is ignored, or was meant to be, has something of its own to say.
    let alike = |finding: &Finding| !finding.ignored && finding.ignore_error.is_empty();
    for finding in all.iter().filter(|finding| alike(finding)) {
        groups.entry(&finding.parent_id).and_modify(|(_, children)| children.push(finding));
    }
    groups.retain(|_, (_, children)| children.len() > most_whole);
    let mut separator = "";
    for finding in all {
        match groups.get(&finding.parent_id).filter(|_| alike(finding)) {
            None => paragraph(out, separator, finding, now)?,
            Some((parent, children)) if std::ptr::eq(children[0], finding) => {
                paragraph(out, separator, parent, now)?;
                writeln!(out, "  {}, such as:", tally(children.iter().copied()))?;
                examples(children).into_iter().try_for_each(|child| example(out, child))?;
            }
            Some(_) => {}
        }
        separator = "\n";
    }
    Ok(!groups.is_empty())
}

/// The first of each reason, and then the first of the others.
fn examples<'a>(children: &[&'a Finding]) -> Vec<&'a Finding> {
    let mut seen = Vec::new();
    let (mut first, others): (Vec<_>, Vec<_>) = children.iter().partition(|child| {
        let new = !seen.contains(&child.reason);
        seen.extend(new.then_some(child.reason));
        new
    });
    first.extend(others.into_iter().take(EXAMPLES.saturating_sub(first.len())));
    first
}

fn paragraph(
    out: &mut impl Write,
    separator: &str,
    finding: &Finding,
    now: Timestamp,
) -> Result<()> {
    let since = finding.since.and_then(from_timestamp);
    let since = since.map_or_else(String::new, |at| {
        format!(", since {at:.0} ({} ago)", age(finding.since, now))
    });
    let remaining = finding.remaining.map_or_else(String::new, |left| {
        format!(" About {} to go.", span(SignedDuration::from_secs(left.seconds)))
    });
    let severity = word(finding.severity()).to_uppercase();
    let ignored = if finding.ignored { " (ignored)" } else { "" };
    writeln!(out, "{separator}{severity}{ignored}: {}{since}", word(finding.reason()))?;
    writeln!(out, "  {}", printable(&finding.message))?;
    workload(out, finding)?;
    if !finding.ignore_error.is_empty() {
        writeln!(out, "  {}", printable(&finding.ignore_error))?;
    }
    writeln!(out, "  {}{remaining}", printable(&finding.outlook_message))?;
    writeln!(out, "  Next: {}", printable(&finding.next_step))?;
    writeln!(out, "    {}", printable(&finding.command))
}

/// A line for what each kind that was not seen leaves unchecked.
pub fn gaps(out: &mut impl Write, gaps: &[Gap]) -> Result<()> {
    let gaps: Vec<_> = gaps.iter().filter(|gap| !gap.not_served).collect();
    if !gaps.is_empty() {
        writeln!(out)?;
    }
    for alike in gaps.chunk_by(|one, other| one.consequence == other.consequence) {
        let kinds: Vec<_> = alike.iter().map(|gap| &*gap.kind).collect();
        let other = if kinds == ["Namespace"] { "other " } else { "" };
        let line = format!(
            "No {other}{} was seen, so this cannot judge {}.",
            kinds.join(" or "),
            alike[0].consequence
        );
        writeln!(out, "{}", printable(&line))?;
    }
    Ok(())
}
