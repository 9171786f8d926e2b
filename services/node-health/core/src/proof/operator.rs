//! An operator's word as a proof. It counts at once, and needs no threshold.

use jiff::Timestamp;

use super::evidence::{Proof, Source};
use crate::live::LiveNode;
use crate::settings::{Mode, Settings};

/// The proof that `user` gives by vouching that the node is off.
pub fn proof(user: &str, settings: &Settings, live: &LiveNode, now: Timestamp) -> Proof {
    let (user, dry_run) = (Some(user.to_owned()), settings.mode == Mode::DryRun);
    Proof { user, dry_run, ..Proof::new(Source::Operator, now, live) }
}
