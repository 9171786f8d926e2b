//! The real Prometheus, with the chart's alerts, scraping the release.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use moorage_e2e::objects::{items, text};
use moorage_e2e::{Process, Sandbox, http_get};
use regex::Regex;
use serde_json::{Map, Value, json};

use super::{CHART, NAMESPACE};

pub struct Prometheus {
    process: Process,
    address: SocketAddr,
}

impl Prometheus {
    pub async fn start(sandbox: &Sandbox, targets: &[SocketAddr]) -> Result<Self> {
        // conda-forge's Prometheus is older than this field. promtool tests the rules with it.
        let shipped = std::fs::read_to_string(format!("{CHART}/alerts.yaml"))?;
        let rules = sandbox.folder().join("alerts.yaml");
        std::fs::write(&rules, shipped.replace("keep_firing_for:", "# keep_firing_for:"))?;
        let config = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": [rules],
            // As the Prometheus operator scrapes the chart's PodMonitor.
            "scrape_configs": [{
                "job_name": "moorage",
                "honor_labels": true,
                "static_configs": [{"targets": targets, "labels": {"namespace": NAMESPACE}}],
            }],
        });
        let (file, address) = (sandbox.folder().join("prometheus.json"), sandbox.free_address()?);
        std::fs::write(&file, config.to_string())?;
        let command = sandbox.command(sandbox.tools().path("prometheus")).args([
            format!("--config.file={}", file.display()),
            format!("--storage.tsdb.path={}", sandbox.folder().join("series").display()),
            format!("--web.listen-address={address}"),
        ]);
        Ok(Self { process: command.spawn("prometheus").await?, address })
    }

    /// The series that `query` gives now.
    async fn query(&self, query: &str) -> Result<Vec<Value>> {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let path = format!("/api/v1/query?query={escaped}");
        let (status, body) = http_get(self.address, &path).await?;
        ensure!(status == 200, "{query}: {body}");
        Ok(items(&serde_json::from_str::<Value>(&body)?["data"]["result"]).to_vec())
    }

    /// Waits until `query` gives a series, and returns its labels.
    pub async fn shows(&self, query: &str) -> Result<Value> {
        let probe = || async {
            Ok(self.query(query).await?.first().context("it gives nothing")?["metric"].clone())
        };
        self.process.until(&format!("Prometheus has {query}"), probe).await
    }

    /// Checks that every query of the alerts and the dashboard runs, that each of its selectors has
    /// matched a scraped series, and that its metrics have the labels that the query groups by.
    pub async fn has_all_that_is_asked_for(&self) -> Result<()> {
        let selector = Regex::new(r"moorage_\w+(\{[^}]*\})?")?;
        let grouping = Regex::new(r"by \(([^)]*)\)")?;
        for query in queries()? {
            self.query(&query).await?;
            ensure!(selector.is_match(&query), "{query} asks for none of our metrics");
            let mut names = Vec::new();
            for selector in selector.find_iter(&query).map(|it| it.as_str()) {
                let labels = self.shows(&format!("last_over_time({selector}[1h])")).await?;
                names.push(text(&labels["__name__"]).to_owned());
            }
            for group in grouping.captures_iter(&query) {
                for label in group[1].split(", ") {
                    let series = format!(r#"{{__name__=~"{}", {label}!=""}}"#, names.join("|"));
                    self.shows(&format!("last_over_time({series}[1h])")).await?;
                }
            }
        }
        Ok(())
    }

    /// Checks that the manual gives each scraped metric with the labels that it has.
    pub async fn has_only_what_is_documented(&self) -> Result<()> {
        let manual = include_str!("../../../../docs/metrics.md");
        // Prometheus drops a label that is empty, so a metric's are those of all of its series.
        let mut metrics: BTreeMap<String, Map<_, _>> = BTreeMap::new();
        for series in self.query(r#"last_over_time({__name__=~"moorage_.+"}[1h])"#).await? {
            let mut labels = series["metric"].as_object().context("it has no labels")?.clone();
            let name = labels.remove("__name__").context("it has no name")?;
            labels.retain(|_, value| *value != NAMESPACE);
            metrics.entry(text(&name).into()).or_default().extend(labels);
        }
        for (name, mut labels) in metrics {
            let mut suffixes = ["_bucket", "_sum", "_count"].into_iter();
            let histogram = suffixes.find_map(|suffix| name.strip_suffix(suffix));
            labels.retain(|label, _| !["job", "instance", "le"].contains(&&**label));
            let mut labels: Vec<_> = labels.keys().map(|label| format!(" `{label}`")).collect();
            labels.sort();
            let name = histogram.unwrap_or(&name);
            let row = manual.lines().find(|row| row.starts_with(&format!("| `{name}` |")));
            let cell = row.and_then(|row| row.split('|').nth(3)).map(str::trim_end);
            ensure!(cell == Some(&labels.join(",")), "{name} has {labels:?}, not {cell:?}");
        }
        Ok(())
    }
}

fn queries() -> Result<Vec<String>> {
    let mut queries = Vec::new();
    for (file, outer, inner) in
        [("alerts.yaml", "groups", "rules"), ("dashboard.json", "panels", "targets")]
    {
        let file: Value =
            serde_saphyr::from_str(&std::fs::read_to_string(format!("{CHART}/{file}"))?)?;
        let own: Vec<_> = items(&file[outer]).iter().flat_map(|each| items(&each[inner])).collect();
        ensure!(!own.is_empty(), "there are no {inner}");
        queries
            .extend(own.iter().map(|each| text(&each["expr"]).replace("$__rate_interval", "1m")));
    }
    Ok(queries)
}
