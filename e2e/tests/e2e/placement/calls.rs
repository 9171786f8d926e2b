//! The calls as their users make them: from grpcurl, from `moorage fit`, and with bad input.

use std::time::Duration;

use moorage_proto::time::duration;

use super::*;
use crate::volume_cache::{DRIVER, attached};

struct Rig {
    sandbox: Sandbox,
    moorage: Service,
    scheduler: Scheduler,
}

/// Node `full` has no slot left, `bare` has no driver yet, and `free` takes anything.
#[tokio::test]
async fn each_call_answers_its_users_and_bad_input_holds_nothing() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    sandbox.create_all(["bare", "free", "full"].map(objects::node)).await?;
    let limits = [("free", 2), ("full", 1)]
        .map(|(node, limit)| objects::csi_node(node, DRIVER, Some(limit)));
    sandbox.create_all(limits).await?;
    sandbox.create_all(attached("old", "full")).await?;
    sandbox
        .create_all([objects::storage_class("made", DRIVER), objects::pending_pod("plain", &[])])
        .await?;
    sandbox
        .create_all(["db", "web", "third"].into_iter().flat_map(|name| workload(name, "made")))
        .await?;
    let moorage = sandbox.serve("all", &[]).await?;
    moorage.serving(SERVICE).await?;
    let rig = Rig { scheduler: Scheduler::new(&moorage), sandbox, moorage };

    rig.through_grpcurl().await.context("from grpcurl")?;
    rig.through_the_command_line().await.context("from the command line")?;
    rig.with_bad_input().await.context("with bad input")?;
    rig.for_a_gang().await.context("for a gang")?;
    rig.through_a_reservations_life().await.context("through a reservation's life")?;
    rig.without_permission_to_patch().await.context("without permission to patch")
}

impl Rig {
    async fn call(&self, method: &str, request: Value) -> Result<Value> {
        let (request, method) = (request.to_string(), format!("{SERVICE}/{method}"));
        let reply = self
            .sandbox
            .grpcurl(&["-d", &request, &self.moorage.address(), &method])
            .stdout()
            .await?;
        Ok(serde_json::from_str(&reply)?)
    }

    async fn through_grpcurl(&self) -> Result<()> {
        let disk = json!({"name": "disk", "iscsi": {"targetPortal": "p", "iqn": "q", "lun": 2}});
        let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": "db"}});
        let pod = json!({"metadata": {"name": "unborn"}, "spec": {"volumes": [disk, claim]}});
        let pods = json!([{"name": "default/db"}, {"object": pod}, {"json": pod.to_string()}, {"name": "default/plain"}]);
        let reply = self.call("Filter", json!({"pods": pods})).await?;
        let fits = objects::items(&reply["fits"]);
        assert_eq!(fits[0]["feasibleNodes"], json!(["free"]));
        assert_eq!(fits[0]["refusals"][1]["reason"], "REFUSAL_REASON_ATTACH_LIMIT");
        ensure!(fits[1] == fits[2] && fits[1]["refusals"] == fits[0]["refusals"], "{reply}");
        assert_eq!(fits[3]["feasibleNodes"], json!(["bare", "free", "full"]));

        let what_if = json!({
            "pods": [pods[0]],
            "nodes": ["full", "bare", "nowhere"],
            "allowUnknownNodes": true,
            "omitRefusedNodes": true,
            "rules": "PLACEMENT_RULES_UPSTREAM",
            "victims": [{"pods": ["default/plain", "default/old"]}],
        });
        let fit = self.call("Filter", what_if).await?["fits"][0].take();
        assert_eq!(fit["feasibleNodes"], json!(["bare", "full"]));
        assert_eq!(fit["evictions"], json!([{"node": "full", "victimCount": 2}]));
        let unknown = json!({"reason": "REFUSAL_REASON_NODE_UNKNOWN", "message": "there is no such node", "nodeCount": 1});
        assert_eq!(fit["refusals"], json!([unknown]));

        let scores = self.call("Score", json!({"pods": [{"name": "default/old"}]})).await?;
        assert_eq!(scores["scores"][0]["ranks"][0], json!({"score": 60, "nodes": ["full"]}));
        let claim = self.call("GetPodClaims", json!({"pod": pods[0]})).await?["claims"][0].take();
        assert_eq!(claim["state"], "POD_CLAIM_STATE_WAITING_FOR_NODE");
        assert_eq!(claim["requestedBytes"], "1073741824");

        let stored = http::Request::get("/api/v1/namespaces/default/pods/db")
            .header("accept", "application/vnd.kubernetes.protobuf")
            .body(kube::client::Body::empty())?;
        let stored = self.sandbox.client().send(stored).await?.into_body().collect_bytes().await?;
        let Envelope { raw } = prost::Message::decode(&stored[b"k8s\0".len()..])?;
        let pods = vec![api::PodSource { source: Some(Source::Protobuf(raw.into())) }];
        let reply = self
            .scheduler
            .client()
            .filter(api::FilterRequest { pods, ..Default::default() })
            .await?;
        assert_eq!(reply.into_inner().fits, [self.scheduler.filter("db").await?]);
        Ok(())
    }

