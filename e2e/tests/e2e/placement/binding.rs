//! Schedulers that race, and binds that the real PersistentVolume controller finishes.
//!
//! The scenarios share a cluster. Each has a class and a driver of its own, so none sees another.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use moorage_proto::time::duration;

use super::*;

const NODES: [&str; 3] = ["a", "b", "c"];
const ONE_SLOT: &str = "one-slot.example.com";
const METERED: &str = "metered.example.com";
const SLOW: &str = "slow.example.com";

struct Rig {
    sandbox: Sandbox,
    moorage: Service,
    scheduler: Scheduler,
}

#[tokio::test]
async fn racing_schedulers_never_share_a_volume_a_slot_or_capacity_and_binds_end_cleanly()
-> Result<()> {
    let sandbox = Sandbox::builder()
        .controller_manager()
        .node_grace(Duration::from_secs(3600))
        .start()
        .await?;
    sandbox.install_crds().await?;
    for node in NODES {
        let drivers = json!([
            {"name": ONE_SLOT, "nodeID": node, "allocatable": {"count": 1}},
            {"name": METERED, "nodeID": node},
            {"name": SLOW, "nodeID": node},
        ]);
        let csi_node =
            objects::csi_node(node, SLOW, None).with(json!({"spec": {"drivers": drivers}}));
        sandbox.create_all([objects::node(node), csi_node]).await?;
    }
    sandbox.create(&objects::storage_class("slow", SLOW)).await?;
    let moorage = sandbox.serve("all", &[]).await?;
    moorage.serving(SERVICE).await?;
    let rig = Rig { scheduler: Scheduler::new(&moorage), sandbox, moorage };

    tokio::try_join!(
        async { rig.race_for_volumes().await.context("racing for volumes") },
        async { rig.race_for_slots().await.context("racing for slots") },
        async { rig.race_for_capacity().await.context("racing for capacity") },
        async { rig.provisioner_gives_up().await.context("the provisioner gives up") },
        async { rig.one_claim_never_binds().await.context("one claim never binds") },
        async { rig.retry_joins().await.context("a retry joins") },
        async { rig.outsider_takes_the_volume().await.context("an outsider takes the volume") },
    )?;
    Ok(())
}

impl Rig {
    /// Makes `count` pods with a claim each, and waits until each fits `nodes`.
    async fn pods(
        &self,
        class: &str,
        count: usize,
        size: &str,
        nodes: &[&str],
    ) -> Result<Vec<String>> {
        let names: Vec<_> = (0..count).map(|index| format!("{class}-{index}")).collect();
        for name in &names {
            let [claim, pod] = workload(name, class);
            let claim = claim.with(json!({"spec": {"resources": {"requests": {"storage": size}}}}));
            self.sandbox.create_all([claim, pod]).await?;
        }
        try_join_all(names.iter().map(|name| self.scheduler.sees(name, nodes))).await?;
        Ok(names)
    }

    /// Gives each pod a scheduler that tries every node in the same order, and returns who won what.
    async fn race(
        &self,
        pods: &[String],
        refusal: &str,
    ) -> Result<Vec<(String, api::Reservation)>> {
        let outcomes = try_join_all(pods.iter().map(|pod| async move {
            let scheduler = Scheduler::new(&self.moorage);
            for node in NODES {
                match scheduler.reserve(pod, node).await {
                    Ok(reservation) => return Ok(Some((pod.clone(), reservation))),
                    Err(status) => {
                        let info = status.get_details_error_info().context("no details")?;
                        ensure!(status.code() == Code::FailedPrecondition, "{status}");
                        ensure!(info.metadata["refusal"] == refusal, "{status}");
                    }
                }
            }
            Ok(None)
        }));
        Ok(outcomes.await?.into_iter().flatten().collect())
    }

    /// Binds with the token, as a provisioner makes the volume, and assigns the pod.
    async fn finish(&self, pod: &str, reservation: &api::Reservation, driver: &str) -> Result<()> {
        let node = &reservation.node;
        let request =
            api::BindRequest { token: reservation.token.clone(), ..bind_request(pod, node) };
        let (bound, provisioned) = tokio::join!(self.scheduler.bind_with(request), async {
            ensure!(await_selected_node(&self.sandbox, pod).await? == *node);
            provision(&self.sandbox, pod, driver).await
        });
        provisioned?;
        assert_eq!(bound?.claims[0].persistent_volume, format!("made-{pod}"));
        self.sandbox.bind(pod, node).await?;
        self.scheduler.sees_no_reservation(pod).await
    }

