//! Traces, as an OTLP receiver gets them.

use std::sync::Arc;

use anyhow::{Context, Result};
use moorage_e2e::{Sandbox, eventually};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status};

use crate::volume_cache::{leader, leads};

/// Each span received, with the description of the process that sent it.
#[derive(Clone, Default)]
struct Receiver(Arc<Mutex<Vec<(String, Span)>>>);

#[tonic::async_trait]
impl TraceService for Receiver {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        for batch in request.into_inner().resource_spans {
            let sender = format!("{:?}", batch.resource);
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0.lock().extend(spans.map(|span| (sender.clone(), span)));
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

#[tokio::test]
async fn a_callers_trace_goes_on_through_the_gateway_into_volume_cache() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    let (receiver, address) = (Receiver::default(), sandbox.free_address()?);
    let server =
        tonic::transport::Server::builder().add_service(TraceServiceServer::new(receiver.clone()));
    let _server = AbortOnDropHandle::new(tokio::spawn(server.serve(address)));

    let otlp = format!("--otlp-endpoint=http://{address}");
    let cache = leader(&sandbox, &[&otlp]).await?;
    let gateway = sandbox.serve("gateway", &[&otlp, "--volume-cache", &cache.address()]).await?;
    leads(&gateway).await?;
    let (trace, caller) = ([0xab; 16], vec![0xcd; 8]);
    let header = format!("traceparent: 00-{}-{}-01", hex::encode(trace), hex::encode(&caller));
    let method = "moorage.volumecache.v1.VolumeService/ListVolumes";
    sandbox.grpcurl(&["-H", &header, &gateway.address(), method]).stdout().await?;

    let mut parent = caller;
    for service in ["moorage-gateway", "moorage-volume-cache"] {
        let span = eventually(&format!("{service} exports its span"), || async {
            let spans = receiver.0.lock();
            let found = spans
                .iter()
                .find(|(sender, span)| sender.contains(service) && span.trace_id == trace);
            Ok(found.context("not yet")?.1.clone())
        })
        .await?;
        assert_eq!((&*span.name, &span.parent_span_id), (method, &parent));
        parent = span.span_id;
    }
    Ok(())
}
