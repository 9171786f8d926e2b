//! How far a kind's watch has come.

use std::fmt;
use std::str::FromStr;

/// A kind's objects as of one resourceVersion. Its text is `VERSION` or `VERSION-DIGEST`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revision {
    /// The resourceVersion.
    pub version: u64,
    /// Of the objects. An etcd restore makes versions come twice, and this tells them apart.
    pub digest: Option<u64>,
}

/// Text that is no [`Revision`].
#[derive(Debug, thiserror::Error)]
#[error("is neither a revision nor a resourceVersion")]
pub struct NotARevision;

impl FromStr for Revision {
    type Err = NotARevision;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (version, digest) = text.split_once('-').map_or((text, None), |it| (it.0, Some(it.1)));
        let digest = digest.map(|digest| u64::from_str_radix(digest, 16)).transpose();
        Ok(Self {
            version: version.parse().map_err(|_| NotARevision)?,
            digest: digest.map_err(|_| NotARevision)?,
        })
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.version)?;
        self.digest.map_or(Ok(()), |digest| write!(out, "-{digest:016x}"))
    }
}
