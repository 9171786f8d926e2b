//! What the driver has been told to get wrong.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::Status;

use crate::kubernetes::objects::split_key;

pub(super) const ALL: &str = "*";

/// How long a sidecar waits after an error. Real ones double their wait, up to five minutes.
const BACKOFF: Duration = Duration::from_secs(5);

/// A call of the Container Storage Interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    /// Provisioning.
    CreateVolume,
    /// Deleting a released volume.
    DeleteVolume,
    /// Attaching.
    ControllerPublish,
    /// Detaching.
    ControllerUnpublish,
    /// The first half of a resize.
    ControllerExpand,
    /// Mounting on the node.
    NodeStage,
    /// Unmounting from the node.
    NodeUnstage,
    /// Mounting into a pod.
    NodePublish,
    /// Unmounting from a pod.
    NodeUnpublish,
    /// The second half of a resize.
    NodeExpand,
    /// Reporting the attach limit.
    NodeGetInfo,
}

/// How a [`Call`] goes wrong.
#[derive(Clone, Debug)]
pub enum Fault {
    /// It fails with this error.
    Fail(Status),
    /// It does not answer.
    Hang,
    /// It succeeds after this long.
    Slow(Duration),
}

type Table = HashMap<(Call, String), Fault>;

#[derive(Default)]
pub(crate) struct Faults(watch::Sender<Table>);

impl Faults {
    pub(super) fn set(&self, call: Call, target: &str, fault: Option<Fault>) {
        self.0.send_modify(|table| {
            match fault {
                Some(fault) => table.insert(entry(call, target), fault),
                None => table.remove(&entry(call, target)),
            };
        });
    }

    /// The fault that is set for `call` and `target`.
    pub(crate) fn get(&self, call: Call, target: &str) -> Option<Fault> {
        find(&self.0.borrow(), call, target)
    }

    /// Returns when, and as, the hardware would answer `call` for `target`.
    pub(crate) async fn apply(&self, call: Call, target: &str) -> Result<(), Status> {
        let mut table = self.0.subscribe();
        let answers =
            table.wait_for(|table| !matches!(find(table, call, target), Some(Fault::Hang)));
        let fault = answers.await.ok().and_then(|table| find(&table, call, target));
        match fault {
            Some(Fault::Fail(error)) => return Err(error),
            Some(Fault::Slow(delay)) => sleep(delay).await,
            _ => {}
        }
        Ok(())
    }

    /// Waits until a failed call is worth repeating: after a pause, or once a fault changes.
    pub(super) async fn back_off(&self) {
        let _ = timeout(BACKOFF, self.0.subscribe().changed()).await;
    }
}

fn find(table: &Table, call: Call, target: &str) -> Option<Fault> {
    [target, ALL].iter().find_map(|target| table.get(&entry(call, target)).cloned())
}

fn entry(call: Call, target: &str) -> (Call, String) {
    let (namespace, name) = split_key(target);
    (call, format!("{namespace}/{name}"))
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_fault_holds_for_its_call_and_target_and_a_hang_ends_with_what_replaces_it() {
        let (faults, minute) = (Faults::default(), Duration::from_secs(60));
        faults.set(Call::NodeStage, ALL, Some(Fault::Slow(minute)));
        faults.set(Call::NodeStage, "data", Some(Fault::Hang));
        let mut hung = Box::pin(faults.apply(Call::NodeStage, "default/data"));

        let began = Instant::now();
        faults.apply(Call::NodePublish, "default/data").await.unwrap();
        faults.apply(Call::NodeStage, "shop/data").await.unwrap();
        assert_eq!(began.elapsed(), minute);
        assert!((&mut hung).now_or_never().is_none());

        faults.set(Call::NodeStage, "data", Some(Fault::Fail(Status::internal("bad disk"))));
        assert_eq!(hung.await.unwrap_err().message(), "bad disk");
    }
}
