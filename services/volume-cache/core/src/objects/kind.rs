//! The table of the kinds that the cache follows.
//!
//! A new kind is one row of [`each_kind`], and its record: a struct that implements `Record` here
//! and `Relate` in the graph.

use indexmap::IndexMap;
use moorage_model::Key;
use moorage_model::object::{DecodeError, Encoded};

use super::attachment::Attachment;
use super::class::{Capacity, Class};
use super::declaration::Declaration;
use super::event::Event;
use super::false_proof::FalseProof;
use super::node::{CsiDriver, CsiNode, Node};
use super::pod::Pod;
use super::record::Record;
use super::snapshot::{SnapshotContent, VolumeSnapshot};
use super::storage::{Claim, PersistentVolume};
use super::workload::{DaemonSet, Job, Quota, ReplicaSet, StatefulSet};

/// Hands the table to the macro `$with`. A row has the record, the field that stores it, how
/// Kubernetes spells the kind, its scope, whether the service needs it, and what cannot be checked
/// without it.
macro_rules! each_kind {
    ($with:ident) => {
        $with! {
            Pod pods "v1" "Pod" "pods" Namespaced Required
                "who uses each volume, and orphaned attachments";
            Claim claims "v1" "PersistentVolumeClaim" "persistentvolumeclaims" Namespaced Required
                "which pod has which volume, claims, and orphaned attachments";
            PersistentVolume persistent_volumes "v1" "PersistentVolume" "persistentvolumes"
                Cluster Required "pinned volumes, orphaned attachments, and where pods fit";
            Attachment attachments "storage.k8s.io/v1" "VolumeAttachment" "volumeattachments"
                Cluster Required "attach states and errors, and orphaned attachments";
            Node nodes "v1" "Node" "nodes" Cluster Required
                "failed and lost nodes, and where pods fit";
            CsiNode csi_nodes "storage.k8s.io/v1" "CSINode" "csinodes" Cluster Required
                "attach limits";
            CsiDriver csi_drivers "storage.k8s.io/v1" "CSIDriver" "csidrivers" Cluster Required
                "attaches that never began";
            Class classes "storage.k8s.io/v1" "StorageClass" "storageclasses" Cluster Required
                "unbound claims";
            Capacity capacities "storage.k8s.io/v1" "CSIStorageCapacity" "csistoragecapacities"
                Namespaced Required "whether drivers have room for new volumes";
            // A cluster that is read from outside seldom runs Moorage, so this is no gap to name.
            Declaration declarations "moorage.io/v1" "VolumeDeclaration" "volumedeclarations"
                Cluster Required "";
            Event events "v1" "Event" "events" Namespaced Optional
                "why creating, provisioning, mounting, resizing or deleting fails, or volume health";
            StatefulSet stateful_sets "apps/v1" "StatefulSet" "statefulsets" Namespaced Optional
                "workloads that cannot create their pods";
            ReplicaSet replica_sets "apps/v1" "ReplicaSet" "replicasets" Namespaced Optional
                "workloads that cannot create their pods";
            DaemonSet daemon_sets "apps/v1" "DaemonSet" "daemonsets" Namespaced Optional
                "workloads that cannot create their pods";
            Job jobs "batch/v1" "Job" "jobs" Namespaced Optional
                "workloads that cannot create their pods";
            Quota quotas "v1" "ResourceQuota" "resourcequotas" Namespaced Optional
                "whether a quota has room for a new claim";
            VolumeSnapshot snapshots "snapshot.storage.k8s.io/v1" "VolumeSnapshot" "volumesnapshots"
                Namespaced Optional "the snapshots that claims wait for or are held by";
            SnapshotContent snapshot_contents "snapshot.storage.k8s.io/v1" "VolumeSnapshotContent"
                "volumesnapshotcontents" Cluster Optional
                "the snapshots that claims wait for or are held by";
            // The Node says most of what this does, so this is no gap to name either.
            FalseProof false_proofs "moorage.io/v1" "NodeFailure" "nodefailures" Cluster Optional "";
        }
    };
}
pub(crate) use each_kind;

