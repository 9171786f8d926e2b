//! Placement's cores on small clusters.

mod cases;

use serde_json::{Value, from_value};

use super::*;

fn candidate(pod: &Value) -> Candidate {
    Candidate::new(&from_value(pod.clone()).unwrap())
}

fn sorted<'a>(nodes: &[&'a str]) -> Vec<&'a str> {
    let mut nodes = nodes.to_vec();
    nodes.sort_unstable();
    nodes
}
