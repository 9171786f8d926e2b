//! A sandbox that is filled with a realistic fleet.
//!
//! Each node has ten attached zonal volumes, each with its claim and its running pod, and one free
//! local volume. Five Events are about its pods. Through the API that would take eight writes a
//! volume, so the objects are [copied](template) straight into etcd.

mod etcd;
mod names;
mod template;

use std::cell::Cell;
use std::convert::Infallible;
use std::ops::{Deref, Range};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::builder::RangedI64ValueParser;
use jiff::Timestamp;
use moorage_e2e::{Builder, Sandbox, With, eventually_within, http_get, objects};
use rustix::process::{Pid, setpriority_process};
use serde_json::{Value, json};

use self::etcd::Etcd;
pub use self::names::{DRIVER, VolumeOnNode, ZONES, node_number};
pub use self::template::FLEET_TIMEOUT;
use self::template::{Manifest, Template};
use crate::gauges::cpu;

pub const VOLUMES_PER_NODE: u32 = 10;
/// The attach limit in `csi-node.yaml`.
pub const ATTACH_LIMIT: i64 = 25;
/// The numbers of bound volumes that no pod uses.
pub const SPARES: Range<u32> = 9_000_000..9_000_100;
/// An unbound claim whose volume would be provisioned.
pub const DYNAMIC_CLAIM: &str = "dynamic";
/// An unbound claim that any node's free local volume suits.
pub const LOCAL_CLAIM: &str = "local";

/// The API server lists from its cache only once it knows that to be current. A newer etcd tells it
/// when asked; conda-forge's has to volunteer it.
const PROGRESS: &str = "--experimental-watch-progress-notify-interval=250ms";
/// conda-forge's, which cannot be asked.
const OLD_ETCD: &str = "3.4.16";
/// So many of a node's pods have started within the hour, and still have the Event of their attach.
const RECENT_PODS_PER_NODE: u32 = 4;
/// The niceness of a control plane that gives way.
const LOW_PRIORITY: i32 = 10;
/// A control plane is idle that uses less than so many cores for so long.
const CALM_CORES: f64 = 0.2;
const CALM: Duration = Duration::from_secs(2);
const FIRST_PLAIN_POD: u32 = 8_000_000;
/// Replacing a volume is nine changes, so this makes 200 a second.
const CHURN_PERIOD: Duration = Duration::from_millis(45);

const NODE: Manifest = Manifest {
    yaml: include_str!("shapes/node.yaml"),
    folder: "minions",
    collection: "/api/v1/nodes",
};
const CSI_NODE: Manifest = Manifest {
    yaml: include_str!("shapes/csi-node.yaml"),
    folder: "csinodes",
    collection: "/apis/storage.k8s.io/v1/csinodes",
};
const VOLUME: Manifest = Manifest {
    yaml: include_str!("shapes/volume.yaml"),
    folder: "persistentvolumes",
    collection: "/api/v1/persistentvolumes",
};
const LOCAL_VOLUME: Manifest =
    Manifest { yaml: include_str!("shapes/local-volume.yaml"), ..VOLUME };
const CLAIM: Manifest = Manifest {
    yaml: include_str!("shapes/claim.yaml"),
    folder: "persistentvolumeclaims/default",
    collection: "/api/v1/namespaces/default/persistentvolumeclaims",
};
const POD: Manifest = Manifest {
    yaml: include_str!("shapes/pod.yaml"),
    folder: "pods/default",
    collection: "/api/v1/namespaces/default/pods",
};
const ATTACHMENT: Manifest = Manifest {
    yaml: include_str!("shapes/attachment.yaml"),
    folder: "volumeattachments",
    collection: "/apis/storage.k8s.io/v1/volumeattachments",
};
const EVENT: Manifest = Manifest {
    yaml: include_str!("shapes/event.yaml"),
    folder: "events/default",
    collection: "/api/v1/namespaces/default/events",
};
const WARNING: Manifest = Manifest { yaml: include_str!("shapes/warning.yaml"), ..EVENT };

#[derive(clap::Args)]
pub struct Args {
    /// The size of the fleet, in nodes with ten attached volumes each
    #[arg(long, default_value_t = 5_000, value_parser = size())]
    pub nodes: u32,
}

