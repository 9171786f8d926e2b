//! node-health's flags.

use std::path::PathBuf;
use std::time::Duration;

use moorage_node_health_core::settings::{Mode, Policy, Settings};

use crate::controller::webhook::{self, Webhook};

/// node-health's flags.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "node-health")]
#[group(id = "node-health")]
pub struct Args {
    /// How long a node may be not Ready before it has failed
    #[arg(long, env = "MOORAGE_FAILURE_THRESHOLD", default_value = "5m", value_name = "TIME")]
    #[arg(value_parser = humantime::parse_duration)]
    failure_threshold: Duration,

    /// Record Events only on the claims and pods of this driver; may be repeated [default: all]
    #[arg(long = "driver", env = "MOORAGE_DRIVER", value_name = "NAME", value_delimiter = ',')]
    drivers: Vec<String>,

    /// How long a NodeFailure is kept after its episode has ended
    #[arg(long, env = "MOORAGE_FAILURE_RETENTION", default_value = "24h", value_name = "TIME")]
    #[arg(value_parser = humantime::parse_duration)]
    failure_retention: Duration,

    #[command(flatten)]
    pub(crate) failover: FailoverArgs,
}

impl Args {
    pub(crate) fn policy(&self) -> Policy {
        // An empty MOORAGE_DRIVER means "unset", not "the driver without a name".
        let drivers = self.drivers.iter().filter(|driver| !driver.is_empty()).cloned().collect();
        Policy {
            threshold: self.failure_threshold,
            retention: self.failure_retention,
            drivers,
            adopts_taints: self.failover.mode() == Mode::On,
        }
    }
}

/// The flags of failover.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Failover")]
#[group(id = "failover-flags")]
pub struct FailoverArgs {
    /// Move the volumes of a node that is proven to be powered off
    #[arg(long, env = "MOORAGE_FAILOVER")]
    failover: bool,

    /// Only record what --failover would do; this wins if both are given
    #[arg(long, env = "MOORAGE_FAILOVER_DRY_RUN")]
    failover_dry_run: bool,

    /// A webhook that powers a failed node off and confirms it
    #[arg(long, env = "MOORAGE_FAILOVER_WEBHOOK", value_name = "URL")]
    #[arg(value_parser = webhook::parse_url)]
    failover_webhook: Option<http::Uri>,

    /// The certificate authority of the webhook, as PEM [default: the system's]
    #[arg(long, env = "MOORAGE_FAILOVER_WEBHOOK_CA", value_name = "FILE")]
    #[arg(value_parser = readable, requires = "failover_webhook")]
    failover_webhook_ca: Option<PathBuf>,

    /// A file with a bearer token for the webhook
    #[arg(long, env = "MOORAGE_FAILOVER_WEBHOOK_TOKEN_FILE", value_name = "FILE")]
    #[arg(value_parser = readable, requires = "failover_webhook")]
    failover_webhook_token_file: Option<PathBuf>,

    /// How long the webhook may take
    #[arg(long, env = "MOORAGE_FAILOVER_WEBHOOK_TIMEOUT", default_value = "2m")]
    #[arg(value_name = "TIME", value_parser = humantime::parse_duration)]
    failover_webhook_timeout: Duration,

    /// Take a fresh shutdown taint from the cloud provider as proof
    #[arg(long, env = "MOORAGE_FAILOVER_SHUTDOWN_TAINT")]
    failover_shutdown_taint: bool,

    /// Fence a deleted Node too, on the same proofs, through a stand-in Node of its name
    #[arg(long, env = "MOORAGE_FAILOVER_DELETED_NODES")]
    failover_deleted_nodes: bool,

    /// How many failovers may be at work at once
    #[arg(long, env = "MOORAGE_FAILOVER_MAX_AT_ONCE", default_value_t = 3, value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    failover_max_at_once: u16,

    /// Start no automatic failover while more than this percentage of the nodes is not Ready
    #[arg(long, env = "MOORAGE_FAILOVER_MAX_DOWN", default_value_t = 35, value_name = "PERCENT")]
    #[arg(value_parser = clap::value_parser!(u8).range(0..=100))]
    failover_max_down: u8,

    /// Start no automatic failover in a zone while more than this percentage of it is not Ready
    #[arg(long, env = "MOORAGE_FAILOVER_MAX_ZONE_DOWN", default_value_t = 50)]
    #[arg(value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(0..=100))]
    failover_max_zone_down: u8,

    /// How long a rebooted node must be Ready before its taint is removed
    #[arg(long, env = "MOORAGE_FAILOVER_HOLD_DOWN", default_value = "2m", value_name = "TIME")]
    #[arg(value_parser = humantime::parse_duration)]
    failover_hold_down: Duration,
}

/// A file that is first needed in an outage must be found wanting at the start.
fn readable(path: &str) -> std::io::Result<PathBuf> {
    std::fs::read(path).map(|_| path.into())
}

impl FailoverArgs {
    fn mode(&self) -> Mode {
        match (self.failover_dry_run, self.failover) {
            (true, _) => Mode::DryRun,
            (false, true) => Mode::On,
            (false, false) => Mode::Off,
        }
    }

    pub fn settings(&self, installation: String) -> Settings {
        let mode = self.mode();
        if mode == Mode::Off && (self.failover_webhook.is_some() || self.failover_shutdown_taint) {
            tracing::warn!("a source of proof is configured, and unused without --failover");
        }
        Settings {
            mode,
            webhook: self.failover_webhook.is_some(),
            shutdown_taint: self.failover_shutdown_taint,
            deleted_nodes: self.failover_deleted_nodes,
            max_at_once: self.failover_max_at_once.into(),
            max_down_percent: self.failover_max_down.into(),
            max_zone_down_percent: self.failover_max_zone_down.into(),
            hold_down: self.failover_hold_down,
            installation,
        }
    }

    pub fn webhook(self) -> Option<Webhook> {
        Some(Webhook {
            url: self.failover_webhook?,
            authority: self.failover_webhook_ca,
            token_file: self.failover_webhook_token_file,
            timeout: self.failover_webhook_timeout,
        })
    }
}
