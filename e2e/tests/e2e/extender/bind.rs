//! Bind, where the test plays the scheduler and the provisioner, and so decides what is slow.

use anyhow::{Result, ensure};
use moorage_e2e::objects::{self, text};
use moorage_e2e::{Sandbox, Service, With, eventually};
use moorage_proto::volumecache::v1::placement_service_client::PlacementServiceClient;
use moorage_proto::volumecache::v1::{ListReservationsRequest, Reservation, ReservationState};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{DRIVER, placing, post};

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

#[tokio::test]
async fn bind_reserves_joins_retries_and_creates_a_binding_only_for_a_live_request() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    let mut cluster = vec![objects::csi_driver(DRIVER), objects::storage_class("slow", DRIVER)];
    for node in ["n1", "n2", "n3"] {
        cluster.extend([objects::node(node), objects::csi_node(node, DRIVER, Some(1))]);
    }
    for pod in ["abandoned", "rival", "drained"] {
        cluster.extend([objects::claim(pod, "slow"), objects::pending_pod(pod, &[pod])]);
    }
    cluster.push(objects::pending_pod("plain", &[]));
    sandbox.create_all(cluster).await?;
    let cache = placing(&sandbox, "volume-cache", &[]).await?;
    let gateway = placing(&sandbox, "gateway", &["--volume-cache", &cache.address()]).await?;
    let fixture = Fixture { sandbox, cache, gateway };

    fixture.a_scheduler_that_hangs_up_gets_no_binding_until_it_retries().await?;
    fixture.a_pod_that_is_not_the_one_meant_is_refused().await?;
    fixture.a_binding_that_is_forbidden_holds_nothing().await?;
    fixture.a_bind_outlives_its_gateway().await
}

struct Fixture {
    sandbox: Sandbox,
    cache: Service,
    gateway: Service,
}

impl Fixture {
    async fn a_scheduler_that_hangs_up_gets_no_binding_until_it_retries(&self) -> Result<()> {
        let args = self.args("abandoned", "n1").await?;
        let mut stream = TcpStream::connect(self.gateway.socket_address()).await?;
        let (body, head) = (args.to_string(), "POST /extender/bind HTTP/1.1\r\nHost: localhost");
        let request = format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(request.as_bytes()).await?;
        self.selected("abandoned", "n1").await?;
        // Once the gateway has closed its side too, it has dropped the request.
        stream.shutdown().await?;
        assert_eq!(stream.read(&mut [0]).await?, 0);

        // The bind goes on, and has the node's only slot.
        let refusal = error_of(&self.gateway, &self.args("rival", "n1").await?).await?;
        ensure!(refusal.contains(DRIVER), "{refusal}");
        let rival = self.sandbox.get("PersistentVolumeClaim", "rival").await?;
        assert_eq!(rival["metadata"]["annotations"][SELECTED_NODE], Value::Null);

        self.provision("abandoned").await?;
        eventually("the bind has finished", || async {
            let reservations = self.reservations("abandoned").await?;
            ensure!(reservations.iter().any(|held| held.state() == ReservationState::Bound));
            Ok(())
        })
        .await?;
        assert_eq!(self.node_of("abandoned").await?, "");

        // However many tries meet, and however late, each gets the true answer.
        let retry = || error_of(&self.gateway, &args);
        assert_eq!(tokio::try_join!(retry(), retry())?, (String::new(), String::new()));
        assert_eq!(self.node_of("abandoned").await?, "n1");
        assert_eq!(retry().await?, "");
        Ok(())
    }

    async fn a_pod_that_is_not_the_one_meant_is_refused(&self) -> Result<()> {
        let args = self.args("rival", "n2").await?;
        for (args, complaint) in [
            (args.clone().with(json!({"PodUID": "an-earlier-pod"})), "has the UID"),
            (args.clone().with(json!({"PodName": "nobody"})), "not found"),
            (args.with(json!({"Node": "nowhere"})), "nowhere"),
            (self.args("abandoned", "n2").await?, "is already on node n1"),
        ] {
            let error = error_of(&self.gateway, &args).await?;
            ensure!(error.contains(complaint), "{args}: {error:?}");
        }
        assert_eq!(self.reservations("rival").await?, []);
        assert_eq!(self.node_of("rival").await?, "");
        Ok(())
    }

