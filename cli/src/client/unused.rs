//! `moorage volumes --unused`, and the columns that say what a volume costs.

use std::cmp::Reverse;
use std::io::{self, BufWriter, Write, stdout};

use anyhow::ensure;
use jiff::Timestamp;
use moorage_model::quantity;
use moorage_proto::meta::v1::ObjectReference;
use moorage_proto::volumecache::v1 as api;
use moorage_volume_cache::total_bytes;
use tonic::Status;

use super::output::{OutputArgs, warn_if_stale};
use super::table::{age, some_of};

const COLUMNS: [&str; 9] =
    ["PV", "CLAIM", "CLASS", "SIZE", "ZONE", "PHASE", "RECLAIM", "IDLE", "ATTACHED"];

/// People delete what this lists, so a volume must never be there because its pod was not seen.
pub fn check_gaps(gaps: &[api::Gap]) -> anyhow::Result<()> {
    for kind in ["Pod", "PersistentVolumeClaim", "PersistentVolume"] {
        ensure!(
            gaps.iter().all(|gap| gap.kind != kind),
            "no {kind} was seen, so it is not known which volumes are unused"
        );
    }
    Ok(())
}

/// Release 0.1.0 does not know the filter, and sends every volume.
pub fn check_filtered(asked: bool, volumes: &[api::Volume]) -> Result<(), Status> {
    if asked && volumes.iter().any(|volume| !volume.unused) {
        return Err(Status::failed_precondition("the server is too old for --unused; upgrade it"));
    }
    Ok(())
}

/// The size, zone, phase, reclaim policy and idle time of `volume`.
pub fn cells(volume: &api::Volume, now: Timestamp) -> [String; 5] {
    let each = |cell: fn(&api::PersistentVolume) -> Vec<String>| {
        let mut cells: Vec<_> = volume.persistent_volumes.iter().flat_map(cell).collect();
        cells.dedup();
        some_of(cells)
    };
    let bytes = total_bytes(std::slice::from_ref(volume));
    let unknown = volume.unused && volume.idle_since.is_none();
    [
        if bytes > 0 { quantity::format(bytes) } else { String::new() },
        each(|it| it.zones.clone()),
        each(|it| vec![it.phase.clone()]),
        each(|it| vec![it.reclaim_policy.clone()]),
        if unknown { "<unknown>".into() } else { age(volume.idle_since, now) },
    ]
}

/// Prints the volumes, largest first, and their total.
pub fn print(
    output: OutputArgs,
    mut whole: api::ListVolumesResponse,
    now: Timestamp,
) -> anyhow::Result<()> {
    warn_if_stale(whole.stale.as_ref());
    if whole.volumes.is_empty() {
        eprintln!("No unused volumes found.");
        return Ok(());
    }
    whole.volumes.sort_by_cached_key(|it| Reverse(total_bytes(std::slice::from_ref(it))));
    let mut out = BufWriter::new(stdout());
    output.table(COLUMNS).print(&mut out, whole.volumes.iter().map(|it| row(it, now)).collect())?;
    print_total(&mut out, output, &total(&whole))?;
    Ok(out.flush()?)
}

/// Without headers, standard output has only rows.
pub fn print_total(out: &mut impl Write, output: OutputArgs, total: &str) -> io::Result<()> {
    if output.no_headers { writeln!(io::stderr(), "{total}") } else { writeln!(out, "\n{total}") }
}

/// Such as `Total: 3 unused volumes, 120Gi.`
pub fn total(whole: &api::ListVolumesResponse) -> String {
    let (count, size) = (whole.volumes.len(), quantity::format(whole.total_bytes));
    format!("Total: {count} unused volume{}, {size}.", if count == 1 { "" } else { "s" })
}

fn row(volume: &api::Volume, now: Timestamp) -> Vec<String> {
    let backings = || volume.persistent_volumes.iter();
    let key = |claim: &ObjectReference| format!("{}/{}", claim.namespace, claim.name);
    let claims = backings().flat_map(|it| {
        let state = if matches!(&*it.phase, "Released" | "Failed") { "deleted" } else { "awaited" };
        let absent = it.claim_ref.iter().map(move |claim| format!("{}({state})", key(claim)));
        it.claims.iter().map(key).chain(absent)
    });
    let names = some_of(backings().map(|it| it.name.clone()));
    let name = if names.is_empty() { volume.name.clone() } else { names };
    [name, some_of(claims), some_of(backings().map(|it| it.storage_class.clone()))]
        .into_iter()
        .chain(cells(volume, now))
        .chain([some_of(volume.nodes.iter().map(|on| on.node.clone()))])
        .collect()
}
