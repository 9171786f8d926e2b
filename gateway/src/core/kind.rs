//! The built-in kinds, and the fields that each can be selected by.

use k8s_openapi::api::apps::v1::{ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::{
    ConfigMap, Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod,
    ReplicationController, ResourceQuota, Service,
};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::resource::v1::{DeviceClass, ResourceClaim, ResourceSlice};
use k8s_openapi::api::scheduling::v1::PriorityClass;
use k8s_openapi::api::storage::v1::{
    CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment,
};
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope, Resource};
use moorage_model::object::{DecodeError, Encoded};
use moorage_model::wire;
use moorage_runtime::access::Permission;

/// One kind of object.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub name: &'static str,
    pub api_version: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
    /// Set if a cluster may lack the kind: the older API versions that will do, newest first.
    pub discovery: Option<&'static [&'static str]>,
    pub fields: Fields,
}

/// The fields, besides name and namespace, that a kind can be selected by.
#[derive(Clone, Copy, Debug)]
pub struct Fields {
    pub paths: &'static [&'static str],
    /// Gives an object's value for each of the paths.
    pub read: fn(&Encoded) -> Result<Vec<String>, DecodeError>,
}

/// The kinds that every cluster has, and that WaitForSync means if it is given none.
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

/// The other built-in kinds.
pub static MORE_KINDS: [Kind; 6] = [
    namespaced::<PodDisruptionBudget>(NONE),
    namespaced::<ResourceQuota>(NONE),
    Kind { discovery: Some(DRA_BETAS), ..namespaced::<ResourceClaim>(NONE) },
    Kind { discovery: Some(DRA_BETAS), ..cluster_wide::<ResourceSlice>(NONE) },
    Kind { discovery: Some(DRA_BETAS), ..cluster_wide::<DeviceClass>(NONE) },
    Kind {
        namespaced: false,
        discovery: Some(&["resource.k8s.io/v1beta2", "resource.k8s.io/v1alpha3"]),
        ..Kind::extra("DeviceTaintRule", "resource.k8s.io/v1", "devicetaintrules")
    },
];

const DRA_BETAS: &[&str] = &["resource.k8s.io/v1beta2", "resource.k8s.io/v1beta1"];

const fn namespaced<K: Resource<Scope = NamespaceResourceScope>>(fields: Fields) -> Kind {
    Kind {
        name: K::KIND,
        api_version: K::API_VERSION,
        plural: K::URL_PATH_SEGMENT,
        namespaced: true,
        discovery: None,
        fields,
    }
}

const fn cluster_wide<K: Resource<Scope = ClusterResourceScope>>(fields: Fields) -> Kind {
    Kind {
        name: K::KIND,
        api_version: K::API_VERSION,
        plural: K::URL_PATH_SEGMENT,
        namespaced: false,
        discovery: None,
        fields,
    }
}

impl Kind {
    /// A kind that only the cluster knows. It counts as namespaced until that has been asked.
    pub const fn extra(
        name: &'static str,
        api_version: &'static str,
        plural: &'static str,
    ) -> Self {
        Self { name, api_version, plural, namespaced: true, discovery: Some(&[]), fields: NONE }
    }

    /// The built-in kind that Kubernetes spells `name`.
    pub fn named(name: &str) -> Option<&'static Self> {
        KINDS.iter().chain(&MORE_KINDS).find(|kind| kind.name == name)
    }

    /// Its API group, which is empty for the core kinds.
    pub fn group(&self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// `verb` on its objects in all namespaces.
    pub fn permission(&self, verb: &'static str) -> Permission {
        Permission::new(verb, self.group(), self.plural)
    }

    /// Whether its objects come from the configured namespaces alone.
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