    async fn a_binding_that_is_forbidden_holds_nothing(&self) -> Result<()> {
        let reads = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]});
        self.sandbox.grant("gateway", json!([reads])).await?;
        let kubeconfig = self.sandbox.kubeconfig_for_user("gateway")?;
        let flags = ["--volume-cache", &self.cache.address(), "--kubeconfig", &kubeconfig];
        let gateway = placing(&self.sandbox, "gateway", &flags).await?;
        let args = self.args("plain", "n2").await?;
        eventually("only the Binding is forbidden", || async {
            let error = error_of(&gateway, &args).await?;
            ensure!(error.contains("pods/binding"), "{error:?}");
            Ok(())
        })
        .await?;
        assert_eq!(self.reservations("plain").await?, []);

        // These two permissions are all that the extender needs.
        let binds = json!({"apiGroups": [""], "resources": ["pods/binding"], "verbs": ["create"]});
        self.sandbox.grant("gateway", json!([reads, binds])).await?;
        eventually("the Binding is allowed", || async {
            let error = error_of(&gateway, &args).await?;
            ensure!(error.is_empty(), "{error}");
            Ok(())
        })
        .await?;
        assert_eq!(self.node_of("plain").await?, "n2");
        Ok(())
    }

    async fn a_bind_outlives_its_gateway(&self) -> Result<()> {
        let args = self.args("drained", "n3").await?;
        let drain = async {
            self.selected("drained", "n3").await?;
            self.gateway.terminate().await
        };
        let (error, exit) = tokio::try_join!(error_of(&self.gateway, &args), drain)?;
        ensure!(error.contains("shutting down") && exit.success(), "{error:?}, {exit}");
        let before = self.reservations("drained").await?;
        assert_eq!(before[0].state(), ReservationState::Binding);

        let flags = ["--volume-cache", &self.cache.address()];
        let next = placing(&self.sandbox, "gateway", &flags).await?;
        let (error, ()) = tokio::try_join!(error_of(&next, &args), self.provision("drained"))?;
        assert_eq!(error, "");
        assert_eq!(self.node_of("drained").await?, "n3");
        Ok(())
    }

    async fn args(&self, pod: &str, node: &str) -> Result<Value> {
        let uid = &self.sandbox.get("Pod", pod).await?["metadata"]["uid"];
        Ok(json!({"PodName": pod, "PodNamespace": "default", "PodUID": uid, "Node": node}))
    }

    async fn node_of(&self, pod: &str) -> Result<String> {
        Ok(text(&self.sandbox.get("Pod", pod).await?["spec"]["nodeName"]).to_owned())
    }

    async fn selected(&self, claim: &str, node: &str) -> Result<()> {
        eventually(&format!("{claim} is to be provisioned on {node}"), || async {
            let claim = self.sandbox.get("PersistentVolumeClaim", claim).await?;
            ensure!(claim["metadata"]["annotations"][SELECTED_NODE] == node, "it is {claim}");
            Ok(())
        })
        .await
    }

    /// Does the work of the provisioner and of the PersistentVolume controller.
    async fn provision(&self, claim: &str) -> Result<()> {
        self.sandbox.create(&objects::bound_pv(claim, DRIVER, claim, claim)).await?;
        let bound = json!({
            "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"volumeName": claim},
        });
        self.sandbox.patch("PersistentVolumeClaim", claim, bound).await?;
        self.sandbox
            .patch_status("PersistentVolumeClaim", claim, json!({"phase": "Bound"}))
            .await?;
        Ok(())
    }

    async fn reservations(&self, pod: &str) -> Result<Vec<Reservation>> {
        let request =
            ListReservationsRequest { pod: format!("default/{pod}"), ..Default::default() };
        let mut client = PlacementServiceClient::new(self.cache.channel());
        Ok(client.list_reservations(request).await?.into_inner().reservations)
    }
}

/// The `Error` of a bind, which is empty if it succeeded.
async fn error_of(gateway: &Service, args: &Value) -> Result<String> {
    let (status, answer) = post(gateway.socket_address(), "bind", args).await?;
    ensure!(status == 200 && answer["Error"].is_string(), "{status}: {answer}");
    Ok(text(&answer["Error"]).to_owned())
}
