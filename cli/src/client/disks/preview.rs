//! `moorage disks preview`.

use std::io::{self, BufWriter, Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use moorage_model::text::printable;
use moorage_proto::diskaction::v1 as api;
use moorage_proto::diskaction::v1::disk_action_service_client::DiskActionServiceClient;

use super::cells::{identify, messages, warn_if_waiting};
use super::rule_file::{self, RuleFile};
use crate::client::listing::{self, Item};
use crate::client::output::{Format, OutputArgs, print_names, warn_if_stale};
use crate::client::server::Connection;
use crate::input;

const LARGEST_FILE_MIB: u64 = 16;

#[derive(Debug, clap::Args)]
#[group(id = "rules", required = true)]
#[command(
    after_help = "Examples:\n  moorage disks preview rule.yaml\n  moorage disks preview --device-path '/dev/rbd*'\n  moorage disks preview --min-capacity 100Gi"
)]
pub struct Args {
    /// Files of LocalDiskActions, in YAML or JSON; - is standard input
    #[arg(value_name = "FILE", conflicts_with_all = ["device_path", "min_capacity", "max_capacity"])]
    files: Vec<PathBuf>,

    /// The same, as kubectl takes them
    #[arg(short, long, env = "MOORAGE_FILENAME", value_name = "FILE")]
    #[arg(conflicts_with_all = ["device_path", "min_capacity", "max_capacity"])]
    filename: Vec<PathBuf>,

    /// Reserve disks whose whole device path fits this glob
    #[arg(long, env = "MOORAGE_DEVICE_PATH", value_name = "GLOB")]
    device_path: Option<String>,

    /// Reserve disks smaller than this, such as 100Gi
    #[arg(long, env = "MOORAGE_MIN_CAPACITY", value_name = "SIZE")]
    #[arg(value_parser = rule_file::size, allow_negative_numbers = true)]
    min_capacity: Option<i64>,

    /// Reserve disks larger than this, such as 4Ti
    #[arg(long, env = "MOORAGE_MAX_CAPACITY", value_name = "SIZE")]
    #[arg(value_parser = rule_file::size, allow_negative_numbers = true)]
    max_capacity: Option<i64>,
}

impl Args {
    /// The rules in the files, or else the one that the flags spell out.
    pub fn rules(self) -> anyhow::Result<Vec<api::Rule>> {
        let files = [self.files, self.filename].concat();
        if files.is_empty() {
            return Ok(vec![api::Rule {
                name: String::new(),
                min_capacity: self.min_capacity.unwrap_or_default(),
                max_capacity: self.max_capacity.unwrap_or_default(),
                device_path: self.device_path.unwrap_or_default(),
            }]);
        }
        let mut rules = Vec::new();
        for path in &files {
            let (name, text) = (input::name(path), input::read(path, LARGEST_FILE_MIB)?);
            let file = RuleFile::parse(&text).with_context(|| format!("cannot use {name}"))?;
            for note in file.notes {
                eprintln!("warning: {}", printable(&format!("{name}: {note}")));
            }
            rules.extend(file.rules);
        }
        Ok(rules)
    }
}

/// Prints the preview. It is an error if any rule is written so that it matches nothing.
pub async fn run(
    mut client: DiskActionServiceClient<Connection>,
    rules: Vec<api::Rule>,
    output: OutputArgs,
) -> anyhow::Result<()> {
    let preview = listing::gather(async |page_token| {
        let request =
            api::PreviewRulesRequest { rules: rules.clone(), page_token, page_size: 5000 };
        client.preview_rules(request).await
    })
    .await?;

    warn_if_stale(preview.stale.as_ref());
    warn_if_waiting(&preview.missing_crds);
    let mut out = BufWriter::new(stdout());
    match output.output {
        format if format.is_data() => format.print(&mut out, &preview)?,
        Format::Name => print_names(&mut out, preview.matches.iter().map(Item::name))?,
        _ => describe(&mut out, output, &preview)?,
    }
    out.flush()?;

    let mut warnings = preview.rules.iter().flat_map(|rule| &rule.warnings);
    let futile = warnings.find(|warning| warning.reason() == api::WarningReason::MatchesNothing);
    ensure!(futile.is_none(), "a rule matches nothing");
    Ok(())
}

fn describe(
    out: &mut impl Write,
    output: OutputArgs,
    preview: &api::PreviewRulesResponse,
) -> io::Result<()> {
    for report in &preview.rules {
        let subject = match report.rule.as_ref().map_or("", |rule| &rule.name) {
            "" => "The rule".to_owned(),
            name => format!("Rule {name}"),
        };
        writeln!(out, "{} reserves {}.", printable(&subject), printable(&report.summary))?;
        for warning in &report.warnings {
            writeln!(out, "  warning: {}.", printable(&warning.message))?;
        }
    }
    if !preview.matches.is_empty() {
        let now = Timestamp::now();
        let rows = preview.matches.iter().flat_map(|found| found.rows(now)).collect();
        writeln!(out)?;
        output.table(api::Match::COLUMNS.iter().copied()).print(out, rows)?;
    }

    let disks = preview.matches.iter().flat_map(|found| &found.disk);
    let new = disks.filter(|disk| !disk.reserved).count();
    let (noun, already) = (if new == 1 { "disk" } else { "disks" }, preview.matches.len() - new);
    writeln!(out, "\n{new} {noun} would be reserved ({already} already). Nothing was changed.")?;
    if preview.matches.iter().any(|found| !found.warnings.is_empty()) {
        writeln!(out, "Reserving only keeps a disk from future claims; it does not empty it.")?;
    }
    if !preview.unchecked.is_empty() {
        writeln!(out, "warning: could not check {}", printable(&preview.unchecked))?;
    }
    Ok(())
}

impl Item for api::Match {
    const PLURAL: &str = "disks";
    const COLUMNS: &[&str] = &["DISK", "NODE", "DEVICE", "SIZE", "RULE", "EFFECT", "WARNINGS"];

    fn name(&self) -> String {
        self.disk.as_ref().map(Item::name).unwrap_or_default()
    }

    fn rows(&self, _: Timestamp) -> Vec<Vec<String>> {
        let row = |disk: &api::Disk| {
            let effect = if disk.reserved { "already reserved" } else { "reserve" };
            let rest = [self.rule.clone(), effect.into(), messages(&self.warnings)];
            identify(disk).into_iter().chain(rest).collect()
        };
        self.disk.iter().map(row).collect()
    }
}
