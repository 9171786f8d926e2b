//! What a scheduler needs beside a verdict: wake-ups, answers that are never behind its own view,
//! and questions about claims and nodes that do not exist yet.

use std::collections::HashMap;
use std::time::Duration;

use moorage_e2e::objects::{items, text};
use moorage_proto::gateway::v1::ListRequest;
use moorage_proto::gateway::v1::resource_service_client::ResourceServiceClient;
use moorage_proto::time::duration;
use tonic::{Request, Streaming};

use super::*;

const DRIVER: &str = "disk.example.com";

struct Rig {
    sandbox: Sandbox,
    moorage: Service,
    scheduler: Scheduler,
}

#[tokio::test]
async fn a_scheduler_is_woken_is_never_ahead_and_can_ask_about_what_does_not_exist() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    let default = json!({"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    sandbox
        .create_all([
            objects::node("a"),
            objects::csi_node("a", DRIVER, Some(2)),
            objects::storage_class("made", DRIVER).with(json!({"metadata": default})),
            objects::storage_class("local", NO_PROVISIONER),
        ])
        .await?;
    let moorage = sandbox.serve("all", &[]).await?;
    moorage.serving(SERVICE).await?;
    let rig = Rig { scheduler: Scheduler::new(&moorage), sandbox, moorage };
    rig.wake_ups().await.context("wake-ups")?;
    rig.gang_wake_ups().await.context("a gang's wake-ups")?;
    rig.least_revisions().await.context("the least revisions")?;
    rig.assumptions().await.context("assumptions")?;
    rig.binds().await.context("binds")
}

fn question(pod: &str) -> api::FilterRequest {
    api::FilterRequest { pods: vec![named(pod)], ..Default::default() }
}

/// The next verdict, as a reason or `Fits`, with `, reserved` if it is marked so.
async fn next(verdicts: &mut Streaming<api::WatchFilterResponse>) -> Result<String> {
    let reply = tokio::time::timeout(Duration::from_secs(90), verdicts.message()).await??;
    let answer = reply.and_then(|it| it.filter).context("the stream has ended")?;
    Ok(answer.fits[0].refusals.first().map_or("Fits".into(), |refusal| {
        format!("{:?}{}", refusal.reason(), if refusal.reserved { ", reserved" } else { "" })
    }))
}

impl Rig {
    async fn wake_ups(&self) -> Result<()> {
        let [claim, pod] = workload("waiting", "local");
        self.sandbox.create_all(workload("rival", "local").into_iter().chain([pod])).await?;
        let request = api::WatchFilterRequest { filter: Some(question("waiting")) };
        let verdicts = &mut self.scheduler.client().watch_filter(request).await?.into_inner();
        assert_eq!(next(verdicts).await?, "ClaimMissing");
        self.sandbox.create(&claim).await?;
        assert_eq!(next(verdicts).await?, "NoVolumeAvailable");
        let available = json!({"status": {"phase": "Available"}});
        self.sandbox.create(&local_pv("only", "local", "a").with(available)).await?;
        assert_eq!(next(verdicts).await?, "Fits");

        let tokens = vec![self.scheduler.reserve("rival", "a").await?.token];
        assert_eq!(next(verdicts).await?, "NoVolumeAvailable, reserved");
        let refused =
            self.scheduler.reserve("waiting", "a").await.err().context("it is reserved")?;
        ensure!(refused.to_string().contains("if nothing were reserved"), "{refused}");
        let ttl = Some(duration(Duration::from_millis(1)));
        self.scheduler.client().renew(api::RenewRequest { tokens, ttl }).await?;
        assert_eq!(next(verdicts).await?, "Fits", "the reservation has expired");
        Ok(())
    }

    /// Each of the two pods fits alone throughout, so neither's verdict changes.
    async fn gang_wake_ups(&self) -> Result<()> {
        self.sandbox
            .create_all(["one", "two", "third"].map(|it| workload(it, "made")).concat())
            .await?;
        let tokens = vec![self.scheduler.reserve("third", "a").await?.token];
        let pods = vec![named("one"), named("two")];
        let request = api::WatchGangRequest { pods, ..Default::default() };
        let mut answers = self.scheduler.client().watch_gang(request).await?.into_inner();
        let mut until_fit = async |count| loop {
            let answer = tokio::time::timeout(Duration::from_secs(90), answers.message()).await??;
            let answer = answer.context("the stream has ended")?;
            ensure!(answer.fit_count as usize + answer.unplaced.len() == 2, "{answer:?}");
            ensure!(answer.fit_count != 1 || answer.reserved, "{answer:?}");
            if answer.fit_count == count {
                return anyhow::Ok(());
            }
        };
        until_fit(1).await?;
        let ttl = Some(duration(Duration::from_millis(1)));
        self.scheduler.client().renew(api::RenewRequest { tokens, ttl }).await?;
        until_fit(2).await?;
        ensure!(self.scheduler.reservations("").await?.is_empty());
        Ok(())
    }

    async fn least_revisions(&self) -> Result<()> {
        let filter = async |pod: &str, kind: &str, version: &str| {
            let min_revisions = HashMap::from([(kind.into(), version.into())]);
            let request = api::FilterRequest { min_revisions, ..question(pod) };
            self.scheduler.client().filter(request).await.map(|it| it.into_inner().fits.remove(0))
        };
        for round in 0..20 {
            let name = format!("prompt-{round}");
            let [claim, pod] = workload(&name, "made");
            self.sandbox.create(&pod).await?;
            let version = &self.sandbox.create(&claim).await?["metadata"]["resourceVersion"];
            let fit = filter(&name, "PersistentVolumeClaim", text(version)).await?;
            ensure!(fit.feasible_nodes == ["a"], "{fit:?}");
        }
        // No write to a class has either version: the second is as from before a restore.
        let later = &self.sandbox.create(&objects::namespace("later")).await?["metadata"];
        for version in [text(&later["resourceVersion"]), "99999999"] {
            filter("prompt-0", "StorageClass", version).await?;
        }
        filter("prompt-0", "PriorityClass", "99999999").await?;
        for (kind, version) in [("Pod", "soon"), ("pod", "1"), ("storageclasses", "1")] {
            let refused = filter("prompt-0", kind, version).await.err().context(kind)?;
            assert_eq!(refused.code(), Code::InvalidArgument);
        }
        Ok(())
    }

    async fn call(&self, method: &str, request: Value) -> Result<Value> {
        let (request, method) = (request.to_string(), format!("{SERVICE}/{method}"));
        let call = self.sandbox.grpcurl(&["-d", &request, &self.moorage.address(), &method]);
        Ok(serde_json::from_str(&call.stdout().await?)?)
    }

    async fn assumptions(&self) -> Result<()> {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let template = json!({"object": {"metadata": {"name": "data"}, "spec": spec}});
        let pod = |n| json!({"object": {"metadata": {"name": format!("db-{n}")}, "spec": {}}});
        let pods: Vec<_> = (0..5).map(pod).collect();
        let new =
            json!({"node": {"object": {"metadata": {"name": "new"}}}, "drivers": {DRIVER: 3}});
        let gang = |nodes: Value, dry_run| {
            let assume = json!({"claimTemplates": [template], "nodes": nodes});
            self.call("ReserveGang", json!({"pods": pods, "dryRun": dry_run, "assume": assume}))
        };
        assert_eq!(gang(json!([]), true).await?["fitCount"], 2);
        let grown = gang(json!([new]), true).await?;
        assert_eq!(
            items(&grown["reservations"]).iter().filter(|it| it["node"] == "new").count(),
            3
        );
        assert_eq!(grown["reservations"][4]["claims"][0]["claim"]["name"], "data-db-4");
        ensure!(
            format!("{:#}", gang(json!([]), false).await.err().context("it succeeded")?)
                .contains("needs dry_run")
        );
        ensure!(self.scheduler.reservations("").await?.is_empty());

        // The new node cannot reach the only local volume, and a claim that exists counts as it is.
        let claims =
            ["unmade", "prompt-0"].map(|it| json!({"object": objects::claim(it, "local")}));
        let unmade = json!({"object": objects::pending_pod("unmade", &["unmade"])});
        let assume = json!({"claims": claims, "nodes": [new]});
        let request = json!({"pods": [unmade, {"name": "default/prompt-0"}], "assume": assume});
        let fits = &self.call("Filter", request).await?["fits"];
        assert_eq!(fits[0]["feasibleNodes"], json!(["a"]));
        assert_eq!(fits[1]["feasibleNodes"], json!(["a", "new"]));

        let scratch = json!({"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}});
        let pod =
            objects::pending_pod("scratch", &[]).with(json!({"spec": {"volumes": [scratch]}}));
        self.sandbox.create(&pod).await?;
        let resources = ResourceServiceClient::new(self.moorage.channel());
        let field_selector = "metadata.name=scratch".into();
        let list = ListRequest { kind: "Pod".into(), field_selector, ..Default::default() };
        let stored = resources.clone().list(list).await?.into_inner().resources.remove(0).object;
        let Some(moorage_proto::gateway::v1::resource::Object::Protobuf(bytes)) = stored else {
            anyhow::bail!("it is not in protobuf");
        };
        let pods = vec![named("scratch"), api::PodSource { source: Some(Source::Protobuf(bytes)) }];
        for (assume, feasible) in [(None, 0), (Some(api::Assumptions::default()), 1)] {
            let request = api::FilterRequest { pods: pods.clone(), assume, ..Default::default() };
            let fits = self.scheduler.client().filter(request).await?.into_inner().fits;
            ensure!(fits.iter().all(|fit| fit.feasible_nodes.len() == feasible), "{fits:?}");
        }
        Ok(())
    }

    async fn binds(&self) -> Result<()> {
        let stored = self.sandbox.get("Pod", "prompt-1").await?;
        let pod = Some(api::PodSource { source: Some(Source::Json(stored.to_string())) });
        let request = api::BindRequest { pod, require_pod: true, ..bind_request("", "a") };
        self.sandbox.delete("Pod", "prompt-1").await?;
        for cause in ["there is no pod", "has been replaced"] {
            let refused =
                self.scheduler.bind_with(request.clone()).await.err().context("it succeeded")?;
            ensure!(
                refused.code() == Code::NotFound && refused.message().contains(cause),
                "{refused}"
            );
            if cause == "there is no pod" {
                self.sandbox.create(&objects::pending_pod("prompt-1", &["prompt-1"])).await?;
            }
        }
        assert_eq!(selected_node(&self.sandbox, "prompt-1").await?, None);

        let mut request =
            Request::new(api::BindRequest { require_pod: true, ..bind_request("prompt-2", "a") });
        request.set_timeout(Duration::from_secs(5));
        let late = self.scheduler.client().bind(request).await.err().context("it succeeded")?;
        assert_eq!(reason(&late), (Code::DeadlineExceeded, "BIND_UNDER_WAY".into()));
        let standing = self.scheduler.reservations("prompt-2").await?;
        assert_eq!(standing[0].state(), api::ReservationState::Binding);
        Ok(())
    }
}
