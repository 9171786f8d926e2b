//! moorage-runtime in release 0.1.0.

#[test]
fn the_runtime_keeps_its_items() {
    {
        use moorage_runtime::{
            Cluster, Connection, Host, Key, Name, Part, Peer, connection, time_allowed,
        };
        members!(Cluster: connect address client);
        members!(Host: new part metrics draining run);
        members!(Part: name readiness host);
        members!(Name: EMPTY new non_empty as_str);
        members!(Peer: in_process absent speaking_for part serving);
    }
    {
        use moorage_runtime::access::{AccessArgs, AccessError, Guard, Pass, Permission, Right};
        members!(Guard: new loopback);
        members!(Pass: of user require require_node);
        fields!(Permission: verb group resource namespace name);
        members!(Permission: new within named);
        {
            use Right::{Bind, Declare, Fence, Place, Read, Refresh, Relay, Report};
        }
        members!(Right: ALL role permission cluster_role);
        members!(AccessArgs: allows_any_address);
        {
            use AccessError::{Cluster, Contradiction, File, NeedsTls};
        }
    }
    {
        use moorage_runtime::access::table::{Need, Permission, Right, Rule, rule, rules};
        {
            use Need::{Identity, Nothing, Objects, Right};
        }
        fields!(Rule: need writes);
    }
    {
        use moorage_runtime::admin::serve;
    }
    {
        use moorage_runtime::attach_limit::{
            LIVE_LIMIT_PREFIX, LiveLimit, PERIOD_ANNOTATION, Period, count_for,
        };
        {
            use Period::{Annotated, Field, Invalid, Unset};
        }
        members!(Period: of duration is_annotated);
        fields!(LiveLimit: live published);
        members!(LiveLimit: key value read);
    }
    {
        use moorage_runtime::backoff::Backoff;
        members!(Backoff: new pause wait reset);
    }
    {
        use moorage_runtime::cluster::{
            ApiError, Cluster, ClusterArgs, ConnectError, MANAGER, request,
        };
        fields!(ClusterArgs: kubeconfig context);
        members!(ClusterArgs: config);
        {
            use ConnectError::{Client, Context, Kubeconfig, NotFound};
        }
        {
            use ApiError::{Refused, TimedOut, Unreachable, Unreadable};
        }
        members!(ApiError: code is_not_found is_conflict);
    }
    {
        use moorage_runtime::events::{Notice, Recorder, Severity};
        {
            use Severity::{Normal, Warning};
        }
        fields!(Notice: about severity reason message occasion);
        members!(Recorder: new record);
    }
    {
        use moorage_runtime::feed::{Event, Feed, Replies, Subscription};
        fields!(Event<()>: kind item old);
        members!(Feed<()>: new weighing publish watchers);
        members!(Subscription<()>: next);
    }
    {
        use moorage_runtime::host::{Host, Part, Signals, TaskFailed};
        members!(Signals: catch);
    }
    {
        use moorage_runtime::lease::{Leadership, LeaseArgs, Term, lead};
        members!(LeaseArgs: namespace);
        members!(Leadership: is_serving);
        members!(Term: open);
    }
    {
        use moorage_runtime::metrics::{Labels, Metrics, Sample};
        members!(Metrics: names render);
    }
    {
        use moorage_runtime::name::{Key, Name, digest, key, split_key, sweep};
    }
    {
        use moorage_runtime::paging::Page;
        members!(Page: parse range);
    }
    {
        use moorage_runtime::peer::{Address, Addresses, Dialer, Peer};
        fields!(Address: socket name);
        members!(Dialer: dial);
    }
    {
        use moorage_runtime::quantity::{QuantityError, format, parse};
        {
            use QuantityError::{NoNumber, UnknownUnit};
        }
    }
    {
        use moorage_runtime::readiness::{Condition, Conditions, Guard, Readiness, Stale};
        {
            use Condition::{Degraded, Pending, Ready, Stale};
        }
        fields!(Stale: since cause);
        members!(Readiness: pending stale staleness ready subscribe);
        members!(Guard: set);
    }
    {
        use moorage_runtime::room::make_room;
    }
    {
        use moorage_runtime::server::{
            Api, Caller, Door, GrpcServer, LimitArgs, ListenError, Listener, bind, raise_file_limit,
        };
        fields!(Caller: user client);
        members!(Door: new connect);
        {
            use ListenError::{Bind, Exposed};
        }
        {
            use Listener::{InProcess, Tcp};
        }
        members!(Api: new forward http http_paths serve);
    }
    {
        use moorage_runtime::status::{
            ErrorReason, aged, detailed, failure, invalid, reason, with_details,
        };
    }
    {
        use moorage_runtime::telemetry::{LogFormat, Telemetry, TelemetryArgs, TelemetryError};
        {
            use LogFormat::{Json, Text};
        }
        fields!(TelemetryArgs: log_format log_level otlp_endpoint);
        {
            use TelemetryError::{Exporter, Filter};
        }
        members!(Telemetry: start flush);
    }
    {
        use moorage_runtime::text::{causes, clip, printable, span, steers};
    }
    {
        use moorage_runtime::tls::{FileError, client};
    }
    {
        use moorage_runtime::watch::{Batch, Change, DecodeError, Encoded, LISTING, Source, Watch};
        {
            use DecodeError::{Encoding, Json, Protobuf};
        }
        {
            use Encoded::{Json, Protobuf};
        }
        members!(Source: custom within kind explain list);
        {
            use Change::{Apply, Delete};
        }
        fields!(Batch<()>: changes listed);
        members!(Watch: new reporting_to may_be_undefined);
    }
    {
        use moorage_runtime::wire::{
            Allocatable, AttachedVolume, AttachmentSource, AttachmentSpec, AttachmentStatus,
            AzureDisk, AzureFile, ClaimSource, ClaimSpec, CloudDisk, Condition, Csi, CsiDriver,
            CsiDriverSpec, CsiNode, CsiNodeDriver, CsiNodeSpec, CsiStorageCapacity, Driver,
            FibreChannel, GceDisk, Header, Identity, Iscsi, LabelSelector, Labelled, LabelledMeta,
            ListMeta, Local, NamespaceFields, NamespaceStatusFields, Node, NodeFields, NodeInfo,
            NodeSelector, NodeSelectorTerm, NodeSpec, NodeSpecFields, NodeStatus, ObjectMeta,
            ObjectReference, OwnerReference, PersistentVolume, PersistentVolumeClaim,
            PersistentVolumeSource, PersistentVolumeSpec, PersistentVolumeStatus, Phase, Pod,
            PodFields, PodSpec, PodSpecFields, PodStatus, PodStatusFields, Present, Quantity, Rbd,
            ReplicatorFields, ReplicatorStatusFields, Requirement, Resources, ServiceFields,
            ServiceSpecFields, Status, StorageClass, Taint, Time, Toleration, TopologyRequirement,
            TopologyTerm, Volume, VolumeAttachment, VolumeError, VolumeNodeAffinity, VolumeSource,
            VsphereDisk,
        };
        fields!(ObjectMeta: name namespace uid resource_version creation_timestamp
            deletion_timestamp deletion_grace_period_seconds labels annotations
            owner_references finalizers);
        members!(ObjectMeta: deletion_grace_period_seconds);
        fields!(OwnerReference: kind name uid controller);
        fields!(ObjectReference: namespace name uid);
        fields!(Header: metadata);
        fields!(Identity: name namespace uid resource_version);
        fields!(ListMeta: resource_version r#continue);
        fields!(Status: message reason code);
        fields!(Condition: r#type status last_heartbeat_time last_transition_time reason);
        fields!(Requirement: key operator values);
        fields!(LabelSelector: match_labels match_expressions);
        fields!(NodeSelector: node_selector_terms);
        fields!(NodeSelectorTerm: match_expressions match_fields);
        fields!(Node: metadata spec status);
        members!(Node: ready_condition);
        fields!(NodeSpec: provider_id unschedulable taints);
        fields!(Taint: key value effect time_added);
        fields!(NodeStatus: phase conditions node_info volumes_in_use volumes_attached);
        fields!(NodeInfo: boot_id);
        fields!(AttachedVolume: name);
        fields!(Pod: metadata spec status);
        fields!(PodSpec: volumes node_name tolerations);
        fields!(Toleration: key operator value effect toleration_seconds);
        members!(Toleration: toleration_seconds);
        fields!(PodStatus: phase conditions);
        fields!(Volume: name inline);
        fields!(VolumeSource: gce_persistent_disk aws_elastic_block_store nfs iscsi glusterfs
            persistent_volume_claim rbd flex_volume cinder cephfs fc azure_file
            vsphere_volume azure_disk portworx_volume csi ephemeral);
        fields!(PersistentVolumeSource: gce_persistent_disk aws_elastic_block_store host_path
            glusterfs nfs rbd iscsi cinder cephfs fc flex_volume azure_file vsphere_volume
            azure_disk portworx_volume local csi);
        fields!(ClaimSource: claim_name);
        fields!(Driver: driver);
        fields!(Csi: driver volume_handle);
        fields!(Local: path);
        fields!(CloudDisk: volume_id);
        fields!(GceDisk: pd_name read_only);
        fields!(AzureDisk: disk_uri kind);
        members!(AzureDisk: kind);
        fields!(AzureFile: secret_name share_name secret_namespace);
        members!(AzureFile: secret_namespace);
        fields!(VsphereDisk: volume_path);
        fields!(Iscsi: target_portal iqn lun read_only);
        fields!(Rbd: monitors image pool read_only);
        fields!(FibreChannel: target_ww_ns lun wwids);
        fields!(PersistentVolume: metadata spec status);
        fields!(PersistentVolumeStatus: phase last_phase_transition_time);
        fields!(PersistentVolumeSpec: capacity inline access_modes claim_ref storage_class_name
            volume_mode node_affinity volume_attributes_class_name);
        members!(PersistentVolumeSpec: volume_mode volume_attributes_class_name);
        fields!(VolumeNodeAffinity: required);
        fields!(Phase: phase);
        fields!(PersistentVolumeClaim: metadata spec status);
        fields!(ClaimSpec: access_modes resources volume_name selector storage_class_name
            volume_mode volume_attributes_class_name);
        members!(ClaimSpec: storage_class_name volume_mode volume_attributes_class_name);
        fields!(Resources: requests);
        fields!(VolumeAttachment: metadata spec status);
        fields!(AttachmentSpec: attacher source node_name);
        fields!(AttachmentSource: persistent_volume_name inline_volume_spec);
        fields!(AttachmentStatus: attached attach_error detach_error);
        fields!(VolumeError: time message error_code);
        members!(VolumeError: error_code);
        fields!(CsiNode: metadata spec);
        fields!(CsiNodeSpec: drivers);
        fields!(CsiNodeDriver: name node_id allocatable);
        fields!(Allocatable: count);
        members!(Allocatable: count);
        fields!(CsiDriver: metadata spec);
        fields!(CsiDriverSpec: attach_required storage_capacity
            node_allocatable_update_period_seconds);
        members!(CsiDriverSpec: attach_required node_allocatable_update_period_seconds);
        fields!(StorageClass: metadata provisioner volume_binding_mode allowed_topologies);
        members!(StorageClass: volume_binding_mode);
        fields!(TopologyTerm: match_label_expressions);
        fields!(TopologyRequirement: key values);
        fields!(CsiStorageCapacity: metadata node_topology storage_class_name capacity
            maximum_volume_size);
        fields!(Labelled: metadata);
        fields!(LabelledMeta: name namespace uid resource_version labels);
        fields!(PodFields: spec status);
        fields!(PodSpecFields: restart_policy service_account_name node_name host_network
            scheduler_name);
        fields!(PodStatusFields: phase pod_ip nominated_node_name);
        fields!(NodeFields: spec);
        fields!(NodeSpecFields: unschedulable);
        fields!(NamespaceFields: status);
        fields!(NamespaceStatusFields: phase);
        fields!(ServiceFields: spec);
        fields!(ServiceSpecFields: cluster_ip r#type);
        fields!(ReplicatorFields: status);
        fields!(ReplicatorStatusFields: replicas);
        members!(Time: seconds get);
        fields!(Quantity: text);
    }
}

#[test]
fn the_runtime_keeps_its_generic_methods() {
    use moorage_runtime::feed::Feed;
    use moorage_runtime::paging::Page;
    use moorage_runtime::readiness::Condition;
    use moorage_runtime::server::{Api, Caller, GrpcServer};
    use moorage_runtime::watch::{Encoded, Source, Watch};
    use moorage_runtime::{Part, lease, wire};
    type Server =
        tonic_health::pb::health_server::HealthServer<tonic_health::server::HealthService>;

    let _ = (Api::any_replica::<Server>, Api::leader_only::<Server>, Caller::of::<()>);
    let _ = (Encoded::slim::<wire::Pod>, Encoded::json::<()>);
    let _ = Source::of::<k8s_openapi::api::core::v1::Pod>;
    let _ = |part: Part, feed: Feed<()>, page: Page, watch: Watch| {
        part.host().spawn(async {});
        part.host().spawn_draining(async {});
        part.host().metrics().register(
            "",
            "",
            &<prometheus_client::metrics::counter::Counter>::default(),
        );
        part.host().metrics().sample("", "", Vec::new);
        part.readiness().guard("", Condition::Ready);
        page.fill([("", ())]);
        let replies =
            feed.subscribe(Vec::new(), |()| true).replies(part.readiness().clone(), |_, _| ());
        (replies, watch.stream(|_| Ok(Some(()))))
    };
}
