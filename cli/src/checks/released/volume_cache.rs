//! moorage-volume-cache in release 0.1.0.

#[test]
fn volume_cache_keeps_its_items() {
    {
        use moorage_volume_cache::{Args, PART, crd, follow, inspect, pod_fit, start};
    }
    {
        use moorage_volume_cache::cache::{
            ALL, Cache, Change, Changes, Facet, Filter, NodeView, Presence, Slots, Span, Table,
            View,
        };
        fields!(NodeView: name presence ready ready_changed zone volumes slots);
        {
            use Presence::{Declared, Missing, Present};
        }
        fields!(Slots: driver installed used declared published live);
        members!(Slots: allowed);
        fields!(Change<()>: old new);
        {
            use Facet::{Claim, Driver, Node, PersistentVolume, Pod, Troubled};
        }
        fields!(Filter: name terms);
        members!(Table<NodeView>: get find under count total);
        fields!(Changes: volumes nodes);
        fields!(Cache: graph);
        members!(Cache: settle volume volumes nodes);
    }
    {
        use moorage_volume_cache::declaration::{Declaration, DeclaredNode, Stamp, crd};
        fields!(Stamp: user client time);
        fields!(Declaration: volume version stamp nodes);
        members!(Declaration: decode);
        fields!(DeclaredNode: stamp pods);
    }
    {
        use moorage_volume_cache::declaration::rules::{
            Entry, Layers, Refusal, look_up, must_add, must_delete,
        };
        {
            use Entry::{Node, Pod, Volume};
        }
        members!(Entry: volume node pod);
        {
            use Refusal::{
                Full, HasNodes, HasPods, NoVolume, NotOnNode, NotUsed, OnlyObserved, TooMany,
            };
        }
        fields!(Layers: observed declared);
        members!(Layers: exists);
    }
    {
        use moorage_volume_cache::findings::{
            Chain, Finding, FindingReason, Gaps, Releases, Scene, Severity, Subject, SubjectKind,
            Survey, involves, rank, subject,
        };
        fields!(Chain: pod claim persistent_volume volume on node);
        fields!(Gaps: kinds dump namespaces);
        members!(Gaps: covers doubt describe);
        members!(Releases: note at last);
        fields!(Scene: cache gaps releases now);
        members!(Scene: chains facts unplaced misfit);
        fields!(Survey: found);
        members!(Survey: advance);
    }
    {
        use moorage_volume_cache::graph::{
            AttachState, Backing, Graph, OnNode, Outdated, User, Volume,
        };
        {
            use AttachState::{
                Attached, Attaching, Detaching, Failing, NoAttachNeeded, Pending, Unknown,
            };
        }
        fields!(Backing: name missing claims class local);
        fields!(OnNode: node state since in_use attachment error pods observed declared);
        members!(OnNode: user);
        fields!(User: pod uid terminating declared);
        fields!(Volume: name driver takes_slot declared backings nodes);
        members!(Volume: is_observed on claims is_failing);
        fields!(Outdated: volumes drivers nodes free_volumes capacities);
        members!(Graph: unidentified_attachments_of sweep_departed pod key_of_pod claim claim_key
            persistent_volume node csi_node csi_driver class capacity pods claims
            persistent_volumes nodes csi_drivers pods_on pods_naming pods_with_disk
            attachments_on volumes_naming provisioning_for provisioning has_storage_in
            has_csi_nodes volume apply delete take_outdated declaration declarations);
    }
    {
        use moorage_volume_cache::objects::{
            AccessModes, AttachError, Attachment, Capacity, Claim, ClaimRef, Class, CsiDriver,
            CsiNode, Deletion, Disk, Kind, Local, Node, Object, PersistentVolume, Phase, Pod,
            PodVolume, SELECTED_NODE, Shape, Subject,
        };
        fields!(AttachError: detach message code time);
        fields!(Attachment: driver node subject attached detaching since error);
        members!(Attachment: new persistent_volume);
        {
            use Subject::{Inline, PersistentVolume};
        }
        fields!(Capacity: class topology free largest);
        members!(Capacity: new);
        fields!(Class: provisioner waits_for_pod topology);
        members!(Class: new provisions);
        fields!(Deletion: asked due finalizers);
        members!(Deletion: of);
        fields!(CsiDriver: attach_required reports_capacity has_live_limits);
        members!(CsiDriver: new);
        fields!(CsiNode: drivers migrated);
        members!(CsiNode: new);
        fields!(Node: ready unready ready_changed out_of_service zone labels attached in_use);
        members!(Node: new listed_volumes);
        fields!(Disk: name shared);
        fields!(Pod: uid node finished running deletion since volumes disks);
        members!(Pod: new of_any active_on is_starting claims);
        {
            use PodVolume::{Claim, Ephemeral, Inline};
        }
        members!(PodVolume: claim);
        members!(AccessModes: READ_WRITE_ONCE READ_ONLY_MANY READ_WRITE_MANY READ_WRITE_ONCE_POD
            empty all bits from_bits from_bits_truncate from_bits_retain from_name
            is_empty is_all intersects contains insert remove toggle set intersection
            union difference symmetric_difference complement iter iter_names
            is_single_node);
        fields!(Claim: uid owner persistent_volume phase bind_completed created deletion class
            shape selector selected_node);
        members!(Claim: new bound_to provisioning_for);
        fields!(ClaimRef: key uid);
        fields!(Local: path hosts);
        fields!(PersistentVolume: source claim class local phase phase_changed deletion shape
            labels affinity);
        members!(PersistentVolume: new is_free accepts);
        {
            use Phase::{Available, Bound, Failed, Lost, Pending, Released};
        }
        fields!(Shape: bytes modes block attributes);
        {
            use Kind::{
                Attachment, Capacity, Claim, Class, CsiDriver, CsiNode, Declaration, Node,
                PersistentVolume, Pod,
            };
        }
        members!(Kind: ALL spelling named is_namespaced decode);
        {
            use Object::{
                Attachment, Capacity, Claim, Class, CsiDriver, CsiNode, Declaration, Node,
                PersistentVolume, Pod,
            };
        }
    }
    {
        use moorage_volume_cache::objects::migration::{Migration, Plugin};
        {
            use Plugin::{AzureDisk, AzureFile, Cinder, Ebs, Gce, Portworx, Vsphere};
        }
        members!(Plugin: named driver is_known_to_scheduler zone_label);
        fields!(Migration: plugin translatable);
    }
    {
        use moorage_volume_cache::objects::selector::{
            BETA_REGION, BETA_ZONE, Labels, REGION, Requirement, Selector, Term, Test, ZONE,
            ZONE_SEPARATOR,
        };
        members!(Labels: new get iter);
        {
            use Test::{Above, Below, DoesNotExist, Exists, In, Malformed, NotIn};
        }
        members!(Test: passes);
        fields!(Requirement: key test);
        fields!(Term: labels fields);
        members!(Selector: of_labels of_nodes of_topologies terms matches);
    }
    {
        use moorage_volume_cache::objects::source::{
            Attacher, Source, attachment_name, csi_driver, csi_parts, csi_volume, driver,
            is_stand_in, stand_in,
        };
        {
            use Attacher::{Csi, InTree, Nobody};
        }
        fields!(Source: volume attacher migration);
        members!(Source: of_persistent of_inline);
    }
    {
        use moorage_volume_cache::placement::{
            Candidate, Cause, Charge, ClaimPlan, ClaimState, Fit, Ledger, Method, Placement,
            PodClaim, Rank, Refusal, Reservation, ReserveError, Rules, Scene, Stage, Terms,
            Victims,
        };
        {
            use Cause::{
                AttachLimit, Capacity, ClaimLost, ClaimMissing, ClaimNotOwned, ClaimTerminating,
                ClaimUnbound, ClassMissing, ClassTopology, DiskConflict, DriverNotInstalled,
                EphemeralClaimMissing, NoVolume, NodeAffinity, NodeUnknown, OtherNodeSelected,
                ReadWriteOnce, ReadWriteOncePod, VolumeInvalid, VolumeMissing, Zone,
            };
        }
        members!(Cause: eviction_may_help claim);
        {
            use ClaimState::{
                Bound, Lost, Missing, NotOwned, Terminating, Unbound, WaitingForNode,
            };
        }
        fields!(PodClaim: key ephemeral record state);
        fields!(Charge: pool bytes left);
        fields!(ClaimPlan: claim method bound);
        members!(Ledger: release get all of_pod on_node renew begin_bind note_write forget_write
            complete_bind reconcile is_empty reserve);
        {
            use Method::{AlreadyBound, Provision, Static};
        }
        fields!(Placement: pod node);
        fields!(Reservation: token pod node rules claims stage expires ttl);
        members!(Reservation: is_for);
        {
            use ReserveError::{Assigned, DoesNotFit, Full, Repeated, Reserved};
        }
        {
            use Stage::{Binding, Bound, Held};
        }
        fields!(Terms: rules ttl dry_run);
        fields!(Fit: feasible refusals evictions);
        fields!(Refusal: cause nodes);
        members!(Scene: new with claims filter plan score);
        fields!(Rank: score nodes);
        {
            use Rules::{Strict, Upstream};
        }
        fields!(Candidate: key pod);
        members!(Candidate: new cached);
    }
    {
        use moorage_volume_cache::snapshot::{ReadError, Snapshot};
        members!(Snapshot: note_page unfinished add is_blank latest_time gaps refusals
            into_cache);
    }
}

#[test]
fn volume_cache_keeps_its_generic_methods() {
    use moorage_volume_cache::cache::{Filter, NodeView, View};
    use moorage_volume_cache::placement::{Scene, Victims};
    use moorage_volume_cache::snapshot::Snapshot;

    let _ = |filter: Filter, node: NodeView| filter.accepts(&node);
    let _ = (<NodeView as View>::name, <NodeView as View>::terms);
    let _ = |mut victims: Victims, scene: Scene| victims.set(scene, None, &[""]);
    let _ = async |cluster| Snapshot::read(cluster, |_, _| {}).await;
}
