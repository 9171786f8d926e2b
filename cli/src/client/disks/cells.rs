//! What the disk tables and the preview print alike.

use moorage_model::quantity;
use moorage_model::text::printable;
use moorage_proto::diskaction::v1 as api;

pub fn warn_if_waiting(missing_crds: &[String]) {
    if !missing_crds.is_empty() {
        let names = missing_crds.join(", ");
        eprintln!("warning: disk-action is waiting for HwameiStor's CRDs: {}", printable(&names));
    }
}

/// The cells that say which disk this is.
pub fn identify(disk: &api::Disk) -> Vec<String> {
    let size = if disk.capacity == 0 { String::new() } else { quantity::format(disk.capacity) };
    vec![disk.name.clone(), disk.node.clone(), disk.device_path.clone(), size]
}

/// The messages of `warnings`, as one cell.
pub fn messages(warnings: &[api::Warning]) -> String {
    warnings.iter().map(|warning| &*warning.message).collect::<Vec<_>>().join("; ")
}
