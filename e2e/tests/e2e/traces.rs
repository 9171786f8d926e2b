//! Traces, as an OTLP receiver gets them.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use moorage_e2e::{Sandbox, eventually, objects};
use moorage_proto::volumecache::v1::ListVolumesRequest;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status};

use crate::volume_cache::leads;

#[derive(Clone, Default)]
struct Receiver {
    /// Each span received, with the description of the process that sent it.
    spans: Arc<Mutex<Vec<(String, Span)>>>,
    /// It takes spans, and never answers.
    hangs: bool,
}

impl Receiver {
    /// Serves until the handle is dropped, and returns the flag that names it.
    fn serve(&self, sandbox: &Sandbox) -> Result<(String, AbortOnDropHandle<impl Sized + use<>>)> {
        let address = sandbox.free_address()?;
        let server =
            tonic::transport::Server::builder().add_service(TraceServiceServer::new(self.clone()));
        let server = AbortOnDropHandle::new(tokio::spawn(server.serve(address)));
        Ok((format!("--otlp-endpoint=http://{address}"), server))
    }
}

/// Ends TLS with the API server's certificate in front of the collector of `flag`, and returns its URL.
async fn behind_tls(
    sandbox: &Sandbox,
    flag: &str,
) -> Result<(String, AbortOnDropHandle<Result<()>>)> {
    let collector = flag.rsplit('/').next().unwrap_or_default().to_owned();
    let (address, tls) = (sandbox.free_address()?, sandbox.tls_acceptor()?);
    let listener = TcpListener::bind(address).await?;
    let relay = tokio::spawn(async move {
        loop {
            let mut client = tls.accept(listener.accept().await?.0).await?;
            copy_bidirectional(&mut client, &mut TcpStream::connect(&collector).await?).await.ok();
        }
    });
    Ok((format!("https://{address}"), AbortOnDropHandle::new(relay)))
}

#[tonic::async_trait]
impl TraceService for Receiver {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        for batch in request.into_inner().resource_spans {
            let sender = format!("{:?}", batch.resource);
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.spans.lock().extend(spans.map(|span| (sender.clone(), span)));
        }
        if self.hangs {
            std::future::pending::<()>().await;
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

#[tokio::test]
async fn a_callers_trace_spans_the_gateway_node_health_and_volume_cache() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    sandbox.create(&objects::node("n1")).await?;
    let receiver = Receiver::default();
    let (otlp, _server) = receiver.serve(&sandbox)?;

    let ((url, _relay), ca) = (behind_tls(&sandbox, &otlp).await?, sandbox.folder().join("ca.crt"));
    let env = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*url),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", &ca.to_string_lossy()),
    ];
    let cache = sandbox.serve_with_env("volume-cache", &[], &env).await?;
    leads(&cache).await?;
    let health = sandbox.serve("node-health", &[&otlp, "--volume-cache", &cache.address()]).await?;
    let gateway = sandbox.serve("gateway", &[&otlp, "--node-health", &health.address()]).await?;
    gateway.serving("moorage.nodehealth.v1.NodeHealthService").await?;
    let (trace, caller) = ([0xab; 16], vec![0xcd; 8]);
    let header = format!("traceparent: 00-{}-{}-01", hex::encode(trace), hex::encode(&caller));
    let method = "moorage.nodehealth.v1.NodeHealthService/GetNodeHealth";
    let call = ["-H", &header, "-d", r#"{"node": "n1"}"#, &gateway.address(), method];
    sandbox.grpcurl(&call).stdout().await?;

    let mut parent = caller;
    for (service, name) in [
        ("moorage-gateway", method),
        ("moorage-node-health", method),
        ("moorage-node-health", "list a node's volumes"),
        ("moorage-volume-cache", "moorage.volumecache.v1.VolumeService/ListVolumes"),
    ] {
        let span = eventually(&format!("{service} exports {name}"), || async {
            let spans = receiver.spans.lock();
            let found = spans.iter().find(|(sender, span)| {
                sender.contains(service) && span.trace_id == trace && span.name == name
            });
            Ok(found.context("not yet")?.1.clone())
        })
        .await?;
        assert_eq!(span.parent_span_id, parent, "the parent of {name} in {service}");
        parent = span.span_id;
    }
    Ok(())
}

/// The export is never given up and the queue behind it overflows, so a call or an exit that waited
/// for either would never end.
#[tokio::test]
async fn a_collector_that_hangs_or_is_gone_holds_up_no_call_and_no_exit() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    let receiver = Receiver { hangs: true, ..Receiver::default() };
    let (hanging, _server) = receiver.serve(&sandbox)?;
    let gone = format!("--otlp-endpoint=http://{}", sandbox.free_address()?);
    let env = [("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"), ("OTEL_BSP_MAX_QUEUE_SIZE", "16")];
    let cache = sandbox.serve_with_env("volume-cache", &[&hanging], &env).await?;
    let args = [&gone, "--volume-cache", &cache.address()];
    let gateway = sandbox.serve_with_env("gateway", &args, &env).await?;
    leads(&gateway).await?;

    let client = VolumeServiceClient::new(gateway.channel());
    eventually("500 calls are answered while the first export hangs", || async {
        let before = receiver.spans.lock().len();
        for _ in 0..500 {
            client.clone().list_volumes(ListVolumesRequest::default()).await?;
        }
        ensure!(before > 0 && receiver.spans.lock().len() == before, "no export hangs");
        Ok(())
    })
    .await?;
    for service in [gateway, cache] {
        assert!(service.terminate().await?.success());
    }
    Ok(())
}
