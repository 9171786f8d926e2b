//! Proofs that a node is powered off. Each kind has one module with all of its own rules.

pub mod evidence;
pub mod operator;
pub mod shutdown_taint;
pub mod webhook;

use self::evidence::{Proof, Source};
use crate::live::LiveNode;

/// What in `live` voids `proof`, if anything does.
pub fn fault(proof: &Proof, live: &LiveNode) -> Option<&'static str> {
    match (proof.node_deleted, live.node.is_real()) {
        (true, true) => Some("a Node of that name has registered since the proof"),
        (true, false) => proof.has_renewed(live).then_some(evidence::RENEWED),
        // Any sign of life since the proof went with the Node.
        (false, false) => Some(evidence::NODE_DELETED),
        (false, true) => proof.sign_of_life(live).or_else(|| match proof.source {
            Source::ShutdownTaint => shutdown_taint::fault(live),
            Source::Operator | Source::Webhook | Source::Other => None,
        }),
    }
}