    async fn race_for_volumes(&self) -> Result<()> {
        self.sandbox.create(&objects::storage_class("local", NO_PROVISIONER)).await?;
        let volumes = [("disk-1", "a"), ("disk-2", "a"), ("disk-3", "b"), ("disk-4", "c")];
        self.sandbox.create_all(volumes.map(|(name, node)| local_pv(name, "local", node))).await?;
        let pods = self.pods("local", 10, "1Gi", &NODES).await?;

        let outcomes = join_all(pods.iter().map(|pod| async move {
            let scheduler = Scheduler::new(&self.moorage);
            for node in NODES {
                match scheduler.bind(pod, node).await {
                    Err(status) if reason(&status).1 == "DOES_NOT_FIT" => {}
                    outcome => return Some(outcome),
                }
            }
            None
        }));
        let mut given = BTreeSet::new();
        for reservation in outcomes.await.into_iter().flatten() {
            let api::Reservation { pod, node, claims, all_bound, .. } = reservation?;
            let (pod, volume) = (pod.context("no pod")?.name, &*claims[0].persistent_volume);
            ensure!(
                all_bound && volumes.contains(&(volume, &node)) && given.insert(volume.to_owned())
            );
            let claim = self.sandbox.get("PersistentVolumeClaim", &pod).await?;
            let stored = self.sandbox.get("PersistentVolume", volume).await?;
            assert_eq!(claim["spec"]["volumeName"], volume);
            assert_eq!(stored["spec"]["claimRef"]["uid"], claim["metadata"]["uid"]);
        }
        assert_eq!(given.len(), volumes.len());
        Ok(())
    }

    async fn race_for_slots(&self) -> Result<()> {
        self.sandbox.create(&objects::storage_class("slot", ONE_SLOT)).await?;
        let pods = self.pods("slot", 5, "1Gi", &NODES).await?;
        let winners = self.race(&pods, "ATTACH_LIMIT").await?;
        let mut nodes: Vec<_> = winners.iter().map(|(_, reservation)| &reservation.node).collect();
        nodes.sort();
        assert_eq!(nodes, NODES);
        try_join_all(winners.iter().map(|(pod, held)| self.finish(pod, held, ONE_SLOT))).await?;

        let losers: Vec<_> =
            pods.into_iter().filter(|pod| winners.iter().all(|(won, _)| won != pod)).collect();
        ensure!(
            self.race(&losers, "ATTACH_LIMIT").await?.is_empty(),
            "running pods hold the slots"
        );
        Ok(())
    }

    async fn race_for_capacity(&self) -> Result<()> {
        let driver = objects::csi_driver(METERED).with(json!({"spec": {"storageCapacity": true}}));
        let fields = json!({"storageClassName": "pool", "nodeTopology": {}, "capacity": "100Gi"});
        let pool = objects::object("storage.k8s.io/v1", "CSIStorageCapacity", "pool", fields);
        self.sandbox.create_all([driver, objects::storage_class("pool", METERED), pool]).await?;
        let pods = self.pods("pool", 6, "40Gi", &NODES).await?;

        // Three claims that each fit alone do not fit together, and none of them is provisioned.
        self.sandbox
            .create(&objects::pending_pod("greedy", &["pool-0", "pool-1", "pool-2"]))
            .await?;
        let refused = self.scheduler.sees("greedy", &[]).await?;
        assert_eq!(refused.refusals[0].reason(), api::RefusalReason::NotEnoughCapacity);
        assert_eq!(
            reason(&self.scheduler.bind("greedy", "a").await.err().context("it succeeded")?).1,
            "DOES_NOT_FIT"
        );
        for claim in &pods[..3] {
            assert_eq!(selected_node(&self.sandbox, claim).await?, None);
        }

        let winners = self.race(&pods, "NOT_ENOUGH_CAPACITY").await?;
        assert_eq!(winners.len(), 2);
        try_join_all(winners.iter().map(|(pod, held)| self.finish(pod, held, METERED))).await?;
        let loser = pods
            .iter()
            .find(|pod| winners.iter().all(|(won, _)| won != *pod))
            .context("no loser")?;
        ensure!(
            self.scheduler.filter(loser).await?.feasible_nodes.is_empty(),
            "the report is out of date"
        );
        self.sandbox.patch("CSIStorageCapacity", "pool", json!({"capacity": "45Gi"})).await?;
        self.scheduler.sees(loser, &NODES).await.map(drop)
    }

    async fn provisioner_gives_up(&self) -> Result<()> {
        self.sandbox.create_all(workload("moved", "slow")).await?;
        self.scheduler.sees("moved", &NODES).await?;
        self.scheduler.reserve("moved", "a").await?;
        let (outcome, removed) = tokio::join!(self.scheduler.bind("moved", "a"), async {
            await_selected_node(&self.sandbox, "moved").await?;
            let patch = json!({"metadata": {"annotations": {SELECTED_NODE: null}}});
            self.sandbox.patch("PersistentVolumeClaim", "moved", patch).await
        });
        removed?;
        let failure = outcome.err().context("it succeeded")?;
        assert_eq!(reason(&failure), (Code::Aborted, "BIND_FAILED".into()));
        ensure!(failure.message().contains("removed selected-node"), "{failure}");
        ensure!(self.scheduler.reservations("moved").await?.is_empty());

        self.scheduler.sees("moved", &NODES).await?;
        self.finish("moved", &self.scheduler.reserve("moved", "b").await?, SLOW).await
    }

