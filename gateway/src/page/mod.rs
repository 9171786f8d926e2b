//! The page: a read-only map of the cluster, for a browser.
//!
//! Its files are in `gateway/page`, and are served as they are written. They hold nothing of the
//! cluster, so anyone may fetch them. The page then asks the `views` again and again. Each of
//! those requests meets the port's guard, and is answered with its caller's permissions alone.

mod backend;
mod query;
mod tile;
mod views;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::{CONTENT_TYPE, ETAG, HOST, IF_NONE_MATCH};
use http::uri::Authority;
use moorage_runtime::access::AuthContext;
use moorage_runtime::server::Api;
use tonic::{Code, Status};

pub(crate) use self::backend::Services;
pub use self::backend::{About, Backend, ask_for_failures};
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
    "text/css; charset=utf-8": "page.css" "header.css" "findings.css" "map.css" "detail.css";
    "image/svg+xml": "icon.svg";
    "text/javascript; charset=utf-8": "main.js" "detail.js" "dom.js" "failovers.js" "feed.js"
        "findings.js" "map.js" "search.js" "status.js" "words.js"
        "cards.js" "chains.js" "filter.js" "history.js" "plan.js";
};

const VIEWS: [(&str, View); 8] = [
    ("/ui/nodes", View::Nodes),
    ("/ui/marks", View::Marks),
    ("/ui/findings", View::Findings),
    ("/ui/history", View::History),
    ("/ui/failures", View::Failures),
    ("/ui/search", View::Search),
    ("/ui/why", View::Why),
    ("/ui/plan", View::Plan),
];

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
            let (caller, address) = (AuthContext::of(&head.extensions), address(&head));
            let response = match view.show(&*backend, caller, address.as_deref(), query).await {
                Ok(json) => unless_known(json.into(), head.headers.get(IF_NONE_MATCH)),
                Err(status) => (http_status(&status), status.message().to_owned()).into_response(),
            };
            (HEADERS, response)
        };
        api.http(path, get(handler))
    })
}

/// The `HOST:PORT` that the browser asked, as one word for a shell.
fn address(head: &http::request::Parts) -> Option<String> {
    let header = || head.headers.get(HOST)?.to_str().ok()?.parse().ok();
    let authority: Authority = head.uri.authority().cloned().or_else(header)?;
    let (host, port) = (authority.host(), authority.port_u16().unwrap_or(443));
    let is_plain = host.chars().all(|c| c.is_ascii_alphanumeric() || "-.:[]".contains(c));
    let quote = if host.starts_with('[') { "'" } else { "" };
    is_plain.then(|| format!("{quote}{host}:{port}{quote}"))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_one_word_for_a_shell_or_is_left_out() {
        for (host, expected) in [
            ("127.0.0.1:7470", Some("127.0.0.1:7470")),
            ("moorage.example", Some("moorage.example:443")),
            ("[::1]:7470", Some("'[::1]:7470'")),
            ("a;b:1", None),
        ] {
            let request = http::Request::get("/ui/why").header(HOST, host).body(()).unwrap();
            assert_eq!(address(&request.into_parts().0).as_deref(), expected);
        }
    }
}
