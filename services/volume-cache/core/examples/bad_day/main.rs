//! Measures the cache and its findings when much is wrong, on one core and without a cluster. Every
//! answer that is timed is checked. Times are CPU time, which it reads from Linux's `/proc`.
//!
//! ```sh
//! cargo run --release --example bad_day -- shared   # or pending, zone, start
//! ```

mod objects;
mod replica;

use std::time::Duration;

use moorage_proto::volumecache::v1::Verdict;
use moorage_volume_cache_core::findings::{FindingReason, SubjectKind};
use serde_json::json;

use self::objects::{VOLUMES_PER_NODE, ZONES, with};
use self::replica::{Outcome, Replica, Update, cpu, delete, put, resident};

/// That of `moorage`.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NODES: usize = 5000;
/// How often each quick thing is repeated.
const ROUNDS: usize = 100;

fn main() -> Outcome {
    match std::env::args().nth(1).as_deref() {
        Some("shared") => [(50, false), (NODES, false), (50, true), (NODES, true)]
            .into_iter()
            .try_for_each(|(pods, attaches)| shared(pods, attaches)),
        Some("pending") => pending(),
        Some("zone") => zone(),
        Some("start") => start(),
        _ => Err("name one of shared, pending, zone and start".into()),
    }
}

fn check(holds: bool, what: &str) -> Outcome {
    if holds { Ok(()) } else { Err(format!("wrong answer: {what}").into()) }
}

fn audit_time(replica: &mut Replica) -> Outcome<Duration> {
    cpu(|| {
        replica.round();
        Ok(())
    })
}

/// The mean CPU time of asking about `key`, which must have `verdict` and `chains` chains.
fn why(replica: &mut Replica, key: &str, verdict: Verdict, chains: usize) -> Outcome<Duration> {
    let ask = |_| {
        let answer = replica.why(SubjectKind::Pod, key)?;
        check(answer.verdict() == verdict && answer.chain_count as usize == chains, key)
    };
    Ok(cpu(|| (0..ROUNDS).try_for_each(ask))? / ROUNDS as u32)
}

/// Pods come and go on a claim that `pods` others share, each on a node of its own.
fn shared(pods: usize, attaches: bool) -> Outcome {
    println!("{pods} pods share a claim that is {}attached", if attaches { "" } else { "not " });
    let pod = |node, phase| objects::pod(&format!("web-{node}"), "shared", Some(node), phase);
    let mut replica = Replica::with_fleet(NODES, attaches)?;
    replica.load(objects::share())?;
    replica.load((0..pods).map(|node| pod(node, "Running")))?;
    replica.load((0..pods).filter(|_| attaches).map(objects::share_attachment))?;
    replica.apply([]);
    replica.round();

    let mut unread = Vec::new();
    let mut churn = |replica: &mut Replica, phase, findings| -> Outcome<Duration> {
        let mut updates = Vec::new();
        // These are not in the zone that fails.
        for node in (0..ROUNDS).map(|round| round * 37 % (pods / ZONES) * ZONES + 1) {
            let attachment = attaches.then(|| objects::share_attachment(node));
            updates.push(delete(&pod(node, phase))?);
            updates.extend(attachment.as_ref().map(delete).transpose()?);
            updates.push(put(&pod(node, phase))?);
            updates.extend(attachment.as_ref().map(put).transpose()?);
        }
        let count = updates.len() as u32;
        let time = cpu(|| {
            updates.into_iter().try_for_each(|update| {
                let changes = replica.apply([update]);
                let nodes = changes.first().and_then(|it| Some(it.new.as_ref()?.nodes.len()));
                unread.extend(changes);
                replica.round();
                check(nodes == Some(pods) || nodes == Some(pods - 1), "the volume's nodes")
            })
        })?;
        println!("    findings {}", replica.expect_findings(findings)?);
        Ok(time / count)
    };
    let before = resident()?;
    println!("  a change, while the others run: {:.1?}", churn(&mut replica, "Running", 0)?);
    println!("  its changes, unread: {:.1} MiB", resident()? - before);
    println!(
        "  why, of a running pod: {:.1?}",
        why(&mut replica, "shop/web-1", Verdict::Clear, 1)?
    );
    replica.apply([put(&objects::pod("late", "shared", None, "Pending"))?]);
    let waiting = why(&mut replica, "shop/late", Verdict::CannotTell, pods + 1)?;
    println!("  why, of a pod that waits for a node: {waiting:.1?}");

    replica.load((0..pods).map(|node| pod(node, "Pending")))?;
    replica.apply([]);
    replica.round();
    println!("  a change, while none mounts: {:.1?}", churn(&mut replica, "Pending", pods)?);

    replica.load((0..pods).map(|node| pod(node, "Running")))?;
    replica.load((0..NODES).step_by(ZONES).map(|node| objects::node(node, false)))?;
    replica.apply([]);
    replica.round();
    let held = if attaches { pods.div_ceil(ZONES) } else { 0 };
    let findings = NODES.div_ceil(ZONES) * VOLUMES_PER_NODE + held;
    println!("  a change, with a zone down: {:.1?}", churn(&mut replica, "Running", findings)?);
    Ok(())
}

