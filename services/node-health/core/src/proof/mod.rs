//! Proofs that a node is powered off. Each kind has one module with all of its own rules.

pub mod evidence;
pub mod operator;
pub mod shutdown_taint;
pub mod webhook;

use self::evidence::{Proof, Source};
use crate::live::LiveNode;

/// What in `live` voids `proof`, if anything does.
pub fn fault(proof: &Proof, live: &LiveNode) -> Option<&'static str> {
    proof.sign_of_life(live).or_else(|| match proof.source {
        Source::ShutdownTaint => shutdown_taint::fault(proof, live),
        Source::Operator | Source::Webhook | Source::Other => None,
    })
}
