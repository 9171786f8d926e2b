//! What can happen to a node, its machine, Kubernetes and node-health.

use crate::node::Health;
use crate::settings::Mode;

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Pass(u64),
    /// The node goes Unknown. Its machine may or may not be running.
    Silence,
    /// The kubelet renews its Lease, and no more.
    Renew,
    /// The kubelet posts its status, and no more.
    Report(Health),
    /// The machine runs on where it stopped, as a suspended one does.
    Resume,
    Reboot,
    /// Another machine takes the name, with a new Node.
    Replace,
    /// The Node is deleted, be it a stand-in.
    DeleteNode,
    /// From now on, the Node and its Lease are stamped this many seconds ahead.
    SkewNode(i64),
    /// A replica whose clock is this many seconds ahead takes over.
    SkewReplica(i64),
    OptOut(bool),
    ShutdownTaint(bool),
    ForeignTaint,
    RemoveTaint,
    /// Kubernetes, or a user, gives the pods a deletionTimestamp.
    Evict,
    /// Kubernetes deletes the terminating pods of a node that is out of service.
    CollectPods,
    Detach,
    NewPod,
    /// The pods that a failover would leave are deleted.
    DeleteOtherPods,
    /// The database's pod tolerates the taint for this many seconds.
    Tolerate(i64),
    /// The brake holds every failover, automatic ones, or automatic ones in this zone.
    Brake {
        any: bool,
        automatic: bool,
        zone: bool,
    },
    /// Whether the volume can attach elsewhere, if volume-cache can say.
    Movable(Option<bool>),
    WebhookWorks(bool),
    Fence,
    /// `moorage fence --cut-power`.
    PowerOff,
    Unfence,
    DeleteRecords,
    /// The records are saved, as by a backup of etcd.
    Backup,
    Restore,
    Restart(Mode),
    /// The Lease namespace changes, which makes this another installation.
    Reinstall,
    /// The watch catches up, and the episodes with it.
    Watch,
    /// node-health takes one action for each record.
    Act,
    /// The same, but the kubelet renews its Lease between the decision and a deletion.
    ActAsItWakes,
    /// Watch and act until there is nothing to do.
    Settle,
}
