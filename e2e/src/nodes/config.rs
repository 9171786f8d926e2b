//! How a node's containerd, network plugin and kubelet are set up.
//!
//! Root may lack CAP_SYS_RESOURCE, as in a container. So nothing asks for a lower OOM score, or for
//! more open files, than it has.

use rustix::process::{Resource, getrlimit};
use serde_json::json;

use super::network::{Port, ROUTER};
use crate::kubernetes::objects::APP_IMAGE;

pub(super) fn containerd() -> String {
    format!(
        r#"version = 2
# It would write to the host's /opt.
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{APP_IMAGE}"
restrict_oom_score_adj = true
# It would load a profile into the host's kernel.
disable_apparmor = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "/run/config"}}
"#
    )
}

pub(super) fn pod_network(port: Port) -> String {
    let bridge = json!({
        "type": "bridge",
        "isDefaultGateway": true,
        "hairpinMode": true,
        "ipam": {"type": "host-local", "subnet": port.pods()},
    });
    json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}).to_string()
}

pub(super) fn kubelet(node: &str) -> String {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "providerID": format!("sandbox://{node}"),
        "clusterDNS": [ROUTER],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        // Only the API server and the pods can reach it.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        // A quarter of the first is its heartbeat. Each mount waits for the second.
        "nodeLeaseDurationSeconds": 12,
        "nodeStatusUpdateFrequency": "2s",
        "nodeStatusReportFrequency": "5m",
        // The disk, the memory and the limits are the host's, and not kubelet's to manage.
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "evictionHard": {"nodefs.available": "100Mi"},
        "failSwapOn": false,
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": false,
        "maxOpenFiles": getrlimit(Resource::Nofile).maximum,
        "oomScoreAdj": 0,
        "volumePluginDir": "/var/lib/kubelet/flexvolume",
    })
    .to_string()
}
