//! `moorage crds`.

use std::io::Write;

pub fn print() -> anyhow::Result<()> {
    let crds = [moorage_volume_cache::crd(), moorage_node_health::crd()];
    Ok(std::io::stdout().write_all(serde_saphyr::to_string_multiple(&crds)?.as_bytes())?)
}
