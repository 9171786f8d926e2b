//! How this process trusts its peers, and what it shows them.

use std::path::PathBuf;
use std::sync::Arc;

use super::address::{Addresses, Resolve};
use super::balancer::Peer;
use super::replica::Security;
use crate::tls::{self, FileError, Reloaded};

/// The flags of a process that calls other services.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Access")]
pub struct Dialer {
    /// Call peers over TLS, and trust these authorities for them
    #[arg(long, env = "MOORAGE_PEER_CA", value_name = "FILE")]
    peer_ca: Option<PathBuf>,

    /// The token to show to peers: a file, or a folder with a file named after each, such as volume-cache
    #[arg(long, env = "MOORAGE_PEER_TOKEN", value_name = "PATH", requires = "peer_ca")]
    peer_token: Option<PathBuf>,
}

impl Dialer {
    /// The replicas of `part` at `addresses`, whose names are resolved again every few seconds.
    /// Without addresses, every call fails and names the flag to set.
    pub fn dial(
        &self,
        part: &'static str,
        addresses: Option<&Addresses>,
    ) -> Result<Peer, FileError> {
        let Some(addresses) = addresses else { return Ok(Peer::absent(part)) };
        Ok(Peer::remote(part, addresses, Resolve::Periodically, self.security(part)?.map(Arc::new)))
    }

    /// Like [`Self::dial`], but names are resolved again only while `part` has no leader.
    #[doc(hidden)]
    pub fn dial_leader(
        &self,
        part: &'static str,
        addresses: &Addresses,
    ) -> Result<Peer, FileError> {
        Ok(Peer::remote(
            part,
            addresses,
            Resolve::WhileUnserved,
            self.security(part)?.map(Arc::new),
        ))
    }

    fn security(&self, part: &str) -> Result<Option<Security>, FileError> {
        let Some(authorities) = &self.peer_ca else { return Ok(None) };
        let tls =
            Reloaded::open("--peer-ca", [authorities], |[pem]| tls::client(pem).map(Arc::new))?;
        let authorization = self.peer_token.as_ref().map(|path| {
            let file = if path.is_dir() { path.join(part) } else { path.clone() };
            Reloaded::open("--peer-token", [file], |[token]| tls::bearer(token))
        });
        Ok(Some(Security { tls, authorization: authorization.transpose()? }))
    }
}