/// The records of one kind. They are large, so they lie side by side and not in a table's buckets.
pub(crate) type RecordTable<R> = IndexMap<Key, R, foldhash::fast::RandomState>;

#[derive(PartialEq)]
enum Scope {
    Cluster,
    Namespaced,
}

#[derive(PartialEq)]
enum Need {
    Required,
    /// Without the permission or the CRD it is a named gap, and the service is ready all the same.
    Optional,
}

struct Row {
    spelling: (&'static str, &'static str, &'static str),
    scope: Scope,
    need: Need,
    unchecked: &'static str,
}

macro_rules! define {
    ($($record:ident $field:ident $version:literal $name:literal $plural:literal
        $scope:ident $need:ident $unchecked:literal;)*) => {
        /// A kind of object that the cache follows.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($record,)* }

        /// The record of one object.
        #[derive(Clone, Debug)]
        pub enum Object { $($record($record),)* }

        /// The records of every kind, by key.
        #[derive(Debug, Default)]
        pub(crate) struct Records { $(pub $field: RecordTable<$record>,)* }

        impl Records {
            /// A copy of each record of a required kind.
            pub(crate) fn required(&self) -> impl Iterator<Item = (Key, Object)> {
                std::iter::empty()$(.chain(
                    self.$field.iter()
                        .take_while(|_| Need::$need == Need::Required)
                        .map(|(key, record)| (key.clone(), Object::$record(record.clone())))
                ))*
            }
        }

        impl Kind {
            /// Every kind, the required ones first.
            #[doc(hidden)]
            pub const TABLE: &[Self] = &[$(Self::$record),*];

            fn row(self) -> Row {
                match self {
                    $(Self::$record => Row {
                        spelling: ($version, $name, $plural),
                        scope: Scope::$scope,
                        need: Need::$need,
                        unchecked: $unchecked,
                    },)*
                }
            }

            /// The record of an object of this kind, or `None` if it has nothing to do with volumes.
            pub fn decode(self, object: &Encoded) -> Result<Option<Object>, DecodeError> {
                Ok(match self {
                    $(Self::$record => <$record as Record>::read(object)?.map(Object::$record),)*
                })
            }
        }
    };
}
each_kind!(define);

impl Kind {
    /// Every kind that is required.
    pub const ALL: [Self; 10] = *Self::TABLE.first_chunk().expect("the table has them");

    /// The kind's API version, its name and its plural, as Kubernetes spells them.
    pub fn spelling(self) -> (&'static str, &'static str, &'static str) {
        self.row().spelling
    }

    /// The kind that Kubernetes calls `name` in the group of `api_version`, or in any if that is not
    /// known. Other projects have a `Node` and a `VolumeAttachment` too.
    pub fn named(api_version: Option<&str>, name: &str) -> Option<Self> {
        let group = |version: &str| version.rsplit_once('/').map(|(group, _)| group.to_owned());
        // Events are served in two groups.
        let api_version = api_version.filter(|version| !version.starts_with("events.k8s.io/"));
        Self::TABLE.iter().copied().find(|kind| {
            let (own_version, own_name, _) = kind.spelling();
            own_name == name
                && api_version.is_none_or(|version| group(version) == group(own_version))
        })
    }

    /// Whether its objects are in namespaces.
    pub fn is_namespaced(self) -> bool {
        self.row().scope == Scope::Namespaced
    }

    /// Whether the service is ready, and places pods, without it.
    #[doc(hidden)]
    pub fn is_optional(self) -> bool {
        self.row().need == Need::Optional
    }

    /// What cannot be checked without it, if that is worth saying.
    pub(crate) fn unchecked(self) -> Option<&'static str> {
        Some(self.row().unchecked).filter(|text| !text.is_empty())
    }
}