    async fn one_claim_never_binds(&self) -> Result<()> {
        let class = objects::storage_class("half", NO_PROVISIONER);
        let pod = objects::pending_pod("stuck", &["half", "never"]);
        let claims = [objects::claim("half", "half"), objects::claim("never", "slow")];
        self.sandbox
            .create_all([class, local_pv("half", "half", "a"), pod].into_iter().chain(claims))
            .await?;
        self.sandbox.create_all(workload("brisk", "slow")).await?;
        self.scheduler.sees("stuck", &["a"]).await?;
        self.scheduler.sees("brisk", &NODES).await?;

        let (outcome, others) = tokio::join!(self.scheduler.bind("stuck", "a"), async {
            await_selected_node(&self.sandbox, "never").await?;
            self.finish("brisk", &self.scheduler.reserve("brisk", "a").await?, SLOW).await?;
            eventually("the other claim is bound", || async {
                let request =
                    api::GetPodClaimsRequest { pod: Some(named("stuck")), ..Default::default() };
                let claims =
                    self.scheduler.client().get_pod_claims(request).await?.into_inner().claims;
                ensure!(claims[0].state() == api::PodClaimState::Bound, "{claims:?}");
                Ok(())
            })
            .await?;
            let request =
                api::ReleaseRequest { pods: vec!["default/stuck".into()], ..Default::default() };
            anyhow::Ok(self.scheduler.client().release(request).await?.into_inner().released)
        });
        assert_eq!(others?, 1);
        assert_eq!(outcome.err().context("it succeeded")?.code(), Code::Aborted);

        let timeout = Some(duration(Duration::from_millis(300)));
        let late =
            self.scheduler.bind_with(api::BindRequest { timeout, ..bind_request("stuck", "a") });
        let late = late.await.err().context("it succeeded")?;
        assert_eq!(reason(&late), (Code::DeadlineExceeded, "BIND_TIMED_OUT".into()));
        let report = late.get_details_precondition_failure().context("no report")?.violations;
        let report: Vec<_> = report.iter().map(|claim| (&*claim.subject, &*claim.r#type)).collect();
        assert_eq!(report, [("default/never", "PENDING"), ("default/half", "BOUND")]);
        ensure!(self.scheduler.reservations("stuck").await?.is_empty());
        Ok(())
    }

    async fn retry_joins(&self) -> Result<()> {
        self.sandbox.create_all(workload("retried", "slow")).await?;
        self.scheduler.sees("retried", &NODES).await?;
        tokio::select! {
            outcome = self.scheduler.bind("retried", "c") => anyhow::bail!("it ended early: {outcome:?}"),
            selected = await_selected_node(&self.sandbox, "retried") => selected?,
        };
        let under_way = self.scheduler.reservations("retried").await?.remove(0);
        assert_eq!(
            (under_way.state(), under_way.expire_time),
            (api::ReservationState::Binding, None)
        );
        let elsewhere = self.scheduler.bind("retried", "a").await.err().context("it succeeded")?;
        assert_eq!(reason(&elsewhere), (Code::AlreadyExists, "PLACED_ELSEWHERE".into()));

        let retry = || self.scheduler.bind("retried", "c");
        let (first, second, made) =
            tokio::join!(retry(), retry(), provision(&self.sandbox, "retried", SLOW));
        made?;
        assert_eq!([first?.token, second?.token], [&*under_way.token; 2]);
        self.sandbox.delete("Pod", "retried").await?;
        self.scheduler.sees_no_reservation("retried").await
    }

    async fn outsider_takes_the_volume(&self) -> Result<()> {
        let class = objects::storage_class("contested", NO_PROVISIONER);
        self.sandbox.create_all([class, local_pv("contested", "contested", "a")]).await?;
        let pods = self.pods("contested", 1, "1Gi", &["a"]).await?;
        self.scheduler.reserve(&pods[0], "a").await?;
        let patch = json!({"spec": {"claimRef": {"namespace": "default", "name": "outsider"}}});
        self.sandbox.patch("PersistentVolume", "contested", patch).await?;

        let failure = self.scheduler.bind(&pods[0], "a").await.err().context("it succeeded")?;
        ensure!(failure.message().contains("taken by claim default/outsider"), "{failure}");
        let volume = self.sandbox.get("PersistentVolume", "contested").await?;
        assert_eq!(volume["spec"]["claimRef"]["name"], "outsider");
        Ok(())
    }
}
