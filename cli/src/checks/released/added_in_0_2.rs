//! What release 0.2.0 added.

#[test]
fn the_services_keep_the_items_of_the_second_release() {
    {
        use moorage_volume_cache::findings::ClusterState;
        fields!(ClusterState: cache gaps releases now);
        members!(ClusterState: chains has_pods_of facts unplaced misfit);
    }
    {
        use moorage_volume_cache::graph::NodeList;
        members!(NodeList: len is_empty iter first);
    }
    {
        use moorage_volume_cache::objects::{Kind, Object};
        {
            use Kind::{
                DaemonSet, Event, FalseProof, Job, Quota, ReplicaSet, SnapshotContent, StatefulSet,
                VolumeSnapshot,
            };
        }
        {
            use Object::{
                DaemonSet, Event, FalseProof, Job, Quota, ReplicaSet, SnapshotContent, StatefulSet,
                VolumeSnapshot,
            };
        }
    }
    {
        use moorage_volume_cache::placement::{ReservationStore, SchedulingState};
        members!(ReservationStore: hand_over take_over reserve release get all of_pod on_node
            renew begin_bind note_write forget_write complete_bind reconcile is_empty);
        members!(SchedulingState: claims filter plan score new with);
    }
    {
        use moorage_runtime::wire::{
            Affinity, AffinityTerm, ClaimDetail, ClaimHealth, ClaimSpecDetail, ClaimStatusDetail,
            Condition, ConfigMapSource, ConfigVolume, ConfigVolumeSource, Container,
            ContainerRunning, ContainerSecurityContext, ContainerState, ContainerStatus,
            ContainerTerminated, ContainerWaiting, CsiDriverSpec, CsiNode, CsiNodeStatus,
            DaemonSet, DaemonSetSpec, DaemonSetStatus, DataSource, Event, EventSeries,
            HealthCondition, Job, JobSpec, JobStatus, ListMeta, LocalReference, ModifyVolumeStatus,
            ObjectReference, Ordinals, PersistentVolumeSpec, PersistentVolumeStatus, PodDetail,
            PodSecurityContext, PodSpecDetail, PodStatusDetail, PodTemplate, PodVolumeHealth,
            ReplicaSet, ReplicaSetCondition, ReplicaSetSpec, ReplicaSetStatus, RequiredNodes,
            RequiredPods, ResourceQuota, ResourceQuotaStatus, SecretSource, ServiceSpecFields,
            SpreadConstraint, StatefulSet, StatefulSetSpec, StatefulSetStatus, StatusCondition,
            StorageHealth, StorageHealthCondition, TemplateMeta, VolumeMount,
        };
        fields!(Affinity: node_affinity pod_affinity pod_anti_affinity);
        fields!(AffinityTerm: label_selector namespaces topology_key namespace_selector);
        fields!(ClaimDetail: spec status);
        fields!(ClaimHealth: health_conditions last_transition_time);
        fields!(ClaimSpecDetail: data_source data_source_ref);
        fields!(ClaimStatusDetail: capacity conditions allocated_resource_statuses
            modify_volume_status health_status);
        fields!(ConfigMapSource: inline);
        fields!(ConfigVolume: name inline);
        fields!(ConfigVolumeSource: host_path empty_dir secret config_map);
        fields!(Container: name image volume_mounts security_context);
        fields!(ContainerRunning: started_at);
        fields!(ContainerSecurityContext: read_only_root_filesystem);
        fields!(ContainerState: waiting running terminated);
        fields!(ContainerStatus: name state last_state ready);
        fields!(ContainerTerminated: exit_code reason message finished_at);
        fields!(ContainerWaiting: reason message);
        fields!(CsiDriverSpec: prevent_pod_scheduling_if_missing);
        fields!(CsiNode: status);
        fields!(CsiNodeStatus: storage_health);
        fields!(DaemonSet: metadata spec status);
        fields!(DaemonSetSpec: template);
        fields!(DaemonSetStatus: current_number_scheduled desired_number_scheduled);
        fields!(DataSource: kind name namespace);
        fields!(Event: metadata involved_object reason message first_timestamp last_timestamp r#type
            event_time series regarding note deprecated_first_timestamp deprecated_last_timestamp);
        fields!(EventSeries: last_observed_time);
        fields!(HealthCondition: status reason message);
        fields!(Job: metadata spec status);
        fields!(JobSpec: parallelism completions template suspend);
        members!(JobSpec: parallelism completions);
        fields!(JobStatus: conditions active succeeded);
        fields!(LocalReference: name);
        fields!(ModifyVolumeStatus: target_volume_attributes_class_name status);
        fields!(ObjectReference: kind);
        fields!(Ordinals: start);
        fields!(PersistentVolumeSpec: persistent_volume_reclaim_policy);
        fields!(PersistentVolumeStatus: message);
        fields!(PodDetail: spec status);
        fields!(PodSecurityContext: fs_group fs_group_change_policy);
        members!(PodSecurityContext: fs_group);
        fields!(PodSpecDetail: volumes containers node_selector security_context affinity
            init_containers topology_spread_constraints);
        fields!(PodStatusDetail: conditions message reason container_statuses
            init_container_statuses volume_health);
        fields!(PodTemplate: metadata spec);
        fields!(PodVolumeHealth: name health_conditions last_transition_time);
        fields!(ReplicaSet: metadata spec status);
        fields!(ReplicaSetCondition: r#type status last_transition_time reason message);
        fields!(ReplicaSetSpec: replicas template);
        members!(ReplicaSetSpec: replicas);
        fields!(ReplicaSetStatus: replicas conditions);
        fields!(RequiredNodes: required_during_scheduling_ignored_during_execution);
        fields!(RequiredPods: required_during_scheduling_ignored_during_execution);
        fields!(ResourceQuota: status);
        fields!(ResourceQuotaStatus: hard used);
        fields!(SecretSource: secret_name);
        fields!(SpreadConstraint: max_skew topology_key when_unsatisfiable label_selector
            min_domains node_affinity_policy node_taints_policy match_label_keys);
        members!(SpreadConstraint: min_domains);
        fields!(StatefulSet: metadata spec status);
        fields!(StatefulSetSpec: replicas template volume_claim_templates ordinals);
        members!(StatefulSetSpec: replicas);
        fields!(StatefulSetStatus: replicas);
        fields!(StatusCondition: r#type status last_transition_time reason message);
        fields!(StorageHealth: name health_conditions);
        fields!(StorageHealthCondition: status reason message access_mode volume_mode
            last_transition_time);
        members!(StorageHealthCondition: access_mode volume_mode);
        fields!(TemplateMeta: labels);
        fields!(VolumeMount: name read_only mount_path);
    }
    {
        use moorage_runtime::access::{AccessControl, AuthContext};
        members!(AccessControl: new loopback);
        members!(AuthContext: of user require require_node);
    }
    {
        use moorage_runtime::server::InProcessConnector;
        members!(InProcessConnector: new connect);
    }
}
