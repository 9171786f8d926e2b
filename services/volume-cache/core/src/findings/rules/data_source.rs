//! The snapshot or the claim that a new claim is to be filled from.

use moorage_model::Key;
use moorage_proto::volumecache::v1::SubjectKind;

use crate::findings::reader::ClusterReader;
use crate::findings::wording::says;
use crate::objects::{Claim, Kind, Phase, Topic, VolumeSnapshot};

/// What is wrong with a claim's source.
pub struct BadSource<'a> {
    pub kind: SubjectKind,
    pub key: &'a Key,
    /// Such as `is not ready`.
    pub state: String,
    /// It may yet become usable by itself.
    pub under_way: bool,
}

/// The error of a snapshot, or of its content, as a sentence.
pub fn snapshot_error(cluster: ClusterReader, key: &str, snapshot: &VolumeSnapshot) -> String {
    let of_content = || Some(&cluster.snapshot_content(snapshot.content.as_ref()?)?.error);
    let event = || {
        Some(
            &cluster
                .event((Kind::VolumeSnapshot, key, &snapshot.uid), None, Topic::Warning)?
                .message,
        )
    };
    says("The snapshot's controller", snapshot.error.as_ref().or_else(of_content).or_else(event))
}

pub fn check<'a>(cluster: ClusterReader, claim: &'a Claim) -> Option<BadSource<'a>> {
    let (kind, key) = claim.status.as_ref()?.source.as_ref()?;
    let bad = |kind, state: &str, under_way| {
        Some(BadSource { kind, key, state: state.into(), under_way })
    };
    match Kind::named(None, kind).filter(|_| cluster.gaps.extent.holds(key))? {
        Kind::VolumeSnapshot => {
            let bad = |state: &str, under_way| bad(SubjectKind::VolumeSnapshot, state, under_way);
            match cluster.snapshot(key) {
                None if cluster.gaps.not_served.contains(&Kind::VolumeSnapshot) => {
                    bad("cannot exist: the snapshot CRDs are not installed.", false)
                }
                None if cluster.gaps.covers(&[Kind::VolumeSnapshot]) => {
                    bad("does not exist.", false)
                }
                None => bad("was not seen.", true),
                Some(it) if it.deleting => bad("is being deleted.", false),
                Some(it) if it.ready => None,
                Some(it) => match snapshot_error(cluster, key, it) {
                    error if error.is_empty() => bad("is not ready.", true),
                    error => bad(&format!("has failed.{error}"), false),
                },
            }
        }
        Kind::Claim => match cluster.claim(key) {
            None => bad(SubjectKind::Claim, "does not exist.", false),
            Some(it) if it.deletion.is_some() => {
                bad(SubjectKind::Claim, "is being deleted.", false)
            }
            Some(it) if it.phase != Phase::Bound => bad(SubjectKind::Claim, "is not bound.", true),
            Some(_) => None,
        },
        _ => None,
    }
}
