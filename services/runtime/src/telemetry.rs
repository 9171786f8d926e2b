//! Logs on standard error, and traces over OTLP.
//!
//! Spans are at the debug level, so without a collector they cost next to nothing. A trace crosses
//! from one service to the next in the W3C `traceparent` header.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use moorage_model::text::causes;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_otlp::{ExporterBuildError, SpanExporter, WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use rustls::sign::SingleCertAndKey;
use tonic::transport::{Channel, Endpoint};
use tower::BoxError;
use tracing::{Level, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

use crate::tls;

const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);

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
    Exporter(#[from] ExporterBuildError),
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

        let endpoint = endpoint(args, variable);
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

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The collector, by the flag or by OpenTelemetry's own variables, unless those switch traces off.
fn endpoint(args: &TelemetryArgs, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let is = |name, value: &str| variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
    let url = args.otlp_endpoint.clone().or_else(|| variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"));
    let url =
        url.or_else(|| variable("OTEL_EXPORTER_OTLP_ENDPOINT")).filter(|url| !url.is_empty())?;
    let url = if url.contains("://") { url } else { format!("http://{url}") };
    (!is("OTEL_SDK_DISABLED", "true") && !is("OTEL_TRACES_EXPORTER", "none")).then_some(url)
}

fn provider(url: &str, service: &str) -> Result<SdkTracerProvider, TelemetryError> {
    let mut exporter = SpanExporter::builder().with_tonic();
    if url.starts_with("https://") {
        let unusable = |error: BoxError| ExporterBuildError::InternalFailure(causes(&*error));
        exporter = exporter.with_channel(tls_channel(url).map_err(unusable)?);
    } else {
        exporter = exporter.with_endpoint(url);
    }
    let name = variable("OTEL_SERVICE_NAME").unwrap_or_else(|| service.into());
    let provider = SdkTracerProvider::builder().with_batch_exporter(exporter.build()?);
    Ok(provider.with_resource(Resource::builder().with_service_name(name).build()).build())
}

fn tls_channel(url: &str) -> Result<Channel, BoxError> {
    let file = |name: &str| {
        let names = ["TRACES_", ""].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{name}"));
        let read = |path: String| std::fs::read(&path).map_err(|error| format!("{path}: {error}"));
        names.iter().find_map(|name| variable(name)).map(read).transpose()
    };
    let mut client =
        file("CERTIFICATE")?.map_or_else(tls::public_client, |pem| tls::client(&pem))?;
    if let Some((chain, key)) = file("CLIENT_CERTIFICATE")?.zip(file("CLIENT_KEY")?) {
        let own = SingleCertAndKey::from(tls::certified_key(&chain, &key)?);
        client.client_auth_cert_resolver = Arc::new(own);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let timeout = variable("OTEL_EXPORTER_OTLP_TIMEOUT").and_then(|millis| millis.parse().ok());
    let endpoint = Endpoint::from_shared(url.to_owned())?
        .timeout(timeout.map_or(EXPORT_TIMEOUT, Duration::from_millis));
    Ok(endpoint.connect_with_connector_lazy(HttpsConnector::from((tcp, client))))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_variables_name_the_collector_and_switch_it_off() {
        let args = TelemetryArgs {
            log_format: LogFormat::Text,
            log_level: String::new(),
            otlp_endpoint: None,
        };
        for (name, value, expected) in [
            ("OTEL_SDK_DISABLED", "false", Some("https://all")),
            ("OTEL_SDK_DISABLED", "TRUE", None),
            ("OTEL_TRACES_EXPORTER", "none", None),
            ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "traces:4317", Some("http://traces:4317")),
        ] {
            let set = [(name, value), ("OTEL_EXPORTER_OTLP_ENDPOINT", "https://all")];
            let variable =
                |wanted: &str| set.iter().find(|it| it.0 == wanted).map(|it| it.1.into());
            assert_eq!(endpoint(&args, variable).as_deref(), expected, "{name}={value}");
        }
    }
}
