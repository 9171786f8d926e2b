//! Keeps web pages out.
//!
//! A page can make its visitor's browser post to any port, loopback included. The browser then
//! sends the page's `Origin`. A page can also have its own name resolve to 127.0.0.1, and then it
//! is the `Host` that gives it away.

use std::net::IpAddr;

use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use moorage_model::text::clip;

use super::refusal::Refusal;
use crate::call::Request;

/// The `HOST[:PORT]` that a request is addressed to. HTTP/2 has it in the URI.
fn addressee(request: &Request) -> &str {
    let header = || request.headers().get(HOST)?.to_str().ok();
    request.uri().authority().map(Authority::as_str).or_else(header).unwrap_or_default()
}

/// Refuses what a page from anywhere but this very port has sent.
pub(super) fn check_origin(request: &Request) -> Result<(), Refusal> {
    for origin in request.headers().get_all(ORIGIN) {
        let origin = origin.to_str().unwrap_or_default();
        let site = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
        if !site.is_some_and(|site| site.eq_ignore_ascii_case(addressee(request))) {
            let origin = clip(origin, 100);
            return Err(Refusal::Foreign(format!("web pages from {origin:?} may not call here")));
        }
    }
    Ok(())
}

/// Refuses what is addressed neither to loopback nor to `listen`, the `HOST:PORT` that is served.
pub(super) fn check_host(request: &Request, listen: &str) -> Result<(), Refusal> {
    let host = host_of(addressee(request));
    let is_ours = match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback(),
        Err(_) => ["localhost", host_of(listen)].iter().any(|ours| host.eq_ignore_ascii_case(ours)),
    };
    if is_ours {
        return Ok(());
    }
    Err(Refusal::Foreign(format!(
        "without TLS this port answers to localhost and loopback addresses, not to {:?}",
        clip(host, 100)
    )))
}

fn host_of(address: &str) -> &str {
    let host = match address.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => address,
    };
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

#[cfg(test)]
mod tests {
    use tonic::body::Body;

    use super::*;

    fn request(host: &str, origin: &str) -> Request {
        http::Request::post("/")
            .header(HOST, host)
            .header(ORIGIN, origin)
            .body(Body::empty())
            .unwrap()
    }

    #[test]
    fn only_loopback_and_the_name_that_is_served_are_hosts() {
        let passes = |host| check_host(&request(host, ""), "quay:7470").is_ok();
        for host in ["127.0.0.1:1", "127.8.0.1", "[::1]:1", "[::1]", "LocalHost:80", "quay:7470"] {
            assert!(passes(host), "{host}");
        }
        for host in ["", "a.example", "localhost.a.example:1", "127.0.0.1.a.example", "192.0.2.1:1"]
        {
            assert!(!passes(host), "{host}");
        }
    }

    #[test]
    fn only_a_page_of_this_port_is_an_origin() {
        let passes = |origin| check_origin(&request("localhost:7470", origin)).is_ok();
        assert!(passes("http://localhost:7470"));
        for origin in ["null", "", "http://localhost:3000", "http://localhost", "https://a.example"]
        {
            assert!(!passes(origin), "{origin}");
        }
    }
}
