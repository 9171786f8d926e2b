//! The gang scheduler in clients/go, built with the race detector by Go from Debian.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use moorage_e2e::objects::{self, text};
use moorage_e2e::{
    Authority, Call, Fault, Process, ProxyFault, Sandbox, Service, Simulation, With,
};
use serde_json::{Value, json};

const PLACEMENT: &str = "moorage.volumecache.v1.PlacementService";

struct Rig {
    sandbox: Sandbox,
    simulation: Simulation,
    scheduler: Process,
}

#[tokio::test]
async fn gangs_land_whole_through_a_gateways_death_and_a_change_of_leader() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let program = build(folder.path())?;
    let builder = Sandbox::builder().controller_manager().node_grace(Duration::from_secs(3600));
    let sandbox = builder.start().await?;
    sandbox.install_crds().await?;
    let simulation = Simulation::start(&sandbox).await?;
    let node = |name| simulation.add_node_with_limit(name, "east", 4);
    tokio::try_join!(node("n1"), node("n2"), node("n3"))?;

    let leader = sandbox.serve("volume-cache", &[]).await?;
    leader.serving(PLACEMENT).await?;
    let standby = sandbox.serve("volume-cache", &[]).await?;
    let caches = format!("--volume-cache={},{}", leader.address(), standby.address());
    let first = sandbox.serve("gateway", &[&caches]).await?;
    let later = sandbox.free_address()?.to_string();
    let servers = format!("--server={},{later}", first.address());
    let scheduler = sandbox.command(&program).args([&servers, "--trace"]);
    let scheduler = scheduler.env("GORACE", "halt_on_error=1").spawn("gang-scheduler").await?;
    let rig = Rig { sandbox, simulation, scheduler };
    rig.says(&["Synced"]).await?;

    // It starts second, so the informers are on the first.
    let proxy = rig.sandbox.proxy().await?;
    let flags = ["--listen", &later, "--kubeconfig", proxy.kubeconfig()];
    let flags = [&flags[..], &[&caches, "--resource-idle-timeout=1h"]].concat();
    let second = rig.sandbox.serve("gateway", &flags).await?;
    tokio::try_join!(second.ready(), standby.ready())?;

    // The scheduler's only way on is to a replica that still sees a deleted pod, and others unbound.
    rig.sandbox.create_all(gang("early", 3)).await?;
    rig.sandbox.create(&objects::pending_pod("deleted", &[])).await?;
    rig.says(&["event added", "default/deleted"]).await?;
    let least = rig.sandbox.get("Pod", "deleted").await?["metadata"]["resourceVersion"].clone();
    let list = json!({"kind": "Pod", "minRevision": least});
    rig.call(&second, "moorage.gateway.v1.ResourceService/List", &list).await?;
    proxy.cause(ProxyFault::Stall);
    rig.says(&["Waiting", "default/early", "fits nowhere"]).await?;
    rig.sandbox.create_all(claims("early", 3, Simulation::CLASS)).await?;
    rig.lands("early", 3).await.context("a wake-up by a new claim")?;
    rig.sandbox.delete("Pod", "deleted").await?;
    rig.says(&["event deleted", "default/deleted"]).await?;
    first.kill().await?;
    rig.sandbox
        .create_all([gang("late", 3), claims("late", 3, Simulation::CLASS)].concat())
        .await?;
    rig.says(&["may be out of date", "revision", "kind=\"Pod\""]).await?;
    proxy.heal();
    rig.lands("late", 3).await.context("a gateway's death")?;

    change_of_leader(&rig, &second, &leader).await.context("a change of leader")?;
    too_few_slots(&rig).await.context("too few slots")?;

    let pods = rig.sandbox.list("Pod").await?;
    let caught_up = || async {
        let seen = replay(&rig.scheduler.log())?;
        for pod in &pods {
            let version: u64 = text(&pod["metadata"]["resourceVersion"]).parse()?;
            let uid = text(&pod["metadata"]["uid"]);
            ensure!(seen.get(uid) >= Some(&version), "{} is behind", objects::key(pod));
        }
        Ok(())
    };
    rig.scheduler.until("the informers have every pod, and never went back", caught_up).await?;
    ensure!(rig.scheduler.terminate().await?.success(), "{}", rig.scheduler.log_tail());

    secured(rig, &program, &caches).await.context("a secured gateway")
}