/// The sizes that a fleet can have.
pub fn size() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(50..=10_000)
}

pub async fn run(Args { nodes }: Args) -> Result<()> {
    let fleet = Fleet::start(nodes).await?;
    println!("export KUBECONFIG={}", fleet.kubeconfig());
    Ok(tokio::signal::ctrl_c().await?)
}

pub struct Fleet {
    sandbox: Sandbox,
    etcd: Etcd,
    pub nodes: u32,
    /// The number of the oldest attached volume. The others follow it.
    oldest: Cell<u32>,
    node: Template,
    /// Those of the objects that each attached volume has.
    of_volume: [Template; 4],
}

impl Fleet {
    pub async fn start(nodes: u32) -> Result<Self> {
        Self::start_on(Self::builder().etcd_flag(PROGRESS).start().await?, nodes).await
    }

    /// A fleet whose etcd does not report its progress, so that it answers every current list itself.
    pub async fn start_without_progress(nodes: u32) -> Result<Self> {
        let sandbox = Self::builder().start().await?;
        let (_, versions) = http_get(sandbox.etcd_address(), "/version").await?;
        ensure!(
            versions.contains(OLD_ETCD),
            "this needs etcd {OLD_ETCD} in MOORAGE_SANDBOX_TOOLS, and found {versions}"
        );
        Self::start_on(sandbox, nodes).await
    }

    fn builder() -> Builder {
        Sandbox::builder().gogc(100).quiet()
    }

    async fn start_on(sandbox: Sandbox, nodes: u32) -> Result<Self> {
        let (began, etcd) = (Instant::now(), Etcd::connect(&sandbox).await?);
        sandbox.install_crds().await?;
        let classes = [
            objects::csi_driver(DRIVER),
            objects::storage_class("block", DRIVER),
            objects::storage_class("local", "kubernetes.io/no-provisioner"),
            objects::claim(DYNAMIC_CLAIM, "block"),
            objects::claim(LOCAL_CLAIM, "local"),
        ];
        sandbox.create_all(classes).await?;

        let cast = async |manifest, numbers: &[Range<u32>]| {
            let numbers = numbers.iter().cloned().flatten();
            let volumes: Vec<_> = numbers.map(|number| VolumeOnNode { number, nodes }).collect();
            let template =
                Template::create(&sandbox, &etcd, manifest, volumes[0], json!({})).await?;
            template.store_copies(&sandbox, &etcd, &volumes).await?;
            anyhow::Ok(template)
        };
        let (each_node, bound) = (0..nodes, [0..nodes * VOLUMES_PER_NODE, SPARES]);
        let (each_node, attached) = (std::slice::from_ref(&each_node), &bound[..1]);
        let node = cast(NODE, each_node).await?;
        cast(CSI_NODE, each_node).await?;
        cast(LOCAL_VOLUME, each_node).await?;
        let of_volume = [
            cast(VOLUME, &bound).await?,
            cast(CLAIM, &bound).await?,
            cast(POD, attached).await?,
            cast(ATTACHMENT, attached).await?,
        ];
        cast(EVENT, std::slice::from_ref(&(0..nodes * RECENT_PODS_PER_NODE))).await?;
        cast(WARNING, each_node).await?;
        let (volumes, took) = (nodes * VOLUMES_PER_NODE, began.elapsed());
        println!("\n{nodes} nodes and {volumes} attached volumes, filled in {took:.0?}");
        Ok(Self { sandbox, etcd, nodes, oldest: Cell::new(0), node, of_volume })
    }

    pub fn volume(&self, number: u32) -> VolumeOnNode {
        VolumeOnNode { number, nodes: self.nodes }
    }

    /// The volumes that are attached, oldest first.
    pub fn attached(&self) -> impl ExactSizeIterator<Item = VolumeOnNode> + Clone + use<> {
        let (oldest, nodes) = (self.oldest.get(), self.nodes);
        (oldest..oldest + nodes * VOLUMES_PER_NODE)
            .map(move |number| VolumeOnNode { number, nodes })
    }

    /// How many volumes there are, attached or not.
    pub fn volumes(&self) -> usize {
        self.attached().len() + SPARES.len() + self.nodes as usize
    }

