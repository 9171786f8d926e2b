//! Answers from a cache that is out of date.

use moorage_proto::meta::v1::Staleness;
use moorage_proto::volumecache::v1::{ExplainResponse, Verdict};

const DOUBT: &str = "No volume trouble was seen, but what Moorage knows is out of date.";

/// Sets how stale `answer` is. One that is stale clears no volume, for any caller.
pub fn mark_stale(answer: &mut ExplainResponse, stale: Option<Staleness>) {
    answer.stale = stale;
    if answer.stale.is_none() {
        return;
    }
    let clears = |verdict| matches!(verdict, Verdict::Clear | Verdict::OtherCause);
    if clears(answer.verdict()) {
        answer.set_verdict(Verdict::CannotTell);
        answer.verdict_reasons.insert(0, DOUBT.into());
    }
    for replica in answer.replicas.iter_mut().filter(|it| clears(it.verdict())) {
        replica.set_verdict(Verdict::CannotTell);
        replica.verdict_reason = DOUBT.into();
    }
}

#[cfg(test)]
mod tests {
    use moorage_proto::volumecache::v1::Replica;

    use super::*;

    #[test]
    fn a_stale_answer_keeps_its_findings_and_gives_no_all_clear() {
        for (verdict, when_stale) in [
            (Verdict::Clear, Verdict::CannotTell),
            (Verdict::OtherCause, Verdict::CannotTell),
            (Verdict::Findings, Verdict::Findings),
        ] {
            for (stale, expected) in [(None, verdict), (Some(Staleness::default()), when_stale)] {
                let verdict = verdict.into();
                let replicas = vec![Replica { verdict, ..Default::default() }];
                let mut answer = ExplainResponse { verdict, replicas, ..Default::default() };
                mark_stale(&mut answer, stale);
                assert_eq!([answer.verdict(), answer.replicas[0].verdict()], [expected; 2]);
            }
        }
    }
}
