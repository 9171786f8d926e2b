//! A tonic server whose one call does nothing: the most that `PodExists` could reach.

use std::convert::Infallible;
use std::net::SocketAddr;

use anyhow::Result;
use moorage_proto::volumecache::v1::{PodExistsRequest, PodExistsResponse};
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::transport::Server;
use tonic::{Request, Response};
use tonic_prost::ProstCodec;
use tower::service_fn;

#[derive(clap::Args)]
pub struct Args {
    listen: SocketAddr,
}

pub async fn run(Args { listen }: Args) -> Result<()> {
    let service = service_fn(async |request: http::Request<Body>| {
        let handler = service_fn(async |_: Request<PodExistsRequest>| {
            let reply = PodExistsResponse { exists: true, observed: true, ..Default::default() };
            Ok(Response::new(reply))
        });
        Ok::<_, Infallible>(Grpc::new(ProstCodec::default()).unary(handler, request).await)
    });
    Ok(Server::builder().serve(listen, service).await?)
}
