//! Two leaders at once, a change of leader, and the loss of the API server.

use std::time::Duration;

use futures::future::join_all;

use super::*;

const DRIVER: &str = "disk.example.com";

#[tokio::test]
async fn no_volume_is_given_twice_under_split_brain_and_a_new_leader_takes_binds_up() -> Result<()>
{
    let sandbox = Sandbox::builder()
        .controller_manager()
        .node_grace(Duration::from_secs(3600))
        .start()
        .await?;
    sandbox.install_crds().await?;
    sandbox
        .create_all([objects::namespace("split"), objects::storage_class("made", DRIVER)])
        .await?;
    for node in ["a", "b"] {
        sandbox.create_all([objects::node(node), objects::csi_node(node, DRIVER, Some(1))]).await?;
    }
    let first = sandbox.serve("volume-cache", &[]).await?;
    first.serving(SERVICE).await?;
    let standby = sandbox.serve("volume-cache", &[]).await?;
    standby.ready().await?;

    split_brain(&sandbox, &first).await.context("split brain")?;
    handover(&sandbox, &first, &standby).await.context("a handover")?;
    outage(&sandbox, &standby).await.context("an outage")
}

/// With a Lease of its own, a second replica leads at the same time and knows none of the holds.
async fn split_brain(sandbox: &Sandbox, first: &Service) -> Result<()> {
    let rival = sandbox.serve("volume-cache", &["--lease-namespace", "split"]).await?;
    rival.serving(SERVICE).await?;
    let leaders = [Scheduler::new(first), Scheduler::new(&rival)];
    for round in 0..4 {
        let name = format!("round-{round}");
        sandbox
            .create_all([
                objects::storage_class(&name, NO_PROVISIONER),
                local_pv(&name, &name, "a"),
            ])
            .await?;
        let pods = ["left", "right"].map(|side| format!("{name}-{side}"));
        for (leader, pod) in leaders.iter().zip(&pods) {
            sandbox.create_all(workload(pod, &name)).await?;
            leader.sees(pod, &["a"]).await?;
            assert_eq!(leader.reserve(pod, "a").await?.claims[0].persistent_volume, name);
        }
        let outcomes =
            join_all(leaders.iter().zip(&pods).map(|(leader, pod)| leader.bind(pod, "a"))).await;
        let winner = outcomes.iter().position(Result::is_ok).context("nobody won")?;
        let loss = outcomes[1 - winner].as_ref().err().context("both won")?;
        ensure!(
            loss.message().contains(&format!("taken by claim default/{}", pods[winner])),
            "{loss}"
        );
        let volume = sandbox.get("PersistentVolume", &name).await?;
        assert_eq!(volume["spec"]["claimRef"]["name"], pods[winner]);
    }
    rival.kill().await.map(drop)
}

async fn handover(sandbox: &Sandbox, first: &Service, standby: &Service) -> Result<()> {
    let (old, new) = (Scheduler::new(first), Scheduler::new(standby));
    sandbox.create_all([workload("binding", "made"), workload("held", "made")].concat()).await?;
    old.sees("binding", &["a", "b"]).await?;
    old.sees("held", &["a", "b"]).await?;
    assert_eq!(
        reason(&new.reserve("held", "b").await.err().context("it succeeded")?),
        (Code::Unavailable, "NOT_LEADER".into())
    );
    let held = old.reserve("held", "b").await?;

    let (outcome, stopped) = tokio::join!(old.bind("binding", "a"), async {
        await_selected_node(sandbox, "binding").await?;
        first.terminate().await
    });
    ensure!(stopped?.success());
    assert_eq!(outcome.err().context("it succeeded")?.code(), Code::Unavailable);

    standby.serving(SERVICE).await?;
    let taken_over = new.reservations("held").await?.remove(0);
    assert_eq!((&taken_over.token, &taken_over.claims), (&held.token, &held.claims));
    sandbox.create_all(workload("outsider", "made")).await?;
    eventually("both slots are taken, and b's is only reserved", || async {
        let fit = new.filter("outsider").await?;
        let reserved = fit.refusals.iter().filter(|it| it.reserved).flat_map(|it| &it.nodes);
        ensure!(fit.feasible_nodes.is_empty() && reserved.eq(["b"]), "{fit:?}");
        Ok(())
    })
    .await?;
    let lease = sandbox.get("Lease", "moorage-volume-cache").await?;
    ensure!(lease["metadata"]["annotations"].is_null(), "{lease}");
    let fit = new.sees("held", &["b"]).await?;
    assert_eq!(
        fit.refusals[0].reason(),
        api::RefusalReason::AttachLimit,
        "the bind holds a's slot"
    );
    let (outcome, made) =
        tokio::join!(new.bind("binding", "a"), provision(sandbox, "binding", DRIVER));
    made?;
    assert_eq!(outcome?.claims[0].persistent_volume, "made-binding");
    let tokens = new.reservations("").await?.into_iter().map(|it| it.token).collect();
    new.client().release(api::ReleaseRequest { tokens, ..Default::default() }).await?;
    Ok(())
}

/// The Lease is long, so that the leader goes stale well before it would step down.
async fn outage(sandbox: &Sandbox, leader: &Service) -> Result<()> {
    leader.terminate().await?;
    let leader = sandbox.serve("volume-cache", &["--lease-duration", "10m"]).await?;
    leader.serving(SERVICE).await?;
    let scheduler = Scheduler::new(&leader);
    sandbox.api_server().kill().await?;
    eventually("reads are marked stale", || async {
        let request = api::FilterRequest { pods: vec![named("held")], ..Default::default() };
        let reply = scheduler.client().filter(request).await?.into_inner();
        ensure!(
            reply.stale.is_some() && reply.fits[0].feasible_nodes.contains(&"b".into()),
            "{reply:?}"
        );
        Ok(())
    })
    .await?;
    for outcome in [scheduler.reserve("held", "b").await, scheduler.bind("held", "b").await] {
        assert_eq!(
            reason(&outcome.err().context("it succeeded")?),
            (Code::Unavailable, "STALE".into())
        );
    }
    ensure!(scheduler.reservations("").await?.is_empty());
    let unknown = scheduler.reserve("unheard-of", "b").await.err().context("it succeeded")?;
    assert_eq!(unknown.code(), Code::Unavailable, "only the API can say that there is no such pod");
    Ok(())
}
