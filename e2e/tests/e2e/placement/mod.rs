//! PlacementService against the real API server and PersistentVolume controller.

mod ahead;
mod binding;
mod calls;
mod leaders;

use anyhow::{Context, Result, ensure};
use moorage_e2e::objects::{self, With};
use moorage_e2e::{Sandbox, Service, eventually};
use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::placement_service_client::PlacementServiceClient;
use moorage_proto::volumecache::v1::pod_source::Source;
use serde_json::{Value, json};
use tonic::transport::Channel;
use tonic::{Code, Status};
use tonic_types::StatusExt;

const SERVICE: &str = "moorage.volumecache.v1.PlacementService";
const HOST: &str = "kubernetes.io/hostname";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

/// One scheduler, with a connection of its own. Pods are named within the namespace `default`.
#[derive(Clone)]
struct Scheduler(PlacementServiceClient<Channel>);

impl Scheduler {
    fn new(service: &Service) -> Self {
        Self(PlacementServiceClient::new(service.channel()))
    }

    fn client(&self) -> PlacementServiceClient<Channel> {
        self.0.clone()
    }

    async fn filter(&self, pod: &str) -> Result<api::PodFit> {
        let request = api::FilterRequest { pods: vec![named(pod)], ..Default::default() };
        let mut fit = self.client().filter(request).await?.into_inner().fits.remove(0);
        fit.feasible_nodes.sort();
        Ok(fit)
    }

    /// Waits until `pod` fits exactly `nodes`.
    async fn sees(&self, pod: &str, nodes: &[&str]) -> Result<api::PodFit> {
        eventually(&format!("{pod} fits {nodes:?}"), || async {
            let fit = self.filter(pod).await?;
            ensure!(fit.feasible_nodes == nodes, "{fit:#?}");
            Ok(fit)
        })
        .await
    }

    async fn reserve(&self, pod: &str, node: &str) -> Result<api::Reservation, Status> {
        let request =
            api::ReserveRequest { placements: vec![placement(pod, node)], ..Default::default() };
        Ok(self.client().reserve(request).await?.into_inner().reservations.remove(0))
    }

    async fn bind(&self, pod: &str, node: &str) -> Result<api::Reservation, Status> {
        self.bind_with(bind_request(pod, node)).await
    }

    async fn bind_with(&self, request: api::BindRequest) -> Result<api::Reservation, Status> {
        Ok(self.client().bind(request).await?.into_inner().reservation.unwrap_or_default())
    }

    /// The reservations of `pod`, or with an empty name all of them.
    async fn reservations(&self, pod: &str) -> Result<Vec<api::Reservation>> {
        let pod = if pod.is_empty() { String::new() } else { format!("default/{pod}") };
        let request = api::ListReservationsRequest { pod, ..Default::default() };
        Ok(self.client().list_reservations(request).await?.into_inner().reservations)
    }

    async fn sees_no_reservation(&self, pod: &str) -> Result<()> {
        eventually("the reservation has ended", || async {
            let left = self.reservations(pod).await?;
            ensure!(left.is_empty(), "{left:#?}");
            Ok(())
        })
        .await
    }
}

fn named(pod: &str) -> api::PodSource {
    api::PodSource { source: Some(Source::Name(format!("default/{pod}"))) }
}

fn placement(pod: &str, node: &str) -> api::Placement {
    api::Placement { pod: Some(named(pod)), node: node.into() }
}

fn bind_request(pod: &str, node: &str) -> api::BindRequest {
    api::BindRequest { pod: Some(named(pod)), node: node.into(), ..Default::default() }
}

/// A failure's code and reason.
fn reason(status: &Status) -> (Code, String) {
    (status.code(), status.get_details_error_info().map(|info| info.reason).unwrap_or_default())
}

/// A free local volume of `class` on `node`.
fn local_pv(name: &str, class: &str, node: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]});
    objects::pv(name, "", "").with(json!({"spec": {
        "csi": null,
        "local": {"path": format!("/mnt/{name}")},
        "storageClassName": class,
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }}))
}

/// A pending pod and its claim, both called `name`.
fn workload(name: &str, class: &str) -> [Value; 2] {
    [objects::claim(name, class), objects::pending_pod(name, &[name])]
}

async fn selected_node(sandbox: &Sandbox, claim: &str) -> Result<Option<String>> {
    let claim = sandbox.get("PersistentVolumeClaim", claim).await?;
    Ok(claim["metadata"]["annotations"][SELECTED_NODE].as_str().map(Into::into))
}

async fn await_selected_node(sandbox: &Sandbox, claim: &str) -> Result<String> {
    eventually("the claim has a selected node", || async {
        selected_node(sandbox, claim).await?.context("it has none")
    })
    .await
}

/// Does a provisioner's part, and leaves the binding to Kubernetes.
async fn provision(sandbox: &Sandbox, claim: &str, driver: &str) -> Result<()> {
    let stored = sandbox.get("PersistentVolumeClaim", claim).await?;
    let spec = json!({
        "claimRef": {"uid": stored["metadata"]["uid"]},
        "storageClassName": stored["spec"]["storageClassName"],
        "capacity": stored["spec"]["resources"]["requests"],
    });
    let volume = objects::bound_pv(&format!("made-{claim}"), driver, claim, claim);
    sandbox.create(&volume.with(json!({"spec": spec, "status": null}))).await.map(drop)
}
