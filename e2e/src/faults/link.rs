//! The network from one service to a replica of another, which can become a black hole.

use std::net::SocketAddr;

use anyhow::Result;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::sandbox::Sandbox;

pub struct Link {
    pub address: SocketAddr,
    swallows: watch::Sender<bool>,
    _accepting: AbortOnDropHandle<()>,
}

impl Link {
    pub async fn to(sandbox: &Sandbox, target: SocketAddr) -> Result<Self> {
        let (address, swallows) = (sandbox.free_address()?, watch::Sender::new(false));
        let (listener, state) = (TcpListener::bind(address).await?, swallows.subscribe());
        let accepting = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((caller, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(carry(caller, target, state.clone()));
            }
        });
        Ok(Self { address, swallows, _accepting: AbortOnDropHandle::new(accepting) })
    }

    /// While it swallows, no byte moves and neither end is told. What it swallowed is lost.
    pub fn swallow(&self, swallows: bool) {
        self.swallows.send_replace(swallows);
    }
}

async fn carry(
    mut caller: TcpStream,
    target: SocketAddr,
    mut swallows: watch::Receiver<bool>,
) -> Result<()> {
    let mut callee = TcpStream::connect(target).await?;
    caller.set_nodelay(true).and(callee.set_nodelay(true))?;
    tokio::select! {
        biased;
        _ = swallows.wait_for(|swallows| *swallows) => {}
        copied = tokio::io::copy_bidirectional(&mut caller, &mut callee) => return Ok(copied.map(drop)?),
    }
    swallows.wait_for(|swallows| !swallows).await?;
    Ok(())
}
