//! Readings of a running process: from Linux's `/proc`, and from its Prometheus metrics.

use std::time::Duration;

use anyhow::{Context, Result};
use moorage_e2e::{Process, Sandbox, Service};
use tokio::time::{Instant, sleep};

/// The unit of the times in `/proc`, which is the same on every architecture in use.
const TICKS_PER_SECOND: f64 = 100.0;
/// Every watch is renewed within it.
const IDLE_WINDOW: Duration = Duration::from_secs(30);

fn proc_file(process: &Process, file: &str) -> Result<String> {
    let path = format!("/proc/{}/{file}", process.pid());
    std::fs::read_to_string(&path).with_context(|| format!("reading {path} of {}", process.name()))
}

/// The user and system time of all its threads so far, in seconds.
pub fn cpu(process: &Process) -> Result<f64> {
    let stat = proc_file(process, "stat")?;
    let (_, after_name) = stat.rsplit_once(')').context("stat has no name")?;
    let ticks = after_name.split_whitespace().skip(11).take(2).map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

/// The seconds of CPU that it uses in a minute, from now on.
pub async fn cpu_per_minute(process: &Process) -> Result<f64> {
    let (began, before) = (Instant::now(), cpu(process)?);
    sleep(IDLE_WINDOW).await;
    Ok((cpu(process)? - before) * 60.0 / began.elapsed().as_secs_f64())
}

/// Its resident memory, in MiB.
pub fn memory(process: &Process) -> Result<f64> {
    mebibytes(process, "VmRSS:")
}

/// The most resident memory that it has had, in MiB.
pub fn peak_memory(process: &Process) -> Result<f64> {
    mebibytes(process, "VmHWM:")
}

fn mebibytes(process: &Process, field: &str) -> Result<f64> {
    let status = proc_file(process, "status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let line = line.with_context(|| format!("{} has ended", process.name()))?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

/// The series of the metric `name` in a scrape, as their labels and value.
pub fn series<'a>(scrape: &'a str, name: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
    scrape.lines().filter_map(move |line| {
        let (labels, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
        (labels.is_empty() || labels.starts_with('{')).then_some((labels, value.parse().ok()?))
    })
}

/// The sum of those series of the metric `name` whose labels contain `label`.
pub async fn metric(service: &Service, name: &str, label: &str) -> Result<f64> {
    let (_, scrape) = service.admin("/metrics").await?;
    let matching = series(&scrape, name).filter(|(labels, _)| labels.contains(label));
    Ok(matching.fold(0.0, |sum, (_, value)| sum + value))
}

/// How many writes the API server has been asked for, other than to Leases.
pub async fn api_writes(sandbox: &Sandbox) -> Result<f64> {
    let scrape = sandbox.get_path("/metrics").await?;
    let reads = ["GET", "LIST", "WATCH"].map(|verb| format!("verb=\"{verb}\""));
    let writes = series(&scrape, "apiserver_request_total").filter(|(labels, _)| {
        !labels.contains("resource=\"leases\"") && !reads.iter().any(|read| labels.contains(read))
    });
    writes.map(|(_, count)| count).reduce(|sum, count| sum + count).context("it counts no writes")
}

/// The 99th percentile of `times`, in milliseconds.
pub fn p99(mut times: Vec<Duration>) -> Result<f64> {
    let rank = (times.len() * 99).div_ceil(100).checked_sub(1).context("nothing was timed")?;
    Ok(times.select_nth_unstable(rank).1.as_secs_f64() * 1e3)
}
