//! What a server of release 0.1.0 leaves out of its answers, where a zero would read as an all-clear.

use moorage_proto::volumecache::v1::{ExplainResponse, ListFindingsResponse, Severity, Verdict};

fn count(items: usize) -> i32 {
    items.try_into().unwrap_or(i32::MAX)
}

/// It counts nothing, and sends every severity whichever is `asked` for.
pub fn complete_audit(answer: &mut ListFindingsResponse, asked: Severity) {
    if answer.finding_count > 0 || answer.findings.is_empty() {
        return;
    }
    let sent = answer.findings.len();
    answer.findings.retain(|it| it.severity() >= asked);
    let critical = answer.findings.iter().filter(|it| it.severity() == Severity::Critical);
    answer.critical_count = count(critical.count());
    answer.finding_count = count(answer.findings.len());
    answer.other_severity_count = count(sent - answer.findings.len());
}

/// It gives no verdict, and does not look for much of what can be wrong.
pub fn complete_explanation(mut answer: ExplainResponse) -> ExplainResponse {
    if answer.verdict == i32::from(Verdict::Unspecified) {
        answer.finding_count = count(answer.findings.len());
        if answer.findings.is_empty() {
            answer.set_verdict(Verdict::CannotTell);
            answer
                .verdict_reasons
                .push("The server is too old to check mounts; upgrade it.".into());
        } else {
            answer.set_verdict(Verdict::Findings);
        }
    }
    answer
}

#[cfg(test)]
mod tests {
    use moorage_proto::volumecache::v1::Finding;

    use super::*;

    fn findings(severities: &[Severity]) -> Vec<Finding> {
        severities.iter().map(|&it| Finding { severity: it.into(), ..Default::default() }).collect()
    }

    #[test]
    fn an_audit_without_counts_is_filtered_and_counted() {
        let sent = findings(&[Severity::Critical, Severity::Warning, Severity::Warning]);
        for (asked, counts) in [(Severity::Unspecified, [3, 1, 0]), (Severity::Critical, [1, 1, 2])]
        {
            let mut it = ListFindingsResponse { findings: sent.clone(), ..Default::default() };
            complete_audit(&mut it, asked);
            assert_eq!([it.finding_count, it.critical_count, it.other_severity_count], counts);
            assert_eq!(count(it.findings.len()), it.finding_count);
        }
    }

    #[test]
    fn an_answer_without_a_verdict_is_never_clear() {
        for (found, verdict) in
            [(&[][..], Verdict::CannotTell), (&[Severity::Info], Verdict::Findings)]
        {
            let sent = ExplainResponse { findings: findings(found), ..Default::default() };
            assert_eq!(complete_explanation(sent).verdict(), verdict);
        }
        let clear = ExplainResponse { verdict: Verdict::Clear.into(), ..Default::default() };
        assert_eq!(complete_explanation(clear.clone()), clear);
    }
}
