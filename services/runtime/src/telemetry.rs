//! Logs on standard error, and traces over OTLP.
//!
//! Spans are at the debug level, so without a collector they cost next to nothing. A trace crosses
//! from one service to the next in the W3C `traceparent` header.

use std::io::IsTerminal;
use std::time::Duration;

use http::HeaderMap;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::{Level, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

/// How logs are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    /// A line for people.
    Text,
    /// A JSON object a line.
    Json,
}

/// Where logs and traces go.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Telemetry")]
pub struct TelemetryArgs {
    /// How logs are written
    #[arg(long, env = "MOORAGE_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    pub log_format: LogFormat,

    /// What is logged: a level, or directives such as `info,moorage_runtime=debug`
    #[arg(long, env = "MOORAGE_LOG_LEVEL", default_value = "info", value_name = "FILTER")]
    pub log_level: String,

    /// An OTLP/gRPC collector for traces [default: $OTEL_EXPORTER_OTLP_ENDPOINT, or none]
    #[arg(long, env = "MOORAGE_OTLP_ENDPOINT", value_name = "URL")]
    pub otlp_endpoint: Option<String>,
}

/// Why telemetry could not be set up.
#[derive(Debug, thiserror::Error)]
pub enum TelemetryError {
    /// The filter does not parse.
    #[error("--log-level is not a valid filter")]
    Filter(#[from] tracing_subscriber::filter::ParseError),
    /// The collector's address is unusable.
    #[error("cannot export traces to --otlp-endpoint")]
    Exporter(#[from] opentelemetry_otlp::ExporterBuildError),
}

/// The process's telemetry.
pub struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    /// Starts logging and tracing for the process, which traces will call `service`.
    pub fn start(args: &TelemetryArgs, service: &str) -> Result<Self, TelemetryError> {
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let colour = std::io::stderr().is_terminal()
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let lines = match args.log_format {
            LogFormat::Text => lines.with_ansi(colour).with_target(false).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        // kube logs each failed request; our own line for it says more, and only once.
        let filter = EnvFilter::try_new(format!("kube_client=off,{}", args.log_level))?;

        let standard = || std::env::var("OTEL_EXPORTER_OTLP_ENDPOINT").ok();
        let endpoint = args.otlp_endpoint.clone().or_else(standard).filter(|url| !url.is_empty());
        let provider = endpoint.map(|url| provider(&url, service)).transpose()?;
        let spans = provider.as_ref().map(|provider| {
            tracing_opentelemetry::layer()
                .with_tracer(provider.tracer("moorage"))
                .with_filter(Targets::new().with_target("moorage", Level::DEBUG))
        });
        tracing_subscriber::registry().with(lines.with_filter(filter)).with(spans).init();
        Ok(Self(provider))
    }

    /// Sends the last spans, giving a collector that is down no more than a second.
    pub async fn flush(self) {
        let Some(provider) = self.0 else { return };
        let flush = move || provider.shutdown_with_timeout(Duration::from_secs(1));
        if let Ok(Err(error)) = tokio::task::spawn_blocking(flush).await {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

fn provider(endpoint: &str, service: &str) -> Result<SdkTracerProvider, TelemetryError> {
    let url = if endpoint.contains("://") { endpoint.into() } else { format!("http://{endpoint}") };
    let exporter = SpanExporter::builder().with_tonic().with_endpoint(url).build()?;
    let resource = Resource::builder().with_service_name(service.to_owned()).build();
    Ok(SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource).build())
}

/// Makes `span` a child of the caller's span, if `headers` name one.
pub(crate) fn adopt(span: &Span, headers: &HeaderMap) {
    if !span.is_disabled() {
        // This fails only when spans are logged but not exported, and then there is no trace.
        span.set_parent(TraceContextPropagator::new().extract(&HeaderExtractor(headers))).ok();
    }
}

/// Names the current span in `headers`. Without one, a caller's header passes through as it is.
pub(crate) fn propagate(headers: &mut HeaderMap) {
    TraceContextPropagator::new()
        .inject_context(&Span::current().context(), &mut HeaderInjector(headers));
}
