//! The page: a read-only map of the cluster, for a browser.
//!
//! Its files are in `gateway/page`, and are served as they are written. They hold nothing of the
//! cluster, so anyone may fetch them. The page then asks the [`views`] again and again. Each of
//! those requests meets the port's guard, and is answered with its caller's rights alone.

mod tile;
mod views;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::{CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use moorage_proto::nodehealth::v1::node_health_service_client::NodeHealthServiceClient;
use moorage_proto::nodehealth::v1::{ListNodeFailuresRequest, ListNodeFailuresResponse};
use moorage_runtime::access::Pass;
use moorage_runtime::paging::drain;
use moorage_runtime::server::Api;
use moorage_runtime::{Connection, Peer, connection};
use tonic::{Code, Status};

use self::views::View;

/// No script, style or request but this port's own, and no text ever turned into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// The path, media type and text of each file.
macro_rules! files {
    ($($media:literal: $($name:literal)+;)+) => {
        &[
            ("/", "text/html; charset=utf-8", include_str!("../../page/index.html")),
            $($((concat!("/ui/", $name), $media, include_str!(concat!("../../page/", $name))),)+)+
        ]
    };
}

const FILES: &[(&str, &str, &str)] = files! {
    "text/css; charset=utf-8": "page.css";
    "image/svg+xml": "icon.svg";
    "text/javascript; charset=utf-8": "main.js" "detail.js" "dom.js" "failovers.js" "feed.js"
        "findings.js" "map.js" "search.js" "status.js" "words.js";
};

const VIEWS: [(&str, View); 5] = [
    ("/ui/nodes", View::Nodes),
    ("/ui/findings", View::Findings),
    ("/ui/failures", View::Failures),
    ("/ui/search", View::Search),
    ("/ui/why", View::Why),
];

/// What the page shows.
#[tonic::async_trait]
pub trait Backend: Send + Sync + 'static {
    /// The way to `VolumeService`, in the name of `caller`.
    fn volume_cache(&self, caller: Pass) -> Connection;

    /// Every NodeFailure that `caller` may see. NOT_FOUND says that none are kept, and why.
    async fn failures(&self, caller: Pass) -> Result<ListNodeFailuresResponse, Status>;

    /// What the answers are about.
    fn about(&self) -> About {
        About::default()
    }
}

/// What a [`Backend`]'s answers are about. The default is the gateway's own cluster, now.
#[derive(Clone, Debug, Default)]
pub struct About {
    /// The source, for people.
    pub source: String,
    /// The time of a dump.
    pub frozen_at: Option<jiff::Timestamp>,
    /// No Node was looked at, so one that is absent may well exist.
    pub lacks_nodes: bool,
}

/// The services behind a gateway.
pub(crate) struct Services {
    pub volume_cache: Peer,
    pub node_health: Peer,
}

#[tonic::async_trait]
impl Backend for Services {
    fn volume_cache(&self, caller: Pass) -> Connection {
        connection(self.volume_cache.speaking_for(caller))
    }

    async fn failures(&self, caller: Pass) -> Result<ListNodeFailuresResponse, Status> {
        ask_for_failures(connection(self.node_health.speaking_for(caller))).await
    }
}

/// Every page of `ListNodeFailures`, as one.
pub async fn ask_for_failures(server: Connection) -> Result<ListNodeFailuresResponse, Status> {
    let mut client = NodeHealthServiceClient::new(server);
    drain(async move |page_token| {
        let page_size = views::PAGE_SIZE;
        let request = ListNodeFailuresRequest { page_size, page_token, ..Default::default() };
        client.list_node_failures(request).await
    })
    .await
}

/// Adds the page's routes to `api`.
pub fn mount(api: Api, backend: impl Backend) -> Api {
    let api = FILES.iter().fold(api, |api, &(path, media, text)| {
        api.http(path, get(async move || (HEADERS, [(CONTENT_TYPE, media)], text)))
    });
    let backend = Arc::new(backend);
    VIEWS.into_iter().fold(api, |api, (path, view)| {
        let backend = backend.clone();
        let handler = async move |request: Request| {
            let (head, _) = request.into_parts();
            let query = head.uri.query().unwrap_or_default();
            let response = match view.show(&*backend, Pass::of(&head.extensions), query).await {
                Ok(json) => unless_known(json.into(), head.headers.get(IF_NONE_MATCH)),
                Err(status) => (http_status(&status), status.message().to_owned()).into_response(),
            };
            (HEADERS, response)
        };
        api.http(path, get(handler))
    })
}

/// `json`, unless the page has it already, which is how most of its requests end.
fn unless_known(json: Bytes, known: Option<&http::HeaderValue>) -> Response {
    let mut hasher = DefaultHasher::new();
    json.hash(&mut hasher);
    let tag = format!("\"{:x}\"", hasher.finish());
    if known.is_some_and(|known| *known == tag) {
        return (StatusCode::NOT_MODIFIED, [(ETAG, tag)]).into_response();
    }
    ([(CONTENT_TYPE, "application/json")], [(ETAG, tag)], json).into_response()
}

fn http_status(status: &Status) -> StatusCode {
    match status.code() {
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::NotFound => StatusCode::NOT_FOUND,
        // It is this process that a service refused, so another token in the browser would not help.
        Code::Unauthenticated | Code::PermissionDenied => StatusCode::BAD_GATEWAY,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}
