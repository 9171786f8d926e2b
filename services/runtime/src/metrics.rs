//! The process's Prometheus metrics. Every name gets the prefix `moorage_`.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

/// Label names and values that are known at compile time.
pub type Labels<const N: usize> = [(&'static str, &'static str); N];

/// One reading of a gauge: its labels and its value.
pub type Sample = (Vec<(&'static str, String)>, i64);

/// The registry, with the metrics that the runtime keeps for every service.
#[derive(Clone)]
pub struct Metrics {
    registry: Arc<Mutex<Registry>>,
    names: Arc<Mutex<Vec<(String, MetricType)>>>,
    pub(crate) calls: Family<Labels<4>, Counter>,
    pub(crate) call_seconds: Family<Labels<3>, Histogram, fn() -> Histogram>,
    pub(crate) requests: Family<[(&'static str, String); 3], Counter>,
    pub(crate) request_seconds: Family<Labels<2>, Histogram, fn() -> Histogram>,
    pub(crate) watch_lists: Family<Labels<2>, Counter>,
    pub(crate) watch_errors: Family<Labels<2>, Counter>,
    pub(crate) watch_unreadable: Family<Labels<2>, Counter>,
    pub(crate) leader: Family<Labels<1>, Gauge>,
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self {
            registry: Arc::new(Mutex::new(Registry::with_prefix("moorage"))),
            names: Arc::default(),
            calls: Family::default(),
            call_seconds: Family::new_with_constructor(latencies),
            requests: Family::default(),
            request_seconds: Family::new_with_constructor(latencies),
            watch_lists: Family::default(),
            watch_errors: Family::default(),
            watch_unreadable: Family::default(),
            leader: Family::default(),
        };
        metrics.register("grpc_calls", "Calls answered, by status code", &metrics.calls);
        metrics.register(
            "grpc_call_seconds",
            "Time until a call's answer began",
            &metrics.call_seconds,
        );
        metrics.register("http_requests", "HTTP requests answered, by status", &metrics.requests);
        metrics.register(
            "http_request_seconds",
            "Time until an HTTP request's answer began",
            &metrics.request_seconds,
        );
        metrics.register("watch_lists", "Full lists of a kind", &metrics.watch_lists);
        metrics.register("watch_errors", "Failed lists and watches", &metrics.watch_errors);
        metrics.register(
            "watch_unreadable",
            "Objects that did not decode",
            &metrics.watch_unreadable,
        );
        metrics.register("leader", "1 while this replica holds the part's Lease", &metrics.leader);
        metrics
    }
}

fn latencies() -> Histogram {
    Histogram::new(exponential_buckets(0.000_25, 4.0, 9))
}

impl Metrics {
    /// Adds a metric that its owner updates.
    pub fn register(&self, name: &str, help: &str, metric: &(impl Metric + Clone)) {
        self.names.lock().push((name.to_owned(), metric.metric_type()));
        self.registry.lock().register(name, help, metric.clone());
    }

    /// Adds a gauge that is read at each scrape. Label values are written as they are, so they
    /// must be free of quotes, backslashes and line breaks.
    pub fn sample(
        &self,
        name: &'static str,
        help: &'static str,
        read: impl Fn() -> Vec<Sample> + Send + Sync + 'static,
    ) {
        self.names.lock().push((name.to_owned(), MetricType::Gauge));
        self.registry.lock().register_collector(Box::new(Sampled { name, help, read }));
    }

    /// Each metric's name and type, also of those that [`Self::render`] omits until they have a series.
    pub fn names(&self) -> Vec<(String, MetricType)> {
        self.names.lock().clone()
    }

    /// Everything, in the OpenMetrics text format.
    pub fn render(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry.lock())?;
        Ok(text)
    }
}

struct Sampled<F> {
    name: &'static str,
    help: &'static str,
    read: F,
}

impl<F> fmt::Debug for Sampled<F> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name)
    }
}

impl<F: Fn() -> Vec<Sample> + Send + Sync + 'static> Collector for Sampled<F> {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let mut family = out.encode_descriptor(self.name, self.help, None, MetricType::Gauge)?;
        for (labels, value) in (self.read)() {
            ConstGauge::new(value).encode(family.encode_family(&labels)?)?;
        }
        Ok(())
    }
}
