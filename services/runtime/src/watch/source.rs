//! The HTTP requests behind a watch, each under a deadline.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::header::{ACCEPT, CONTENT_TYPE};
use http_body_util::BodyExt;
use kube::client::Body;
use moorage_model::object::Encoded;
use moorage_model::text::clip;
use moorage_model::wire;
use tokio::time::{Instant, timeout, timeout_at};

use super::encoding::{Encoding, Event};
use super::list::ListDecoder;
use crate::cluster::{ApiError, Cluster, TimeAllowed, request};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
/// The size of a page that is held whole, and of any list's first.
pub(super) const SMALL_PAGE: u32 = 500;
/// What pages grow to where they are cut as they arrive. For each page the API server's cache goes through
/// all that is left of the list, so small pages cost it many times more.
const LARGE_PAGE: u32 = 10_000;
/// How many bytes of a page are gathered before they are cut.
const PIECE: usize = 128 << 10;
/// How long a watch may stay silent after it should have ended.
const WATCH_GRACE: Duration = Duration::from_secs(5);

/// The objects of one kind in one cluster.
#[derive(Clone)]
pub struct Source {
    pub(super) cluster: Cluster,
    api_version: &'static str,
    kind: &'static str,
    plural: &'static str,
    json_only: bool,
    /// The API server's parameter, and its value.
    selector: Option<(&'static str, String)>,
    pub(super) namespace: Option<String>,
    /// Set once the API server has shown it.
    pub(super) is_cluster_scoped: Arc<AtomicBool>,
    /// When the store was last seen at a version that a caller named, and which.
    pub(super) reached: Arc<tokio::sync::Mutex<Option<(Instant, u64)>>>,
}

impl Source {
    /// The objects of a built-in kind, in all namespaces.
    pub fn of<K: k8s_openapi::Resource>(cluster: &Cluster) -> Self {
        Self::custom(cluster, K::API_VERSION, K::KIND, K::URL_PATH_SEGMENT)
    }

    /// The objects of a custom kind, in all namespaces.
    pub fn custom(
        cluster: &Cluster,
        api_version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self {
            cluster: cluster.clone(),
            api_version,
            kind,
            plural,
            namespace: None,
            json_only: false,
            selector: None,
            is_cluster_scoped: Arc::default(),
            reached: Arc::default(),
        }
    }

    /// Only the objects in `namespace`.
    pub fn within(mut self, namespace: &str) -> Self {
        self.namespace = Some(namespace.to_owned());
        self
    }

    /// Only the objects that match a field selector.
    #[doc(hidden)]
    pub fn with_fields(self, selector: String) -> Self {
        Self { selector: Some(("fieldSelector", selector)), ..self }
    }

    /// Only the objects that match a label selector.
    #[doc(hidden)]
    pub fn with_labels(self, selector: String) -> Self {
        Self { selector: Some(("labelSelector", selector)), ..self }
    }

    /// Asks for JSON even where the API server has protobuf.
    #[doc(hidden)]
    pub fn in_json(self) -> Self {
        Self { json_only: true, ..self }
    }

    /// The kind, as Kubernetes spells it.
    pub fn kind(&self) -> &'static str {
        self.kind
    }

    /// The resource as RBAC and CRDs name it, such as `csinodes.storage.k8s.io`.
    pub(super) fn qualified_name(&self) -> String {
        match self.api_version.split_once('/') {
            Some((group, _)) => format!("{}.{group}", self.plural),
            None => self.plural.to_owned(),
        }
    }

    /// What a failed list or watch means for whoever runs Moorage.
    pub fn explain(&self, error: &ApiError) -> String {
        let resource = self.qualified_name();
        match error.code() {
            Some(404) if self.api_version.starts_with("moorage.io/") => format!(
                "the CRD {resource} is missing; install it with `moorage crds | kubectl apply -f -`"
            ),
            Some(404) => format!("the API server does not serve {resource}"),
            Some(403) => format!("RBAC must allow list and watch on {resource}: {error}"),
            Some(401) => format!("the API server does not accept our credentials: {error}"),
            _ => error.to_string(),
        }
    }

    /// One page of a consistent list: the first if `token` is empty.
    pub async fn list(&self, token: &str) -> Result<Page, ApiError> {
        self.page(&[("limit", &SMALL_PAGE.to_string()), ("continue", token)]).await
    }

