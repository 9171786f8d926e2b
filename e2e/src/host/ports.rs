//! Loopback ports that stay ours while no program listens on them, as during a restart.
//!
//! Ports come from below the kernel's ephemeral range, so no outgoing connection or `bind(0)` takes
//! one. Sandboxes, in this process or another, keep clear of each other by holding the UDP port of
//! the same number: a lock that needs no file and ends with its process.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use anyhow::{Result, bail};
use parking_lot::Mutex;
use tokio::net::TcpSocket;

const RANGE: Range<u16> = 20_000..30_000;
const ATTEMPTS: usize = 1_000;

/// The ports that one sandbox has reserved.
#[derive(Default)]
pub(crate) struct Ports {
    locks: Mutex<Vec<UdpSocket>>,
}

impl Ports {
    /// A free address, reserved until `self` is dropped.
    pub(crate) fn reserve(&self) -> Result<SocketAddr> {
        for _ in 0..ATTEMPTS {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(RANGE)));
            let Ok(lock) = UdpSocket::bind(address) else { continue };
            // The probe never listens: a child forked at this moment would keep a listener alive.
            let probe = TcpSocket::new_v4()?;
            probe.set_reuseaddr(true)?;
            if probe.bind(address).is_ok() {
                self.locks.lock().push(lock);
                return Ok(address);
            }
        }
        bail!("no free loopback port in {RANGE:?} after {ATTEMPTS} attempts")
    }
}
