//! Notices that a watch's consumer has fallen behind, be it slow itself or on a slow path.
//!
//! While changes keep coming, the API server is asked now and then for its newest version. An older
//! change that is applied long after that answer has waited at least so long. A version that is
//! merely never reached proves nothing, as versions count the writes to all kinds.

use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::readiness::{Condition, Guard, Stale};

/// How long a change may wait. A watch that brings nothing for as long has none waiting.
const TOLERANCE: Duration = Duration::from_secs(2);
/// How long changes must have been coming before the API server is asked.
const FIRST_PROBE_DELAY: Duration = Duration::from_secs(1);
const BEHIND: &str = "changes arrive faster than they are received and applied";

/// The API server's newest version at one time.
struct Probe {
    asked: Timestamp,
    version: u64,
    /// When the consumer should have reached it.
    due: Instant,
}

/// Keeps `guard` stale for as long as `applied` is behind `newest`. It never returns.
pub(super) async fn report<F: Future<Output = Option<u64>>>(
    mut applied: watch::Receiver<u64>,
    guard: Guard,
    newest: impl Fn() -> F,
) {
    let (mut version, mut probe, mut current_at) = (*applied.borrow(), None, Timestamp::now());
    loop {
        let (next, was_quiet) = match timeout(TOLERANCE, after(&mut applied, version)).await {
            Ok(next) => (next, false),
            Err(_) => {
                guard.set(Condition::Ready);
                (after(&mut applied, version).await, true)
            }
        };
        // A restore of etcd turns versions back.
        probe = probe.filter(|_| next > version);
        version = next;
        match probe {
            Some(Probe { version: wanted, due, .. }) if version < wanted => {
                if Instant::now() > due {
                    guard.set(Condition::Stale(Stale { since: current_at, cause: BEHIND.into() }));
                }
            }
            _ if was_quiet => {
                (probe, current_at) = (None, Timestamp::now());
                sleep(FIRST_PROBE_DELAY).await;
            }
            Some(Probe { asked, due, .. }) => {
                (probe, current_at) = (None, asked);
                if Instant::now() <= due {
                    guard.set(Condition::Ready);
                    sleep_until(due).await;
                }
            }
            None => {
                let asked = Timestamp::now();
                match newest().await {
                    Some(version) => {
                        probe = Some(Probe { asked, version, due: Instant::now() + TOLERANCE });
                    }
                    None => sleep(TOLERANCE).await,
                }
            }
        }
    }
}

/// The next version that is not `last`.
async fn after(applied: &mut watch::Receiver<u64>, last: u64) -> u64 {
    match applied.wait_for(|version| *version != last).await.map(|version| *version).ok() {
        Some(version) => version,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;
    use crate::readiness::Readiness;

    #[derive(Default)]
    struct Rig {
        applied: watch::Sender<u64>,
        newest: AtomicU64,
        probes: AtomicU64,
        readiness: Readiness,
    }

    impl Rig {
        fn start() -> Arc<Self> {
            let rig = Arc::new(Self::default());
            let (guard, asked) = (rig.readiness.guard("lag", Condition::Ready), rig.clone());
            tokio::spawn(report(rig.applied.subscribe(), guard, move || {
                asked.probes.fetch_add(1, Relaxed);
                std::future::ready(Some(asked.newest.load(Relaxed)))
            }));
            rig
        }

        /// Each tenth of a second, so many changes are made and at most so many applied. Returns
        /// after how many of those steps the consumer was stale.
        async fn run(&self, seconds: usize, made: u64, applied: u64) -> usize {
            let mut stale = 0;
            for _ in 0..seconds * 10 {
                let newest = self.newest.fetch_add(made, Relaxed) + made;
                self.applied.send_modify(|version| *version = newest.min(*version + applied));
                sleep(Duration::from_millis(100)).await;
                stale += usize::from(self.readiness.stale().is_some());
            }
            stale
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_consumer_is_stale_from_soon_after_it_falls_behind_until_it_has_caught_up() {
        let rig = Rig::start();
        assert_eq!(rig.run(60, 10, 10).await, 0);
        assert!(rig.probes.load(Relaxed) <= 31);
        rig.newest.fetch_add(1000, Relaxed);
        rig.run(5, 10, 10).await;
        assert_eq!(rig.run(60, 10, 10).await, 600);
        rig.run(3, 10, 1000).await;
        assert_eq!(rig.run(60, 10, 10).await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_stale_while_it_is_worked_off_and_no_longer() {
        let rig = Rig::start();
        rig.run(5, 0, 0).await;
        rig.newest.store(100, Relaxed);
        rig.run(4, 0, 1).await;
        assert_eq!(rig.run(6, 0, 1).await, 60);
        rig.run(3, 0, 1).await;
        assert_eq!(rig.run(10, 0, 1).await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_quiet_watch_is_not_asked_about_and_writes_to_other_kinds_are_no_lag() {
        let rig = Rig::start();
        for _ in 0..10 {
            assert_eq!(rig.run(20, 5, 0).await, 0);
            rig.applied.send_replace(rig.newest.load(Relaxed));
        }
        assert_eq!(rig.probes.load(Relaxed), 0);
        for _ in 0..10 {
            assert_eq!(rig.run(1, 5, 0).await, 0);
            rig.applied.send_replace(rig.newest.load(Relaxed));
        }
        assert_eq!(rig.run(20, 5, 0).await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_version_that_a_restore_has_lost_is_not_waited_for() {
        let rig = Rig::start();
        rig.newest.store(1_000_000, Relaxed);
        assert!(rig.run(10, 0, 10).await > 0);
        rig.newest.store(0, Relaxed);
        rig.run(3, 1, 1).await;
        assert_eq!(rig.run(10, 1, 1).await, 0);
    }
}
