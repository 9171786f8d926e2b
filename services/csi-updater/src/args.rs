//! csi-updater's name and flags.

use std::time::Duration;

/// The service's name.
pub const PART: &str = "csi-updater";

/// csi-updater's own flags.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "csi-updater-flags")]
#[command(next_help_heading = "csi-updater")]
pub struct Args {
    /// Poll and report attach limits, but write no CSINode and no Event
    #[arg(long, env = "MOORAGE_OBSERVE_ONLY")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    pub(crate) observe_only: bool,

    /// How long a CSI plugin may take to answer NodeGetInfo
    #[arg(long, env = "MOORAGE_PLUGIN_TIMEOUT", default_value = "10s", value_name = "TIME")]
    #[arg(value_parser = parse_timeout)]
    pub(crate) plugin_timeout: Duration,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let timeout = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if (Duration::from_secs(1)..=Duration::from_secs(600)).contains(&timeout) {
        Ok(timeout)
    } else {
        Err("must be from 1s to 10m".into())
    }
}
