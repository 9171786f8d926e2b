//! A short run of every kind of fault, and single faults that the runtime must get right.

mod peers;
mod watches;

use std::time::Duration;

use anyhow::Result;
use moorage_e2e::faults::{self, Fault, Plan};

#[tokio::test(flavor = "multi_thread")]
async fn every_invariant_holds_after_every_kind_of_fault() -> Result<()> {
    let plan = Plan { seed: 1, faults: Fault::KINDS.len(), lease: Duration::from_secs(6) };
    let report = faults::run(&plan, |round| println!("{round}")).await?;
    for (fault, _) in Fault::KINDS {
        assert_eq!(report.of(fault).count(), 1, "{fault}");
    }
    for round in report.of(Fault::RollingRestart) {
        assert!(round.calls > 0 && round.failures.is_empty(), "{round:?}");
    }
    assert!(report.writes > 0 && report.binds > 0 && report.changes > 0, "{report:?}");
    Ok(())
}
