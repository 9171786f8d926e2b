//! Lines of text that open and cleared findings share.

use std::io::{Result, Write};

use moorage_model::text::{abridge, printable};
use moorage_proto::volumecache::v1::Finding;

use super::table::word;

const EXAMPLE_BYTES: usize = 360;

/// `1 finding` or `3 findings`.
pub fn counted(count: i32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// One line for a finding under its parent.
pub fn example(out: &mut impl Write, child: &Finding) -> Result<()> {
    let message = abridge(&child.message, EXAMPLE_BYTES);
    writeln!(out, "    {}: {}", word(child.reason()), printable(&message))
}

pub fn workload(out: &mut impl Write, finding: &Finding) -> Result<()> {
    if let Some(workload) = &finding.workload {
        let name = format!("{} {}/{}", workload.kind, workload.namespace, workload.name);
        let owner = finding.owner.as_ref().map(|it| format!(", of {} {}", it.kind, it.name));
        writeln!(out, "  Workload: {}", printable(&(name + &owner.unwrap_or_default())))?;
    }
    Ok(())
}