    pub(super) async fn page(&self, query: &[(&str, &str)]) -> Result<Page, ApiError> {
        let (mut arriving, mut objects) = (self.open_with(query, SMALL_PAGE).await?, Vec::new());
        loop {
            let (more, end) = arriving.next().await?;
            objects.extend(more);
            if let Some(wire::ListMeta { resource_version, r#continue }) = end {
                return Ok(Page { objects, version: resource_version, token: r#continue });
            }
        }
    }

    /// Like [`Self::list`], but the page has `size` objects, to be taken as they arrive.
    pub(super) async fn open(&self, token: &str, size: u32) -> Result<PageStream, ApiError> {
        self.open_with(&[("limit", &size.to_string()), ("continue", token)], size).await
    }

    async fn open_with(&self, query: &[(&str, &str)], size: u32) -> Result<PageStream, ApiError> {
        let due = Instant::now() + self.cluster.page_timeout;
        let (encoding, body) = self.get(query, self.cluster.page_timeout).await?;
        let next_size = match encoding {
            Encoding::Protobuf => LARGE_PAGE.min(size * 4),
            Encoding::Json => SMALL_PAGE,
        };
        Ok(PageStream { decoder: ListDecoder::new(encoding), body, due, next_size })
    }

    /// Has every watch of this kind in the process list again soon. Call it when what was read from
    /// the API stays different from what the watch has shown.
    #[doc(hidden)]
    pub fn request_relist(&self) {
        self.cluster.watches.relists.lock().entry(self.kind).or_default().send_replace(());
    }

    pub(super) fn relist_requests(&self) -> tokio::sync::watch::Receiver<()> {
        self.cluster.watches.relists.lock().entry(self.kind).or_default().subscribe()
    }

    /// A watch that the API server is asked to end after `length`. A quiet watch and a dead
    /// connection look alike, but only the quiet one ends on time.
    pub(super) async fn watch(&self, version: &str, length: Duration) -> Result<Events, ApiError> {
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &length.as_secs().to_string()),
        ];
        let (encoding, body) = self.get(&query, WATCH_GRACE * 2).await?;
        let due = Instant::now() + length;
        Ok(Events { encoding, body, buffer: BytesMut::new(), due, failure: None })
    }

    async fn get(
        &self,
        query: &[(&str, &str)],
        deadline: Duration,
    ) -> Result<(Encoding, Body), ApiError> {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let scope = self.namespace.as_ref().map_or_else(String::new, |namespace| {
            let escaped: String = form_urlencoded::byte_serialize(namespace.as_bytes()).collect();
            format!("/namespaces/{escaped}")
        });
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(query)
            .extend_pairs(&self.selector)
            .finish();
        let json = "application/json";
        let accepted = if self.json_only { json.into() } else { format!("{PROTOBUF}, {json}") };
        let get = http::Request::get(format!(
            "/{root}/{}{scope}/{}?{query}",
            self.api_version, self.plural
        ))
        .header(ACCEPT, accepted)
        .extension(TimeAllowed(deadline))
        .body(Body::empty())
        .map_err(kube::Error::HttpError)?;

        let client = self.cluster.client();
        let response =
            timeout(deadline, client.send(get)).await.map_err(|_| ApiError::TimedOut)??;
        let (head, body) = response.into_parts();
        let encoding = match head.headers.get(CONTENT_TYPE) {
            Some(kind) if kind.as_bytes().starts_with(PROTOBUF.as_bytes()) => Encoding::Protobuf,
            _ => Encoding::Json,
        };
        if head.status.is_success() {
            return Ok((encoding, body));
        }
        let message = refusal(encoding, request(body.collect_bytes()).await?);
        Err(ApiError::Refused { code: head.status.as_u16(), message })
    }
}

/// The words in an error response, which a proxy may have written as plain text.
fn refusal(encoding: Encoding, body: Bytes) -> String {
    match encoding.object(body.clone()).and_then(|object| object.slim::<wire::Status>()) {
        Ok(status) => status.message,
        Err(_) => clip(String::from_utf8_lossy(&body).trim(), 200).into_owned(),
    }
}

/// One page of a list.
pub struct Page {
    /// The objects.
    pub objects: Vec<Encoded>,
    /// The version that the whole list is at.
    pub version: String,
    /// Fetches the next page; empty on the last.
    pub token: String,
}

/// A page that is on its way.
pub(super) struct PageStream {
    decoder: ListDecoder,
    body: Body,
    due: Instant,
    /// What to ask for as the size of the page after it.
    pub next_size: u32,
}

impl PageStream {
    /// The next objects, and with the last of them the page's metadata.
    pub async fn next(&mut self) -> Result<(Vec<Encoded>, Option<wire::ListMeta>), ApiError> {
        let piece = async {
            let enough = self.decoder.buffer.len() + PIECE;
            while self.decoder.buffer.len() < enough {
                let Some(frame) = self.body.frame().await else {
                    let (objects, metadata) = self.decoder.finish()?;
                    return Ok((objects, Some(metadata)));
                };
                self.decoder.buffer.extend_from_slice(&frame?.into_data().unwrap_or_default());
            }
            Ok((self.decoder.cut()?, None))
        };
        timeout_at(self.due, piece).await.map_err(|_| ApiError::TimedOut)?
    }
}

/// An open watch.
pub(super) struct Events {
    encoding: Encoding,
    body: Body,
    buffer: BytesMut,
    /// When the API server should end it.
    due: Instant,
    /// An error that arrived behind good events, which go first.
    failure: Option<ApiError>,
}

impl Events {
    /// The next events, or `None` at the watch's orderly end. Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> Result<Option<Vec<Event>>, ApiError> {
        loop {
            let mut events = Vec::new();
            while self.failure.is_none()
                && let Some(frame) = self.encoding.frame(&mut self.buffer)
            {
                match self.encoding.event(frame) {
                    Ok(event) => events.push(event),
                    Err(error) => self.failure = Some(error),
                }
            }
            if !events.is_empty() {
                return Ok(Some(events));
            }
            if let Some(error) = self.failure.take() {
                return Err(error);
            }
            // A backlog that is still arriving after the end is no stall.
            let deadline = self.due.max(Instant::now()) + WATCH_GRACE;
            match timeout_at(deadline, self.body.frame()).await {
                // This process was frozen, and anything may have happened meanwhile.
                Ok(None) if Instant::now() > deadline => return Err(ApiError::TimedOut),
                Ok(Some(frame)) => {
                    self.buffer.extend_from_slice(&frame?.into_data().unwrap_or_default())
                }
                Ok(None) => return Ok(None),
                Err(_) => return Err(ApiError::TimedOut),
            }
        }
    }
}
