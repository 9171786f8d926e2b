//! One pod's line in an answer.

use moorage_model::Key;
use moorage_proto::volumecache::v1::{Replica, SubjectKind, Verdict};

use super::finding::{Found, subject};
use super::owners::workload_and_owner;
use super::reader::ClusterReader;
use super::verdict::{self, Judgement};
use crate::objects::Pod;

/// The line of a pod that exists. `worst` is the worst of its findings.
pub fn replica(cluster: ClusterReader, key: &str, pod: &Pod, worst: Option<&Found>) -> Replica {
    let status = pod.status.as_deref();
    let problem = status.and_then(|it| it.problems.iter().find(|it| !it.recovered));
    let state = match (status, problem) {
        _ if pod.deletion.is_some() => "Terminating",
        (None, _) if pod.finished => "Completed",
        (Some(status), _) if pod.finished => {
            status.ended_by.as_ref().and_then(|it| it.split(':').next()).unwrap_or("Error")
        }
        (_, Some(problem)) => &problem.reason,
        _ if pod.mounting().is_some_and(|it| it.reported) => "ContainerCreating",
        _ if pod.running => "Running",
        _ => "Pending",
    };
    let (workload, owner) = workload_and_owner(cluster, key, pod.workload.as_ref());
    let line = Replica {
        subject: Some(subject(SubjectKind::Pod, key)),
        status: state.into(),
        ready: pod.running && pod.deletion.is_none() && status.is_none_or(|it| it.ready),
        node: pod.node.as_deref().unwrap_or_default().into(),
        claims: pod.claims().map(Key::to_string).collect(),
        workload,
        owner,
        ..Default::default()
    };
    judged(line, worst, || verdict::of_pod(cluster, key, pod))
}

pub fn judged(
    mut line: Replica,
    worst: Option<&Found>,
    judge: impl FnOnce() -> Judgement,
) -> Replica {
    if let Some(Found { finding, .. }) = worst {
        (line.reason, line.severity) = (finding.reason, finding.severity);
        line.set_verdict(Verdict::Findings);
    } else {
        let judgement = judge();
        line.set_verdict(judgement.verdict());
        line.verdict_reason = judgement.reason().unwrap_or_default();
    }
    line
}

/// Orders verdicts from the best to the worst.
pub fn verdict_rank(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::Clear => 0,
        Verdict::OtherCause => 1,
        Verdict::Findings => 3,
        _ => 2,
    }
}

/// Puts `db-2` before `db-10`, and what has no name last.
pub fn place(line: &Replica) -> (bool, String, Option<u64>) {
    let name = line.subject.as_ref().map_or("", |it| &it.name);
    let numbered = name.rsplit_once('-').and_then(|(stem, n)| Some((stem, n.parse().ok()?)));
    (name.is_empty(), numbered.map_or(name, |(stem, _)| stem).into(), numbered.map(|(_, n)| n))
}
