//! Every public item of the sandbox in each release. One that goes missing fails the build.
#![allow(unused_imports, reason = "an import is the check")]

/// Names the public fields of a struct.
macro_rules! fields {
    ($owner:ty: $($field:tt)+) => { let _ = |it: &$owner| { $(let _ = &it.$field;)+ }; };
}

/// Names the methods and constants of a type.
macro_rules! members {
    ($owner:ty: $($member:ident)+) => { $(let _ = <$owner>::$member;)+ };
}

#[test]
fn the_sandbox_keeps_its_items() {
    {
        use moorage_e2e::{
            Authority, Behaviour, Browser, Builder, Cluster, Command, Identity, Lines, Machine,
            Output, PATIENCE, Plugin, Process, Proxy, Sandbox, Service, Simulation, Tools, Trouble,
            With, Workload, eventually, eventually_within, http_get, http_send, linters, python,
        };
        members!(Browser: call open resize prefer evaluate shows press enter has_no_complaints);
        members!(Cluster: client create apply get find list events patch patch_status delete
            delete_gracefully bind token grant get_path status_code);
        members!(Command: run stdout lines spawn);
        members!(Lines: next until pid finish);
        fields!(Output: status stdout stderr);
        members!(Authority: new pem der issue);
        fields!(Identity: certificate key);
        {
            use Behaviour::{Fail, Hang, Report};
        }
        members!(Plugin: start of_type with_registrar set set_limit polls other_calls stop);
        members!(Process: name pid log_path log log_tail exit_status exited kill terminate pause
            resume signal restart);
        members!(Proxy: kubeconfig cause mend);
        {
            use Trouble::{Cut, Expire, LoseAnswers, Stall, StallWatches, Throttle};
        }
        members!(Builder: controllers controller_manager feature_gate etcd_flag api_server_flag
            controller_manager_flag node_grace gogc quiet start);
        members!(Sandbox: browser registration_folder plugin agent proxy start builder folder
            tools free_address processes kubeconfig kubeconfig_for_user
            kubeconfig_for_service_account api_server api_server_address etcd etcd_address
            restart_api_server restart_etcd start_scheduler moorage kubectl grpcurl
            install_crds apply_crds serve serve_with_env);
        members!(Service: address socket_address admin_address admin ready serving channel);
        members!(Machine: name mounted power_off stop_kubelet resume reboot);
        members!(Simulation: DRIVER CLASS IMMEDIATE_CLASS ATTACH_LIMIT start add_node
            add_node_with_limit fail_attaches fail_detaches last_error);
        members!(Tools: find folder path);
        fields!(Workload: pod node uid);
        members!(Workload: ZONE start find unreachable moved replaced_once reattachment);
    }
    {
        use moorage_e2e::binary::locate;
    }
    {
        use moorage_e2e::faults::{Fault, Plan, Report, Round, run};
        {
            use Fault::{
                CacheAway, KillLeader, KillStandby, Proxy, RestartApiServer, RestartEtcd,
                RollingRestart, StopLeader, StopStandby,
            };
        }
        members!(Fault: KINDS);
        fields!(Report: rounds writes binds events changes);
        members!(Report: of);
        fields!(Round: number fault target reaction calls failures longest_call recovery length
            load);
        fields!(Plan: seed faults lease);
    }
    {
        use moorage_e2e::hwameistor::{CRDS, disk, local_pv, rule};
    }
    {
        use moorage_e2e::objects::{
            With, ZONE, attachment, attachment_name, bound_claim, bound_pv, claim, condition,
            csi_driver, csi_node, items, key, namespace, node, node_with_ready, object,
            pending_pod, pod, pv, ready, stateful_set, storage_class, text, time, volume_name,
        };
    }
}

#[test]
fn the_sandbox_keeps_its_generic_methods() {
    use moorage_e2e::{Browser, Process, Sandbox};
    let _ = async |sandbox: Sandbox, browser: Browser, process: Process| {
        browser.until("", 0).await?;
        browser.screenshot("").await?;
        process.until("", async || Ok(())).await?;
        sandbox.create_all([]).await?;
        let _ = sandbox.command("").arg("").args([""]).env("", "").stdin("");
        sandbox.start_scheduler_from("")
    };
}

#[test]
fn the_sandbox_keeps_the_items_that_the_second_release_added() {
    {
        use moorage_e2e::{
            Builder, Call, Cluster, Driver, EtcdSnapshot, Fault, Identity, Node, Proxy, ProxyFault,
            RealCluster, Redfish, Sandbox, Simulation, Tools, WAIT_TIMEOUT, fence_agents,
        };
        members!(Builder: kubernetes mutable_attach_limits);
        {
            use Call::{
                ControllerExpand, ControllerPublish, ControllerUnpublish, CreateVolume,
                DeleteVolume, NodeExpand, NodeGetInfo, NodePublish, NodeStage, NodeUnpublish,
                NodeUnstage,
            };
        }
        members!(Cluster: apply_yaml resize node_schedulable);
        members!(Driver: NAME CLASS IMMEDIATE_CLASS ATTACH_LIMIT ALL inject heal);
        {
            use Fault::{Fail, Hang, Slow};
        }
        members!(Identity: acceptor);
        members!(Node: name mounted set_limit boot power_off disconnect reconnect kubelet agent
            var_lib forward);
        members!(Proxy: take_requests slow_watches heal);
        {
            use ProxyFault::{Cut, Expire, LoseAnswers, Stall, StallWatches, Throttle};
        }
        members!(RealCluster: REPOSITORY turn start start_with nodes node nodes_folder driver
            volumes_with_two_writers load_image load_image_of);
        members!(Sandbox: tls_acceptor etcd_put raise_revision snapshot_etcd restore_etcd
            restore_cluster has_mutable_attach_limits poll_period);
        members!(Simulation: driver);
        members!(Tools: for_kubernetes kubernetes is_at_least);
    }
    {
        use moorage_e2e::faults::Fault;
        {
            use Fault::{
                BlackHole, DeleteCrd, DeleteRecords, RestoreEtcd, RestoreEtcdBumped, SkewClock,
            };
        }
    }
    {
        use moorage_e2e::objects::APP_IMAGE;
    }
}
