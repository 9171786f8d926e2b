//! Why the PersistentVolumes that exist do not serve a claim.

use moorage_model::Name;

use crate::findings::reader::ClusterReader;
use crate::findings::wording::kubectl;
use crate::graph::records;
use crate::objects::{Claim, PersistentVolume, Phase};

/// How many of a class's volumes are looked through for an example.
const SAMPLE: usize = 50;

/// A Released volume that an earlier claim of this name had, and a sentence about it.
pub fn released_for<'a>(cluster: ClusterReader<'a>, claim: &str) -> Option<(&'a Name, String)> {
    let mut volumes = cluster.graph(claim).volumes_naming(claim);
    let (name, _) = volumes.find(|(_, it)| it.phase == Phase::Released && !it.deletes_data)?;
    Some((
        name,
        format!(
            " PersistentVolume {name} is Released: it still names an earlier claim {claim}, and holds its data."
        ),
    ))
}

/// The command that lets the claim which a Released volume names have it again, and no other.
pub fn rebind(volume: &str) -> String {
    let patch = r#"'{"spec":{"claimRef":{"uid":null,"resourceVersion":null}}}'"#;
    format!("{} -p {patch}", kubectl("patch", "pv", volume))
}

/// What keeps `volume` from `claim`, such as `is too small`.
pub fn mismatch(volume: &PersistentVolume, key: &str, claim: &Claim) -> Option<String> {
    let (has, asks) = (&volume.shape, &claim.shape);
    let other = volume
        .claim
        .as_ref()
        .filter(|it| *it.key != *key || !it.uid.is_empty() && it.uid != claim.uid);
    Some(match other {
        Some(other) if volume.phase == Phase::Released => {
            format!("is Released, and still names claim {}", other.key)
        }
        Some(other) => format!("belongs to claim {}", other.key),
        None if volume.deletion.is_some() => "is being deleted".into(),
        None if volume.class != claim.class => {
            format!("is of class {:?}, not {:?}", volume.class, claim.class)
        }
        None if has.bytes < asks.bytes => "is smaller than the claim asks for".into(),
        None if !has.modes.contains(asks.modes) => {
            "lacks an access mode that the claim asks for".into()
        }
        None if has.block != asks.block => "has another volumeMode".into(),
        None if has.attributes != asks.attributes => "has another VolumeAttributesClass".into(),
        None if claim.selector.as_ref().is_some_and(|it| !it.matches(&volume.labels)) => {
            "does not match the claim's selector".into()
        }
        None => return None,
    })
}

/// A sentence about a free or Released volume of the claim's class that does not serve it.
pub fn near_miss(cluster: ClusterReader, key: &str, claim: &Claim) -> String {
    let graph = cluster.graph(&claim.class);
    let spare =
        records(&graph.records.persistent_volumes, graph.spare_volumes_by_class.of(&claim.class));
    let misses = spare
        .take(SAMPLE)
        .filter_map(|(name, it)| Some((!it.is_free(), name, mismatch(it, key, claim)?)));
    misses
        .min()
        .map(|(_, name, why)| format!(" PersistentVolume {name} {why}."))
        .unwrap_or_default()
}
