//! Callers who may read one namespace, and no other.
//!
//! The port reads the namespace from the request and asks RBAC about it. It then names it in a
//! header, which travels with the call to the handler. The handler confines its answer, and sends
//! the header back to say so: an answer without it is withheld, as an older replica's would be.
//! The header can only narrow an answer, so it is believed from anyone.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use http_body_util::{BodyExt, Full, Limited};
use moorage_model::selector::is_dns_label;
use moorage_proto::volumecache::v1::explain_request::Subject;
use moorage_proto::volumecache::v1::{
    ExplainRequest, ListFindingsRequest, SearchRequest, WatchFindingsRequest,
};
use prost::Message;
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::MetadataMap;

use super::refusal::Refusal;
use crate::call::Request;

pub(crate) const HEADER: HeaderName = HeaderName::from_static("moorage-namespace");

const SERVICE: &str = "/moorage.volumecache.v1.VolumeService/";
/// The page's views that make only those calls.
const VIEWS: [&str; 4] = ["/ui/findings", "/ui/history", "/ui/search", "/ui/why"];

/// These requests are read before their sender is known to have any permission.
const LARGEST_REQUEST: usize = 16 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// A request that may be about one namespace.
pub trait Namespaced {
    /// That namespace, or the empty one.
    fn namespace(&self) -> &str;
}

impl Namespaced for ExplainRequest {
    fn namespace(&self) -> &str {
        self.subject.as_ref().map_or("", Subject::namespace)
    }
}

impl Namespaced for Subject {
    fn namespace(&self) -> &str {
        match self {
            Self::Pod(key) | Self::Claim(key) => moorage_model::name::split_key(key).0,
            Self::Workload(workload) => &workload.namespace,
            Self::Selector(selector) => &selector.namespace,
            Self::Namespace(name) => name,
            Self::PersistentVolume(_) | Self::Node(_) => "",
        }
    }
}

macro_rules! by_field {
    ($($request:ty),*) => {$(
        impl Namespaced for $request {
            fn namespace(&self) -> &str {
                &self.namespace
            }
        }
    )*};
}
by_field!(ListFindingsRequest, WatchFindingsRequest, SearchRequest);

/// Reads the namespace out of a request's body.
type Decoder = fn(&[u8]) -> Option<String>;

fn decoder(path: &str) -> Option<Decoder> {
    fn decode<M: Message + Default + Namespaced>(body: &[u8]) -> Option<String> {
        // Five bytes of framing precede the message.
        Some(M::decode(body.get(5..)?).ok()?.namespace().into())
    }
    Some(match path.strip_prefix(SERVICE)? {
        "Explain" => decode::<ExplainRequest>,
        "ListFindings" => decode::<ListFindingsRequest>,
        "WatchFindings" => decode::<WatchFindingsRequest>,
        "Search" => decode::<SearchRequest>,
        _ => return None,
    })
}

/// Whether a permission in one namespace can be enough for a request to `path`.
pub(super) fn may_suffice(path: &str) -> bool {
    decoder(path).is_some() || VIEWS.contains(&path)
}

/// The namespace that `request` is about, if it is about one.
pub(super) async fn of(request: &mut Request) -> Option<HeaderValue> {
    let namespace = match decoder(request.uri().path()) {
        Some(decode) => {
            let body = Limited::new(std::mem::take(request.body_mut()), LARGEST_REQUEST).collect();
            let bytes = tokio::time::timeout(REQUEST_TIMEOUT, body).await.ok()?.ok()?.to_bytes();
            *request.body_mut() = Body::new(Full::new(bytes.clone()));
            decode(&bytes)?
        }
        None => {
            let mut pairs = form_urlencoded::parse(request.uri().query()?.as_bytes());
            match request.uri().path() {
                "/ui/why" => pairs.next()?.1.split_once('/')?.0.to_owned(),
                _ => pairs.find(|(key, _)| key == "namespace")?.1.into_owned(),
            }
        }
    };
    Some(namespace).filter(|it| is_dns_label(it))?.try_into().ok()
}

/// Refuses to pass a call on unless it is about `namespace`, as even an error may say too much.
pub(crate) fn check_request(
    path: &str,
    body: &[u8],
    namespace: &HeaderValue,
) -> Result<(), Status> {
    let asked = decoder(path).and_then(|decode| decode(body));
    asked.filter(|it| namespace == it).map(drop).ok_or_else(unconfined)
}

/// Whether an answer is an error, or says that it is confined to `namespace`.
pub(crate) fn is_confined(answer: &HeaderMap, namespace: &HeaderValue) -> bool {
    answer.contains_key("grpc-status") || answer.get(HEADER) == Some(namespace)
}

/// The refusal of what cannot be confined.
pub(crate) fn unconfined() -> Status {
    let why = "this cannot be answered for one namespace; it needs moorage-read cluster-wide";
    Refusal::Forbidden(why.into()).into()
}

/// The namespace to which the answer to `request` must be confined, if any, and the metadata that
/// says that it is.
pub fn confinement<T: Namespaced>(
    request: &tonic::Request<T>,
) -> Result<Option<(String, MetadataMap)>, Status> {
    let Some(header) = request.metadata().as_ref().get(HEADER) else { return Ok(None) };
    let namespace = request.get_ref().namespace();
    if namespace.is_empty() || header != namespace {
        return Err(unconfined());
    }
    let echo = MetadataMap::from_headers(HeaderMap::from_iter([(HEADER, header.clone())]));
    Ok(Some((namespace.into(), echo)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_views_namespace_is_named_or_is_that_of_a_key() {
        for (query, expected) in [
            ("search?text=a/b&namespace=shop", Some("shop")),
            ("search?text=a/b", None),
            ("why?pod=shop%2Fdb&namespace=bank", Some("shop")),
            ("why?node=a&namespace=shop", None),
            ("findings?namespace=Shop%0A", None),
            ("why?pod=/db", None),
        ] {
            let mut request = http::Request::get(format!("/ui/{query}")).body(Body::empty());
            let found = of(request.as_mut().unwrap()).await;
            assert_eq!(found.as_ref().map(|it| it.to_str().unwrap()), expected, "{query}");
        }
    }

    #[test]
    fn a_handler_refuses_a_request_about_another_namespace_than_the_ports() {
        let asked = |namespace: &str| {
            let search = SearchRequest { namespace: namespace.into(), ..Default::default() };
            let mut request = tonic::Request::new(search);
            request.metadata_mut().insert("moorage-namespace", "shop".parse().unwrap());
            confinement(&request).map(|it| it.unwrap().1.into_headers())
        };
        assert!(asked("").is_err() && asked("bank").is_err());
        let shop = HeaderValue::from_static("shop");
        assert!(is_confined(&asked("shop").unwrap(), &shop));
        assert!(!is_confined(&HeaderMap::new(), &shop));
    }
}
