//! From the addresses that a user gives to the replicas behind them.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use http::uri::Authority;
use rustls::pki_types::ServerName;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::replica::{self, Replicas, Security, Target};

/// The port of an address that gives none, such as a headless Service's name.
const DEFAULT_PORT: u16 = 7470;
const RESOLVE_PERIOD: Duration = Duration::from_secs(2);

/// A comma list of `HOST:PORT` or `HOST`. A host may resolve to many replicas.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Addresses(Vec<Address>);

impl FromStr for Addresses {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        list.split(',').map(|address| address.trim().parse()).collect::<Result<_, _>>().map(Self)
    }
}

/// `[NAME=]HOST[:PORT]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// The `HOST:PORT` to connect to.
    pub socket: String,
    /// What the certificate there must be for: NAME, or else HOST, and never what HOST resolves to.
    pub name: ServerName<'static>,
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, address) =
            text.split_once('=').map_or((None, text), |(name, rest)| (Some(name), rest));
        let (host, port) = parse(address)?;
        let name = name.unwrap_or(host.trim_matches(['[', ']'])).trim_end_matches('.');
        let name =
            ServerName::try_from(name).map_err(|_| format!("{name:?} is not a host name"))?;
        Ok(Self { name: name.to_owned(), socket: format!("{host}:{port}") })
    }
}

fn parse(address: &str) -> Result<(String, u16), String> {
    let wrong = || format!("{address:?} is not HOST:PORT or a host name");
    let authority = Authority::from_str(address).map_err(|_| wrong())?;
    let host = authority.host();
    match authority.port_u16() {
        _ if host.is_empty() || address.contains('@') => Err(wrong()),
        Some(port) => Ok((host.to_owned(), port)),
        None if host == address => Ok((host.to_owned(), DEFAULT_PORT)),
        None => Err(wrong()),
    }
}

/// When names are looked up again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Resolve {
    /// Every few seconds, so that calls spread to new replicas.
    Periodically,
    /// Only while no replica serves. One leader is all that a node's agent needs.
    WhileUnserved,
}

/// Keeps a connection to each replica that `addresses` resolve to.
pub(super) async fn follow(
    part: &'static str,
    addresses: Addresses,
    resolve: Resolve,
    security: Option<Arc<Security>>,
    replicas: watch::Sender<Replicas>,
) {
    let mut resolved: HashMap<&str, Vec<(SocketAddr, &ServerName)>> = HashMap::new();
    let mut kept = HashMap::new();
    loop {
        for Address { socket: address, name } in &addresses.0 {
            tracing::debug!(address, "resolving a peer");
            // While DNS fails, the replicas that it last gave are still the best guess.
            let error = match tokio::net::lookup_host(address).await {
                Ok(sockets) => {
                    resolved.insert(address, sockets.map(|socket| (socket, name)).collect());
                    None
                }
                Err(error) => Some(error.to_string()),
            };
            replicas.send_if_modified(|replicas| replicas.note_lookup(address, error));
        }
        let wanted: HashMap<SocketAddr, &ServerName> =
            resolved.values().flatten().copied().collect();
        kept.retain(|socket, _| wanted.contains_key(socket));
        for (socket, name) in wanted {
            kept.entry(socket).or_insert_with(|| {
                let target = match &security {
                    Some(security) => Target::Tls(socket, name.to_owned(), security.clone()),
                    None => Target::Tcp(socket),
                };
                let connection = replica::keep(part, target, replicas.clone());
                AbortOnDropHandle::new(tokio::spawn(connection))
            });
        }
        tokio::time::sleep(RESOLVE_PERIOD).await;
        if resolve == Resolve::WhileUnserved {
            let mut changes = replicas.subscribe();
            while changes.borrow_and_update().serve_all(part) {
                // The address of a replica that has gone may be anybody's by now.
                kept.retain(|socket, _| !replicas.borrow().is_unreachable(socket));
                changes.changed().await.ok();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_names_and_ipv6_are_read() {
        let Addresses(read) = "127.0.0.1:1, [::1]:2,cache.moorage.svc".parse().unwrap();
        let sockets: Vec<_> = read.iter().map(|address| &address.socket).collect();
        assert_eq!(sockets, ["127.0.0.1:1", "[::1]:2", "cache.moorage.svc:7470"]);
    }

    #[test]
    fn a_certificate_is_expected_for_the_name_that_was_given() {
        for (text, name) in
            [("a.svc.:1", "a.svc"), ("[::1]:1", "::1"), ("a.svc=127.0.0.1:1", "a.svc")]
        {
            assert_eq!(text.parse::<Address>().unwrap().name.to_str(), name);
        }
    }

    #[test]
    fn what_is_no_address_is_refused() {
        for wrong in ["", "a:1,", "http://a:1", "a:port", "a:70000", ":1", "me@a:1", "=a:1", "a="] {
            assert!(wrong.parse::<Addresses>().is_err(), "{wrong}");
        }
    }
}
