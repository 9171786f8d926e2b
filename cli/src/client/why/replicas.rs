//! A line for each replica.

use std::io::{Result, Write};

use moorage_model::text::printable;
use moorage_proto::volumecache::v1::{ExplainResponse, Replica, Verdict, Workload};

use crate::client::output::{Format, OutputArgs, object_name, print_names};
use crate::client::table::{some_of, word};

const MOST_REASONS: usize = 5;

pub fn names(out: &mut impl Write, answer: &ExplainResponse, namespace: &str) -> Result<()> {
    let existing = answer.replicas.iter().filter(|it| !it.missing);
    if answer.replica_count as usize > answer.replicas.len() {
        eprintln!("warning: only the worst {} are listed", answer.replicas.len());
    }
    let pods = existing.filter_map(|it| it.subject.as_ref());
    print_names(out, pods.map(|it| object_name(it, namespace)))
}

/// Prints the table and a blank line. Where findings follow, so does what they leave unsaid.
pub fn table(
    out: &mut impl Write,
    output: OutputArgs,
    answer: &ExplainResponse,
    namespace: &str,
) -> Result<()> {
    if answer.replicas.is_empty() {
        return Ok(());
    }
    let wide = if output.output == Format::Wide { &["CLAIMS"][..] } else { &[] };
    let columns = ["NAME", "READY", "STATUS", "NODE", "OWNER", "VOLUMES"];
    let rows = answer.replicas.iter().map(|it| row(it, namespace)).collect();
    output.table(columns.iter().chain(wide).copied()).print(out, rows)?;
    match (answer.replica_count as usize).saturating_sub(answer.replicas.len()) {
        0 => writeln!(out),
        more => writeln!(out, "and {more} more, none of them worse\n"),
    }?;
    if answer.findings.is_empty() {
        return Ok(());
    }
    let unexplained = answer.replicas.iter().filter(|it| !it.verdict_reason.is_empty());
    let reasons = unexplained.map(|it| match it.missing {
        true => it.verdict_reason.clone(),
        false => format!("{}: {}", name(it, namespace), it.verdict_reason),
    });
    let lines: Vec<_> = answer.facts.iter().cloned().chain(reasons.take(MOST_REASONS)).collect();
    lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
    if lines.is_empty() { Ok(()) } else { writeln!(out) }
}

fn name(line: &Replica, namespace: &str) -> String {
    match &line.subject {
        Some(subject) if !subject.name.is_empty() => object_name(subject, namespace),
        _ => "(a pod)".into(),
    }
}

fn row(line: &Replica, namespace: &str) -> Vec<String> {
    let ready = match line.ready {
        _ if line.status.is_empty() => "",
        true => "yes",
        false => "no",
    };
    let owner = line.owner.as_ref().or(line.workload.as_ref());
    let owner = owner.map(|Workload { kind, name, .. }| format!("{kind}/{name}"));
    let verdict = match line.verdict() {
        Verdict::Findings => {
            format!("{}: {}", word(line.severity()).to_uppercase(), word(line.reason()))
        }
        Verdict::Clear => "ok".into(),
        Verdict::OtherCause => "not the cause".into(),
        Verdict::Gone => "gone".into(),
        Verdict::CannotTell | Verdict::Unspecified => "cannot tell".into(),
    };
    let claims = line.claims.iter().map(|key| moorage_model::name::split_key(key).1.to_owned());
    let (status, node) = (line.status.clone(), line.node.clone());
    vec![
        name(line, namespace),
        ready.into(),
        status,
        node,
        owner.unwrap_or_default(),
        verdict,
        some_of(claims),
    ]
}