    /// A pod like the fleet's that is not scheduled yet, and uses `claim`.
    pub fn pending_pod(&self, name: &str, claim: &str) -> Result<Value> {
        let mut pod = POD.object(self.volume(0))?;
        pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"] = claim.into();
        Ok(pod
            .with(json!({"metadata": {"name": name}, "spec": {"nodeName": null}, "status": null})))
    }

    /// Adds running pods that have no persistent volume.
    pub async fn add_plain_pods(&self, count: u32) -> Result<()> {
        let numbered: Vec<_> =
            (0..count).map(|index| self.volume(FIRST_PLAIN_POD + index)).collect();
        let mut volumes = POD.object(numbered[0])?["spec"]["volumes"].take();
        volumes[0] = json!({"name": "data", "emptyDir": {}});
        let patch = json!({"spec": {"volumes": volumes}});
        let template = Template::create(self, &self.etcd, POD, numbered[0], patch).await?;
        template.store_copies(self, &self.etcd, &numbered).await
    }

    /// The seconds of CPU that etcd and the API server have used.
    pub fn cpu(&self) -> Result<f64> {
        Ok(cpu(self.etcd())? + cpu(self.api_server())?)
    }

    /// Waits until etcd and the API server have finished with what came before, so that a start is
    /// not timed against that.
    pub async fn calm(&self) -> Result<()> {
        eventually_within(FLEET_TIMEOUT, "the control plane is idle", || async {
            let before = self.cpu()?;
            tokio::time::sleep(CALM).await;
            let cores = (self.cpu()? - before) / CALM.as_secs_f64();
            ensure!(cores < CALM_CORES, "it uses {cores:.1} cores");
            Ok(())
        })
        .await
    }

    /// Lets every other process have the cores before etcd and the API server. It cannot be undone.
    pub fn lower_priority(&self) -> Result<()> {
        for process in [self.etcd(), self.api_server()] {
            // Linux keeps a priority for each thread.
            for thread in std::fs::read_dir(format!("/proc/{}/task", process.pid()))? {
                let id = Pid::from_raw(thread?.file_name().to_string_lossy().parse()?);
                setpriority_process(Some(id.context("a thread has no id")?), LOW_PRIORITY)?;
            }
        }
        Ok(())
    }

    /// Runs `work` while no node of the first zone is Ready, and gives it the time when they failed.
    pub async fn with_zone_down<T>(
        &self,
        work: impl AsyncFnOnce(Instant) -> Result<T>,
    ) -> Result<T> {
        let of_each_node = self.attached().take(self.nodes as usize);
        let zone: Vec<_> = of_each_node.filter(|volume| volume.zone() == 0).collect();
        let silent = objects::ready("Unknown", Timestamp::now());
        let failed = self.patch_status("Node", &zone[0].node(), silent).await?;
        let failed = Template::of(&self.etcd, NODE, zone[0], &failed).await?;
        let began = Instant::now();
        failed.store_watched_copies(&self.etcd, &zone).await?;
        let outcome = work(began).await;
        self.node.store_watched_copies(&self.etcd, &zone).await?;
        outcome
    }

    /// Runs `work` while the oldest volume, with its claim, pod and attachment, is again and again
    /// replaced by one whose names have never been seen: 200 changes a second.
    pub async fn churning<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let (stop, mut stopped) = tokio::sync::oneshot::channel::<Infallible>();
        let churn = async {
            let mut ticks = tokio::time::interval(CHURN_PERIOD);
            loop {
                tokio::select! {
                    _ = ticks.tick() => self.replace_oldest().await?,
                    _ = &mut stopped => return Ok(()),
                }
            }
        };
        let work = async {
            let _stops_the_churn = stop;
            work.await
        };
        Ok(tokio::try_join!(work, churn)?.0)
    }

    async fn replace_oldest(&self) -> Result<()> {
        let old = self.volume(self.oldest.replace(self.oldest.get() + 1));
        // A transaction is one version, so it has one write of each kind.
        let deletes = self.of_volume.iter().map(|template| template.delete(old));
        self.etcd.commit(deletes.chain([self.node.put(old.later(1))?]).collect()).await?;
        let puts = self.of_volume.iter().map(|template| template.put(old.later(VOLUMES_PER_NODE)));
        self.etcd.commit(puts.collect::<Result<_>>()?).await.map(drop)
    }
}

impl Deref for Fleet {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}
