//! From the addresses that a user gives to the replicas behind them.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use http::uri::Authority;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::replica::{self, Replicas, Target};

/// The port of an address that gives none, such as a headless Service's name.
const DEFAULT_PORT: u16 = 7470;
const RESOLVE_PERIOD: Duration = Duration::from_secs(2);

/// A comma list of `HOST:PORT` or `HOST`. A host may resolve to many replicas.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Addresses(Vec<String>);

impl FromStr for Addresses {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        list.split(',').map(|address| parse(address.trim())).collect::<Result<_, _>>().map(Self)
    }
}

fn parse(address: &str) -> Result<String, String> {
    let wrong = || format!("{address:?} is not HOST:PORT or a host name");
    let authority = Authority::from_str(address).map_err(|_| wrong())?;
    let host = authority.host();
    match authority.port_u16() {
        _ if host.is_empty() || address.contains('@') => Err(wrong()),
        Some(port) => Ok(format!("{host}:{port}")),
        None if host == address => Ok(format!("{host}:{DEFAULT_PORT}")),
        None => Err(wrong()),
    }
}

/// Keeps a connection to each replica that `addresses` resolve to.
pub(super) async fn follow(
    part: &'static str,
    addresses: Addresses,
    replicas: watch::Sender<Replicas>,
) {
    let mut resolved: HashMap<&str, Vec<SocketAddr>> = HashMap::new();
    let mut kept = HashMap::new();
    loop {
        for address in &addresses.0 {
            // While DNS fails, the replicas that it last gave are still the best guess.
            let trouble = match tokio::net::lookup_host(address).await {
                Ok(sockets) => {
                    resolved.insert(address, sockets.collect());
                    None
                }
                Err(error) => Some(error.to_string()),
            };
            replicas.send_if_modified(|replicas| replicas.note_lookup(address, trouble));
        }
        let wanted: HashSet<SocketAddr> = resolved.values().flatten().copied().collect();
        kept.retain(|socket, _| wanted.contains(socket));
        for socket in wanted {
            kept.entry(socket).or_insert_with(|| {
                let upkeep = replica::keep(part, Target::Tcp(socket), replicas.clone());
                AbortOnDropHandle::new(tokio::spawn(upkeep))
            });
        }
        tokio::time::sleep(RESOLVE_PERIOD).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_names_and_ipv6_are_read() {
        let Addresses(read) = "127.0.0.1:1, [::1]:2,cache.moorage.svc".parse().unwrap();
        assert_eq!(read, ["127.0.0.1:1", "[::1]:2", "cache.moorage.svc:7470"]);
    }

    #[test]
    fn what_is_no_address_is_refused() {
        for wrong in ["", "a:1,", "http://a:1", "a:port", "a:70000", ":1", "me@a:1"] {
            assert!(wrong.parse::<Addresses>().is_err(), "{wrong}");
        }
    }
}
