//! From the creation of a rule until a watch has shown every matching disk reserved.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams, WatchEvent};
use moorage_e2e::hwameistor::{CRDS, disk, rule};
use moorage_e2e::{Sandbox, eventually};
use serde_json::json;

/// What is allowed for each disk: 15 s for 1,000.
const BUDGET: Duration = Duration::from_millis(15);

#[derive(clap::Args)]
pub struct Args {
    /// How many disks match the rule
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(100..=10_000))]
    disks: u32,
}

pub async fn run(Args { disks: count }: Args) -> Result<()> {
    let sandbox = Sandbox::builder().gogc(100).quiet().start().await?;
    sandbox.apply_crds(CRDS).await?;
    let create = async |n: u32| {
        let (node, device) = (format!("node-{}", n / 10), format!("/dev/rbd{}", n % 10));
        sandbox.create(&disk(&format!("disk-{n}"), &node, &device, 100)).await.map(drop)
    };
    stream::iter(0..count).map(create).buffer_unordered(16).try_collect::<()>().await?;
    let no_cache = sandbox.free_address()?.to_string();
    sandbox.serve("disk-action", &["--volume-cache", &no_cache]).await?.ready().await?;
    eventually("disk-action leads", || sandbox.get("Lease", "moorage-disk-action")).await?;

    let kind = GroupVersionKind::gvk("hwameistor.io", "v1alpha1", "LocalDisk");
    let disks = Api::<DynamicObject>::all_with(sandbox.client(), &ApiResource::from_gvk(&kind));
    let listed = disks.list(&ListParams::default().limit(1)).await?.metadata;
    let version = listed.resource_version.context("the list has no version")?;
    let mut changes = disks.watch(&Default::default(), &version).await?.boxed();

    let began = Instant::now();
    sandbox.create(&rule("ceph", json!({"devicePath": "/dev/rbd*"}))).await?;
    let (mut reserved, mut reported, mut reserving) = (HashSet::new(), HashSet::new(), None);
    while reported.len() < count as usize {
        let change = changes.try_next().await?.context("the watch ended first")?;
        if let WatchEvent::Modified(DynamicObject { metadata, data, .. }) = change
            && data["spec"]["reserved"] == true
        {
            reserved.insert(metadata.name.clone());
            if !metadata.annotations.unwrap_or_default().contains_key("moorage.io/unreported") {
                reported.insert(metadata.name);
            }
        }
        if reserved.len() == count as usize {
            reserving.get_or_insert(began.elapsed());
        }
    }
    let reserving = reserving.context("not every disk was reserved")?;
    println!("{count} disks reserved in {reserving:.1?}");
    println!("status and {} Events written after {:.1?}", 2 * count, began.elapsed());
    ensure!(reserving <= BUDGET * count, "reserving should take at most {:?}", BUDGET * count);
    Ok(())
}