/// A new scheduler calls over TLS. Its token is replaced, and the old one then stops working.
async fn secured(Rig { sandbox, simulation, .. }: Rig, program: &Path, caches: &str) -> Result<()> {
    let write = |name: &str, text: &str| {
        let path = sandbox.folder().join(name);
        std::fs::write(&path, text).map(|()| path.display().to_string())
    };
    let authority = Authority::new()?;
    let identity = authority.issue("gateway")?;
    let (certificate, key) =
        (write("gateway.crt", &identity.certificate)?, write("gateway.key", &identity.key)?);
    let flags = [caches, "--tls-cert", &certificate, "--tls-key", &key, "--review-ttl=1s"];
    let gateway = sandbox.serve("gateway", &flags).await?;
    let rules = json!([
        {"apiGroups": [""], "resources": ["pods", "nodes"], "verbs": ["watch"]},
        {"apiGroups": ["moorage.io"], "resources": ["placements", "bindings"], "verbs": ["create"]},
    ]);
    for account in ["old", "new"] {
        sandbox.grant(&format!("system:serviceaccount:default:{account}"), rules.clone()).await?;
    }
    let ca = write("gateway-ca.crt", &authority.pem())?;
    let token = write("token", &sandbox.token("old").await?)?;
    let flags = ["--server", &gateway.address(), "--server-ca", &ca, "--token-file", &token];
    let scheduler =
        sandbox.command(program).args(flags).arg("--trace").env("GORACE", "halt_on_error=1");
    let scheduler = scheduler.spawn("secured-gang-scheduler").await?;
    let rig = Rig { sandbox, simulation, scheduler };
    rig.says(&["Synced"]).await?;

    std::fs::write(token, rig.sandbox.token("new").await?)?;
    rig.sandbox.delete("ServiceAccount", "old").await?;
    rig.says(&["may be out of date", "Unauthenticated", "kind=\"Pod\""]).await?;
    let objects = [gang("last", 2), claims("last", 2, Simulation::CLASS)].concat();
    rig.sandbox.create_all(objects).await?;
    rig.simulation.add_node_with_limit("n5", "east", 2).await?;
    rig.lands("last", 2).await?;

    // A new snapshot would have given the handlers every object again.
    let (log, mut seen) = (rig.scheduler.log(), HashSet::new());
    for line in log.lines().filter(|line| line.starts_with("event ")) {
        let object: Vec<_> = line.split(' ').skip(2).map(str::to_owned).collect();
        ensure!(seen.insert(object), "the stream did not resume: {line}");
    }
    ensure!(seen.len() > 10, "the trace has {} events", seen.len());
    Ok(())
}

/// One gang is half bound, and another waits for a volume that is reserved for an outsider.
async fn change_of_leader(rig: &Rig, gateway: &Service, leader: &Service) -> Result<()> {
    let Rig { sandbox, simulation, scheduler } = rig;
    let only = objects::pv("only", Simulation::DRIVER, "only");
    sandbox
        .create_all([
            objects::storage_class("static", "kubernetes.io/no-provisioner"),
            only.with(json!({"spec": {"storageClassName": "static"}})),
            objects::claim("outsider", "static"),
            objects::pending_pod("outsider", &["outsider"]),
        ])
        .await?;
    let placements = json!([{"pod": {"name": "default/outsider"}, "node": "n1"}]);
    let (reserve, request) =
        (format!("{PLACEMENT}/Reserve"), json!({"placements": placements, "ttl": "3600s"}));
    let held = gateway.until("it is reserved", || rig.call(gateway, &reserve, &request)).await?;
    sandbox.create_all(claims("patient", 1, "static")).await?;
    sandbox.create_all(gang("patient", 1)).await?;
    rig.says(&["Waiting", "default/patient", "fits nowhere"]).await?;

    simulation.driver().inject(Call::CreateVolume, "half-2", Fault::Hang);
    sandbox.create_all([gang("half", 3), claims("half", 3, Simulation::CLASS)].concat()).await?;
    let two_are_bound = || async {
        for name in ["half-0", "half-1"] {
            let claim = sandbox.get("PersistentVolumeClaim", name).await?;
            ensure!(claim["status"]["phase"] == "Bound", "{claim}");
        }
        Ok(())
    };
    scheduler.until("two claims of three are bound", two_are_bound).await?;
    leader.terminate().await?;
    assert_eq!(rig.placed("half").await?, 0);
    simulation.driver().heal(Call::CreateVolume, "half-2");
    rig.lands("half", 3).await?;

    // No object changes when a reservation expires, and the scheduler has no timer for this gang.
    assert_eq!(rig.placed("patient").await?, 0);
    let renew = json!({"tokens": [held["reservations"][0]["token"]], "ttl": "1s"});
    rig.call(gateway, &format!("{PLACEMENT}/Renew"), &renew).await?;
    rig.lands("patient", 1).await
}