    async fn through_the_command_line(&self) -> Result<()> {
        let address = self.moorage.address();
        let fit = |args: &[&str]| self.sandbox.moorage(&["fit", "--server", &address]).args(args);
        let expected = format!(
            "The volumes of pod default/db fit 1 of 3 nodes.\n\n\
             Fits on 1 node:\n  free\n\n\
             Refused by 1 node, as driver {DRIVER} is not registered on the node yet:\n  bare\n\n\
             Refused by 1 node, as the node has too few free attach slots for driver {DRIVER} \
             (evicting pods may help):\n  full\n"
        );
        assert_eq!(fit(&["db"]).stdout().await?, expected);
        let upstream =
            fit(&["default/db", "-n", "other", "--placement-rules", "upstream", "-o", "json"]);
        let reply: Value = serde_json::from_str(&upstream.stdout().await?)?;
        assert_eq!(reply["fits"][0]["feasibleNodes"], json!(["bare", "free"]));
        let missing = fit(&["db", "-n", "other"]).run().await?;
        ensure!(
            missing.status.code() == Some(2) && missing.stderr.contains("no pod other/db"),
            "{missing:?}"
        );
        Ok(())
    }

    /// Each bad placement comes second, behind one that would fit.
    async fn with_bad_input(&self) -> Result<()> {
        let text = |pod: &str| Some(Source::Json(pod.into()));
        let volumes = |volumes| {
            text(&json!({"metadata": {"name": "p"}, "spec": {"volumes": volumes}}).to_string())
        };
        let (invalid, web) = (Code::InvalidArgument, named("web").source);
        let cases = [
            (None, "free", invalid, "placements[1].pod is not set"),
            (text("{"), "free", invalid, "placements[1].pod is not a pod: EOF"),
            (text("[]"), "free", invalid, "not a JSON object"),
            (text("{}"), "free", invalid, "no metadata"),
            (text(r#"{"metadata": {"name": "p"}}"#), "free", invalid, "no spec"),
            (text(r#"{"metadata": {}, "spec": {}}"#), "free", invalid, "metadata.name"),
            (
                text(r#"{"kind": "Deployment", "metadata": {"name": "p"}, "spec": {}}"#),
                "free",
                invalid,
                "Deployment",
            ),
            (volumes(json!("data")), "free", invalid, "expected a sequence"),
            (volumes(json!([{"persistentVolumeClaim": "db"}])), "free", invalid, "invalid type"),
            (volumes(json!([{"persistentVolumeClaim": {}}])), "free", invalid, "no claimName"),
            (
                volumes(json!(vec![json!({}); 1001])),
                "free",
                Code::ResourceExhausted,
                "1001 volumes",
            ),
            (Some(Source::Protobuf(vec![0xff; 9].into())), "free", invalid, "is not a pod"),
            (
                text(
                    r#"{"metadata": {"name": "p"}, "spec": {"volumes": [{"persistent_volume_claim": {}}]}}"#,
                ),
                "free",
                invalid,
                "camelCase",
            ),
            (Some(Source::Name("web".into())), "free", invalid, "must be namespace/name"),
            (named("web/status").source, "free", invalid, "must be namespace/name"),
            (named("nobody").source, "free", Code::NotFound, "no pod default/nobody"),
            (named("db").source, "free", invalid, "pod default/db twice"),
            (named("old").source, "free", Code::AlreadyExists, "assigned to node full"),
            (web.clone(), "", invalid, "node is empty"),
            (web.clone(), "nowhere", Code::NotFound, "no node \"nowhere\""),
            (web, "full", Code::FailedPrecondition, "too few free attach slots"),
            (text(&" ".repeat(5 << 20)), "free", Code::ResourceExhausted, "4 MiB"),
        ];
        let mut client = self.scheduler.client();
        for (source, node, code, words) in cases {
            let bad = api::Placement { pod: Some(api::PodSource { source }), node: node.into() };
            let request = api::ReserveRequest {
                placements: vec![placement("db", "free"), bad],
                ..Default::default()
            };
            let status = client.reserve(request).await.err().context("it succeeded")?;
            ensure!(status.code() == code && status.message().contains(words), "{words}: {status}");
        }

        let filter = |pods, nodes: &[&str]| api::FilterRequest {
            pods: vec![named("db"); pods],
            nodes: nodes.iter().map(ToString::to_string).collect(),
            ..Default::default()
        };
        let cases = [
            (filter(0, &[]), invalid),
            (filter(1001, &[]), Code::ResourceExhausted),
            (filter(1000, &["free"; 1001]), Code::ResourceExhausted),
            (filter(1, &["free", "nowhere"]), Code::NotFound),
            (api::FilterRequest { rules: 99, ..filter(1, &[]) }, invalid),
            (
                api::FilterRequest { victims: vec![Default::default(); 2], ..filter(1, &[]) },
                invalid,
            ),
        ];
        for (request, code) in cases {
            assert_eq!(client.filter(request).await.err().context("it succeeded")?.code(), code);
        }
        let request = api::BindRequest {
            timeout: Some(duration(Duration::ZERO)),
            ..bind_request("db", "free")
        };
        assert_eq!(
            self.scheduler.bind_with(request).await.err().context("it succeeded")?.code(),
            invalid
        );
        ensure!(self.scheduler.reservations("").await?.is_empty());
        Ok(())
    }

    async fn for_a_gang(&self) -> Result<()> {
        let gang = async |pods: Value| self.call("ReserveGang", json!({"pods": pods})).await;
        let [web, db, third] =
            ["web", "db", "third"].map(|it| json!({"name": format!("default/{it}")}));
        let short = gang(json!([web, db, third])).await?;
        ensure!(short["fitCount"] == 2 && short["reservations"].is_null(), "{short}");
        assert_eq!(short["unplaced"][0]["reason"], "PLAN_REASON_ATTACH_LIMIT");

        let selector = json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": "full"}}});
        let choosy = json!({"object": objects::pending_pod("choosy", &[]).with(selector)});
        let held = gang(json!([web, db, choosy])).await?;
        let nodes =
            objects::items(&held["reservations"]).iter().map(|it| objects::text(&it["node"]));
        ensure!(nodes.eq(["free", "free", "full"]), "{held}");
        let pods = ["default/web", "default/db", "default/choosy"];
        assert_eq!(self.call("Release", json!({"pods": pods})).await?["released"], 3);
        Ok(())
    }

    async fn through_a_reservations_life(&self) -> Result<()> {
        let mut client = self.scheduler.client();
        let gang = api::ReserveRequest {
            placements: vec![placement("web", "free"), placement("db", "free")],
            ..Default::default()
        };
        let dry = client
            .reserve(api::ReserveRequest { dry_run: true, ..gang.clone() })
            .await?
            .into_inner();
        assert_eq!(dry.reservations[0].claims[0].method(), api::BindingMethod::Provision);
        ensure!(
            dry.reservations[0].token.is_empty()
                && self.scheduler.reservations("").await?.is_empty()
        );

        let held = client.reserve(gang).await?.into_inner().reservations;
        let (web, db) = (held[0].token.clone(), held[1].token.clone());
        assert_eq!(self.scheduler.reserve("db", "free").await?.token, db);
        ensure!(self.scheduler.filter("third").await?.feasible_nodes.is_empty());
        let mut request = api::ListReservationsRequest { page_size: 1, ..Default::default() };
        for token in [&db, &web] {
            let page = client.list_reservations(request.clone()).await?.into_inner();
            ensure!(page.reservations.iter().map(|it| &it.token).eq([token]), "{page:?}");
            request.page_token = page.next_page_token;
        }
        ensure!(request.page_token.is_empty());
        let mixed_up = api::BindRequest { token: web.clone(), ..bind_request("db", "free") };
        let status = self.scheduler.bind_with(mixed_up).await.err().context("it succeeded")?;
        assert_eq!(status.message(), "token is that of pod default/web on node free");

        let ttl = Some(duration(Duration::from_millis(1)));
        client.renew(api::RenewRequest { tokens: vec![web.clone()], ttl }).await?;
        self.scheduler.sees("third", &["free"]).await?;
        let both = vec![db, web];
        let lapsed = client
            .renew(api::RenewRequest { tokens: both.clone(), ttl })
            .await
            .err()
            .context("it succeeded")?;
        assert_eq!(reason(&lapsed), (Code::NotFound, "RESERVATION_NOT_FOUND".into()));
        let release = api::ReleaseRequest { tokens: both, ..Default::default() };
        assert_eq!(client.release(release.clone()).await?.into_inner().released, 1);
        assert_eq!(client.release(release).await?.into_inner().released, 0);
        Ok(())
    }

    /// It also runs by the upstream rules, under which node `bare` is open.
    async fn without_permission_to_patch(&self) -> Result<()> {
        self.moorage.terminate().await?;
        let rules = json!([
            {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
            {"apiGroups": ["*"], "resources": ["leases"], "verbs": ["*"]},
        ]);
        self.sandbox.grant("reader", rules).await?;
        let kubeconfig = self.sandbox.kubeconfig_for_user("reader")?;
        let cache = self
            .sandbox
            .serve("volume-cache", &["--kubeconfig", &kubeconfig, "--placement-rules", "upstream"])
            .await?;
        cache.serving(SERVICE).await?;
        let scheduler = Scheduler::new(&cache);
        let failure = scheduler.bind("db", "bare").await.err().context("it succeeded")?;
        ensure!(
            failure.code() == Code::Aborted && failure.message().contains("cannot patch"),
            "{failure}"
        );
        assert_eq!(scheduler.filter("db").await?.feasible_nodes, ["bare", "free"]);
        Ok(())
    }
}

/// What Kubernetes wraps an object's protobuf message in.
#[derive(prost::Message)]
struct Envelope {
    #[prost(bytes = "vec", tag = "2")]
    raw: Vec<u8>,
}
