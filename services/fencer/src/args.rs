//! The fencer's flags, and the file that they name.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use crate::core::config::{Config, ConfigError};

const LARGEST_CONFIG: u64 = 4 << 20;

/// The fencer's own flags.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Fencing")]
pub struct Args {
    /// The YAML file that gives each node's fence agent and its options
    #[arg(long, env = "MOORAGE_FENCE_CONFIG", value_name = "FILE")]
    fence_config: PathBuf,

    /// How long one run of a fence agent may take. Powering off takes two runs
    #[arg(long, env = "MOORAGE_FENCE_TIMEOUT", value_name = "TIME")]
    #[arg(default_value = "50s", value_parser = at_least_a_second)]
    fence_timeout: Duration,

    /// How often each target is asked for its status
    #[arg(long, env = "MOORAGE_FENCE_CHECK_PERIOD", value_name = "TIME")]
    #[arg(default_value = "1h", value_parser = at_least_a_second)]
    fence_check_period: Duration,
}

fn at_least_a_second(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if time.as_secs() > 0 { Ok(time) } else { Err("it must be at least 1s".into()) }
}

/// The flags, with the configuration read.
pub struct Settings {
    pub(crate) config: Config,
    pub(crate) timeout: Duration,
    pub(crate) check_period: Duration,
}

/// `--fence-config` cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use --fence-config ({})", path.display())]
pub struct LoadError {
    path: PathBuf,
    source: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("it is larger than {} MiB", LARGEST_CONFIG >> 20)]
    TooLarge,
    #[error(transparent)]
    Invalid(#[from] ConfigError),
}

impl Args {
    /// Reads the configuration.
    pub fn load(self) -> Result<Settings, LoadError> {
        let config = self.read().map_err(|source| LoadError { path: self.fence_config, source })?;
        Ok(Settings { config, timeout: self.fence_timeout, check_period: self.fence_check_period })
    }

    fn read(&self) -> Result<Config, Cause> {
        let path = &self.fence_config;
        if fs::metadata(path)?.len() > LARGEST_CONFIG {
            return Err(Cause::TooLarge);
        }
        Ok(Config::parse(&fs::read(path)?, path.parent().unwrap_or(path))?)
    }
}
