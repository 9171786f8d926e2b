//! The answers about several subjects, as one.

use std::cmp::Reverse;
use std::collections::HashSet;

use moorage_proto::volumecache::v1::{ExplainResponse, Finding, Replica, Verdict};
use moorage_volume_cache::findings::{rank, verdict_rank};

use super::subjects::Asked;

/// One answer about one subject stays as it is. `lacks_some` says that others were not found.
pub fn merge(mut answers: Vec<(&Asked, ExplainResponse)>, lacks_some: bool) -> ExplainResponse {
    if answers.len() == 1 && !lacks_some {
        return answers.remove(0).1;
    }
    let mut all = ExplainResponse { verdict: Verdict::Clear.into(), ..Default::default() };
    let (mut unlisted_findings, mut unlisted_replicas, mut unlisted_chains) = (0, 0, 0);
    for (asked, mut answer) in answers {
        if answer.replicas.is_empty() && !asked.is_several() {
            (answer.replicas, answer.replica_count) = (vec![line(asked, &answer)], 1);
        }
        if !asked.is_several() {
            let named = |why: &String| format!("{}: {why}", asked.words);
            answer.verdict_reasons = answer.verdict_reasons.iter().map(named).collect();
        }
        all.set_verdict(std::cmp::max_by_key(all.verdict(), answer.verdict(), |it| {
            verdict_rank(*it)
        }));
        unlisted_findings += (answer.finding_count - answer.findings.len() as i32).max(0);
        unlisted_replicas += answer.replica_count - answer.replicas.len() as i32;
        unlisted_chains += answer.chain_count - answer.chains.len() as i32;
        // Two subjects may share a pod, but each of a workload's nameless pods is another.
        let is_new = |line: &Replica| !all.replicas.contains(line);
        let replicas: Vec<_> = answer.replicas.into_iter().filter(is_new).collect();
        all.replicas.extend(replicas);
        add_new(&mut all.chains, answer.chains);
        add_new(&mut all.facts, answer.facts);
        add_new(&mut all.verdict_reasons, answer.verdict_reasons);
        add_new(&mut all.gaps, answer.gaps);
        all.findings.extend(answer.findings);
        all.parents.extend(answer.parents);
        match (&mut all.history, answer.history) {
            (Some(known), Some(more)) => {
                let unlisted = more.cleared_count - more.cleared.len() as i32;
                let before = known.cleared.len();
                add_new(&mut known.cleared, more.cleared);
                known.cleared_count += unlisted + (known.cleared.len() - before) as i32;
                known.cleared.sort_by_key(|it| Reverse(it.clear_time.map(|at| at.seconds)));
            }
            (known, more) => *known = known.take().or(more),
        }
        (all.time, all.stale) = (answer.time, all.stale.or(answer.stale));
    }
    for findings in [&mut all.findings, &mut all.parents] {
        let mut seen = HashSet::new();
        // Release 0.1.0 gives findings no id.
        findings.retain(|it: &Finding| seen.insert((it.id.clone(), rank(it))));
        findings.sort_by_cached_key(rank);
    }
    if !all.findings.is_empty() {
        all.verdict_reasons.clear();
    } else if lacks_some {
        all.set_verdict(Verdict::CannotTell);
        all.verdict_reasons.push("Not everything that was named was found.".into());
    }
    all.finding_count = all.findings.len() as i32 + unlisted_findings;
    all.replica_count = all.replicas.len() as i32 + unlisted_replicas;
    all.chain_count = all.chains.len() as i32 + unlisted_chains;
    all
}

fn add_new<T: PartialEq>(all: &mut Vec<T>, more: Vec<T>) {
    let new: Vec<_> = more.into_iter().filter(|it| !all.contains(it)).collect();
    all.extend(new);
}

/// The line of something that is no pod, or of a pod that does not exist.
fn line(asked: &Asked, answer: &ExplainResponse) -> Replica {
    let worst = answer.findings.first();
    Replica {
        subject: Some(asked.object()),
        verdict: answer.verdict,
        verdict_reason: answer.verdict_reasons.join(" "),
        reason: worst.map_or(0, |it| it.reason),
        severity: worst.map_or(0, |it| it.severity),
        ..Default::default()
    }
}
