//! Calling a gateway, either plainly or over TLS with a token.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use moorage_e2e::{Authority, Service, http_send};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::body::Body;
use tonic::client::GrpcService;
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;

#[derive(Clone)]
pub struct Client {
    address: SocketAddr,
    channel: Channel,
    authorization: Option<HeaderValue>,
}

impl Client {
    pub fn plain(gateway: &Service) -> Self {
        Self { address: gateway.socket_address(), channel: gateway.channel(), authorization: None }
    }

    pub fn secured(gateway: &Service, authority: &Authority, token: &str) -> Result<Self> {
        let config = moorage_runtime::tls::client(authority.pem().as_bytes());
        let tls = TlsConnector::from(Arc::new(config.map_err(|error| anyhow!(error))?));
        let address = gateway.socket_address();
        let connect = tower::service_fn(move |_| {
            let tls = tls.clone();
            async move {
                let socket = TcpStream::connect(address).await?;
                socket.set_nodelay(true)?;
                tls.connect(address.ip().into(), socket).await.map(TokioIo::new)
            }
        });
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?;
        let channel = endpoint.connect_with_connector_lazy(connect);
        Ok(Self { address, channel, authorization: Some(format!("Bearer {token}").try_into()?) })
    }

    /// What a generated gRPC client is made from.
    pub fn transport(&self) -> impl Transport + use<> {
        let authorization = self.authorization.clone();
        self.channel.clone().map_request(move |mut request: Request<Body>| {
            request.headers_mut().extend(authorization.clone().map(|it| (AUTHORIZATION, it)));
            request
        })
    }

    /// The answer to a POST: by HTTP/2 over TLS and otherwise by HTTP/1.1, as kube-scheduler asks.
    pub async fn post(&self, path: &str, body: &str) -> Result<String> {
        let request = Request::post(path);
        let (status, answer) = match &self.authorization {
            None => {
                let response = http_send(self.address, request.body(body.to_owned())?).await?;
                (response.status(), response.into_body())
            }
            Some(authorization) => {
                let body = Body::new(Full::new(Bytes::from(body.to_owned())));
                let request = request.header(AUTHORIZATION, authorization).body(body)?;
                let (head, body) = self.channel.clone().oneshot(request).await?.into_parts();
                (head.status, String::from_utf8(body.collect().await?.to_bytes().into())?)
            }
        };
        ensure!(status.is_success(), "{path} answered {status}: {answer}");
        Ok(answer)
    }
}

pub trait Transport:
    GrpcService<Body, ResponseBody = Body, Error = tonic::transport::Error, Future: Send> + Send
{
}

impl<T> Transport for T where
    T: GrpcService<Body, ResponseBody = Body, Error = tonic::transport::Error, Future: Send> + Send
{
}
