//! The sixteen kinds, and the fields that each can be selected by.

use k8s_openapi::api::apps::v1::{ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::{
    ConfigMap, Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod,
    ReplicationController, Service,
};
use k8s_openapi::api::scheduling::v1::PriorityClass;
use k8s_openapi::api::storage::v1::{
    CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment,
};
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope, Resource};
use moorage_model::object::{DecodeError, Encoded};
use moorage_model::wire;
use moorage_runtime::Cluster;
use moorage_runtime::access::Permission;
use moorage_runtime::watch::Source;

/// One kind of object.
pub struct Kind {
    pub name: &'static str,
    group: &'static str,
    plural: &'static str,
    pub namespaced: bool,
    pub source: fn(&Cluster) -> Source,
    pub fields: Fields,
}

/// The fields, besides name and namespace, that a kind can be selected by.
#[derive(Clone, Copy)]
pub struct Fields {
    pub paths: &'static [&'static str],
    /// Gives an object's value for each of the paths.
    pub read: fn(&Encoded) -> Result<Vec<String>, DecodeError>,
}

pub static KINDS: [Kind; 16] = [
    namespaced::<Pod>(POD),
    cluster_wide::<Node>(NODE),
    namespaced::<ConfigMap>(NONE),
    cluster_wide::<PersistentVolume>(NONE),
    namespaced::<PersistentVolumeClaim>(NONE),
    cluster_wide::<StorageClass>(NONE),
    cluster_wide::<CSINode>(NONE),
    cluster_wide::<CSIDriver>(NONE),
    namespaced::<CSIStorageCapacity>(NONE),
    cluster_wide::<Namespace>(NAMESPACE),
    cluster_wide::<PriorityClass>(NONE),
    namespaced::<Service>(SERVICE),
    namespaced::<ReplicationController>(REPLICATOR),
    namespaced::<ReplicaSet>(NONE),
    namespaced::<StatefulSet>(NONE),
    cluster_wide::<VolumeAttachment>(NONE),
];

const fn namespaced<K: Resource<Scope = NamespaceResourceScope>>(fields: Fields) -> Kind {
    Kind {
        name: K::KIND,
        group: K::GROUP,
        plural: K::URL_PATH_SEGMENT,
        namespaced: true,
        source: Source::of::<K>,
        fields,
    }
}

const fn cluster_wide<K: Resource<Scope = ClusterResourceScope>>(fields: Fields) -> Kind {
    Kind {
        name: K::KIND,
        group: K::GROUP,
        plural: K::URL_PATH_SEGMENT,
        namespaced: false,
        source: Source::of::<K>,
        fields,
    }
}

impl Kind {
    /// The kind that Kubernetes spells `name`.
    pub fn named(name: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.name == name)
    }

    /// `verb` on its objects in all namespaces.
    pub fn permission(&self, verb: &'static str) -> Permission {
        Permission::new(verb, self.group, self.plural)
    }

    /// Whether its objects come from the configured namespace alone.
    pub fn is_confined(&self) -> bool {
        self.name == ConfigMap::KIND
    }
}

const NONE: Fields = Fields { paths: &[], read: |_| Ok(Vec::new()) };

const POD: Fields = Fields {
    paths: &[
        "spec.nodeName",
        "spec.restartPolicy",
        "spec.schedulerName",
        "spec.serviceAccountName",
        "spec.hostNetwork",
        "status.phase",
        "status.podIP",
        "status.nominatedNodeName",
    ],
    read: |object| {
        let wire::PodFields { spec, status } = object.slim()?;
        Ok(vec![
            spec.node_name,
            spec.restart_policy,
            spec.scheduler_name,
            spec.service_account_name,
            spec.host_network.to_string(),
            status.phase,
            status.pod_ip,
            status.nominated_node_name,
        ])
    },
};

const NODE: Fields = Fields {
    paths: &["spec.unschedulable"],
    read: |object| Ok(vec![object.slim::<wire::NodeFields>()?.spec.unschedulable.to_string()]),
};

const NAMESPACE: Fields = Fields {
    paths: &["status.phase"],
    read: |object| Ok(vec![object.slim::<wire::NamespaceFields>()?.status.phase]),
};

const SERVICE: Fields = Fields {
    paths: &["spec.clusterIP", "spec.type"],
    read: |object| {
        let wire::ServiceFields { spec } = object.slim()?;
        Ok(vec![spec.cluster_ip, spec.r#type])
    },
};

const REPLICATOR: Fields = Fields {
    paths: &["status.replicas"],
    read: |object| Ok(vec![object.slim::<wire::ReplicatorFields>()?.status.replicas.to_string()]),
};