/// As many pods as nodes wait for a local volume, of which each node has four.
fn pending() -> Outcome {
    for (what, size) in [("fit", "10Gi"), ("are too small", "1Ti")] {
        println!("Pending pods, and free volumes that {what}");
        let mut times = Vec::new();
        for nodes in [NODES / 10, NODES] {
            let mut replica = Replica::with_fleet(nodes, false)?;
            replica.load((0..nodes * 4).map(|it| objects::free_volume(it, it % nodes)))?;
            replica.load((0..nodes).flat_map(|it| objects::pending(it, size)))?;
            replica.apply([]);
            let mut audits = Vec::new();
            for _ in 0..3 {
                replica.index = Default::default();
                audits.push(audit_time(&mut replica)?);
            }
            let audit = audits.into_iter().min().unwrap_or_default();
            let digest = replica.expect_findings(nodes)?;
            let answer = replica.why(SubjectKind::Pod, "shop/pending-7")?;
            check(answer.findings[0].reason() == FindingReason::NoNodeFits, "the reason")?;
            let [.., pod] = objects::volume_in_use(1, 1);
            let (gone, back) = (delete(&pod)?, put(&pod)?);
            let change = cpu(|| {
                for update in [gone, back] {
                    replica.apply([update]);
                    replica.round();
                }
                Ok(())
            })? / 2;
            replica.expect_findings(nodes)?;
            println!(
                "  {nodes}: an audit {audit:.1?}, another pod's change {change:.1?}; {digest}"
            );
            times.push(audit);
        }
        println!("  growth: {:.1} times", times[1].div_duration_f64(times[0]));
    }
    Ok(())
}

/// The mean CPU time of a second in which `updates` arrive, each with a round of its own.
fn second(
    replica: &mut Replica,
    updates: impl Fn(usize) -> Outcome<Vec<Update>>,
) -> Outcome<Duration> {
    let seconds = (0..ROUNDS).map(updates).collect::<Outcome<Vec<_>>>()?;
    let time = cpu(|| {
        for updates in seconds {
            for update in updates {
                replica.apply([update]);
                replica.round();
            }
            replica.tick();
        }
        Ok(())
    })?;
    Ok(time / ROUNDS as u32)
}