/// Ten of the twelve slots are taken. A thirteenth changes no pod's verdict, and there is no timer.
async fn too_few_slots(rig: &Rig) -> Result<()> {
    let objects = [gang("large", 3), claims("large", 3, Simulation::CLASS)].concat();
    rig.sandbox.create_all(objects).await?;
    rig.says(&["Waiting", "default/large", "2 of 3 pods fit"]).await?;
    assert_eq!(rig.placed("large").await?, 0);
    rig.simulation.add_node_with_limit("n4", "east", 1).await?;
    rig.lands("large", 3).await
}

impl Rig {
    /// Waits for a line of the scheduler's that has all of `words`.
    async fn says(&self, words: &[&str]) -> Result<()> {
        let probe = || async {
            let log = self.scheduler.log();
            ensure!(log.lines().any(|line| words.iter().all(|word| line.contains(word))));
            Ok(())
        };
        self.scheduler.until(&format!("it says {words:?}"), probe).await
    }

    async fn call(&self, gateway: &Service, method: &str, request: &Value) -> Result<Value> {
        let grpcurl =
            self.sandbox.grpcurl(&["-d", &request.to_string(), &gateway.address(), method]);
        Ok(serde_json::from_str(&grpcurl.stdout().await?)?)
    }

    async fn members(&self, gang: &str) -> Result<Vec<Value>> {
        let mut pods = self.sandbox.list("Pod").await?;
        pods.retain(|pod| pod["metadata"]["labels"]["moorage.io/gang"] == gang);
        Ok(pods)
    }

    async fn placed(&self, gang: &str) -> Result<usize> {
        let pods = self.members(gang).await?;
        Ok(pods.iter().filter(|pod| pod["spec"]["nodeName"].is_string()).count())
    }

    async fn lands(&self, gang: &str, size: usize) -> Result<()> {
        let probe = || async {
            let pods = self.members(gang).await?;
            let running = pods.iter().filter(|pod| pod["status"]["phase"] == "Running").count();
            ensure!(running == size, "{running} do");
            Ok(())
        };
        self.scheduler.until(&format!("{size} pods of {gang} run"), probe).await
    }
}

fn build(folder: &Path) -> Result<PathBuf> {
    let program = folder.join("gang-scheduler");
    let mut go = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../clients/go/with-go"));
    go.args(["go", "build", "-o"]).arg(&program).arg("./examples/gang-scheduler");
    let status = go.status().context("running with-go")?;
    ensure!(status.success(), "building the scheduler failed ({status})");
    Ok(program)
}

/// The pods `NAME-N`, each with a claim of its own name.
fn gang(name: &str, size: usize) -> Vec<Value> {
    let fields = json!({
        "metadata": {
            "labels": {"moorage.io/gang": name},
            "annotations": {"moorage.io/gang-size": size.to_string()},
        },
        "spec": {"schedulerName": "gang"},
    });
    let names = (0..size).map(|index| format!("{name}-{index}"));
    names.map(|name| objects::pending_pod(&name, &[&name]).with(fields.clone())).collect()
}

fn claims(gang: &str, size: usize, class: &str) -> Vec<Value> {
    (0..size).map(|index| objects::claim(&format!("{gang}-{index}"), class)).collect()
}

/// The last resourceVersion of each UID in the trace. Fails if an object got older, or came back.
fn replay(log: &str) -> Result<HashMap<String, u64>> {
    let (mut versions, mut deleted) = (HashMap::new(), HashSet::new());
    for line in log.lines() {
        let ["event", event, uid, version, _] = line.split(' ').collect::<Vec<_>>()[..] else {
            continue;
        };
        let version = version.parse()?;
        ensure!(!deleted.contains(uid), "it was deleted before: {line}");
        ensure!(versions.insert(uid.to_owned(), version) <= Some(version), "it went back: {line}");
        if event == "deleted" {
            deleted.insert(uid);
        }
    }
    Ok(versions)
}