/// A third of the nodes fail.
fn zone() -> Outcome {
    let mut replica = Replica::with_fleet(NODES, false)?;
    replica.apply([]);
    replica.tick();
    let key = |node| format!("shop/{}", objects::replica(node, 1));
    let day = |replica: &mut Replica, ready: bool| -> Outcome {
        let verdict = if ready { Verdict::Clear } else { Verdict::Findings };
        println!("  why, of a pod in the zone: {:.1?}", why(replica, &key(0), verdict, 1)?);
        println!("  why, of a pod elsewhere: {:.1?}", why(replica, &key(1), Verdict::Clear, 1)?);
        let (pods, found) = (VOLUMES_PER_NODE as i32, i32::from(!ready) * VOLUMES_PER_NODE as i32);
        let ask = |_| {
            let it = replica.why_set(&objects::workload(0))?;
            check(
                (it.verdict(), it.replica_count, it.finding_count) == (verdict, pods, found),
                "set",
            )
        };
        let time = cpu(|| (0..10).try_for_each(ask))? / 10;
        println!("  why, of a StatefulSet in the zone: {time:.1?}");
        // Each kubelet writes its status every five minutes.
        let now = replica.now;
        let idle = second(replica, |second| {
            let nodes = (second * 17..(second + 1) * 17).map(|it| it % NODES);
            let beats = nodes.clone().map(|it| objects::node(it, ready || it % ZONES != 0));
            let events = nodes.take(10).map(|it| {
                let [.., pod] = objects::volume_in_use(it, 2);
                objects::event(&pod, "Pulled", now)
            });
            beats.chain(events).map(|it| put(&it)).collect()
        })?;
        println!("  a second with 17 heartbeats and 10 Events: {idle:.1?}");
        let tainted = second(replica, |second| {
            let taint = json!({"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"});
            let node = objects::node(second * ZONES, ready);
            Ok(vec![put(&with(node, json!({"spec": {"taints": [taint]}})))?])
        })?;
        println!("  a second in which a node is tainted: {tainted:.1?}");
        let evicted = second(replica, |second| {
            let [.., pod] = objects::volume_in_use(second * ZONES, 3);
            let deleted = json!({"metadata": {"deletionTimestamp": now}});
            Ok(vec![put(&if ready { pod } else { with(pod, deleted) })?])
        })?;
        println!("  a second in which a pod is evicted: {evicted:.1?}");
        Ok(())
    };
    println!("A good day");
    day(&mut replica, true)?;
    replica.expect_findings(0)?;

    println!("A zone is down");
    let (lost, before) = ((0..NODES).step_by(ZONES), resident()?);
    let mut lost = lost.map(|it| put(&objects::node(it, false))).collect::<Outcome<Vec<_>>>()?;
    let findings = lost.len() * VOLUMES_PER_NODE;
    let failure = cpu(|| {
        // The node controller marks them one after another.
        while !lost.is_empty() {
            lost.drain(..lost.len().min(100)).for_each(|update| drop(replica.apply([update])));
            replica.tick();
        }
        Ok(())
    })?;
    let (memory, digest) = (resident()? - before, replica.expect_findings(findings)?);
    println!("  until {findings} findings, in 17 rounds: {failure:.1?}, {memory:.0} MiB; {digest}");
    // What each node's failure opened, and the zone's replaced, passes into the history.
    (0..10).for_each(|_| replica.tick());
    day(&mut replica, false)?;
    println!("  findings {}", replica.expect_findings(findings)?);
    Ok(())
}

/// From the records to the first findings.
fn start() -> Outcome {
    let (empty, volumes) = (resident()?, (NODES * VOLUMES_PER_NODE) as f64);
    let mut replica = Replica::with_fleet(NODES, false)?;
    println!("Records and links: {:.0} MiB", resident()? - empty);
    let settle = cpu(|| check(replica.apply([]).len() == volumes as usize, "the volumes"))?;
    println!("The first views: {settle:.1?}, {:.0} MiB in all", resident()? - empty);
    let audit = audit_time(&mut replica)?;
    replica.expect_findings(0)?;
    let memory = resident()? - empty;
    println!("The first audit: {audit:.1?}, {memory:.0} MiB in all");
    println!("Each volume: {:.0} bytes", memory * f64::from(1 << 20) / volumes);
    Ok(())
}
