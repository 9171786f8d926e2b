//! The socket at which kubelet finds the plugin.
//!
//! When it registers a plugin, kubelet sends the socket's path as HTTP/2's `:authority`, which the
//! `h2` crate refuses (kubernetes/kubernetes#109081). So this socket passes each connection on to
//! the plugin's own, with that header overwritten.

use std::path::PathBuf;

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy};
use tokio::net::UnixStream;

const PREFACE_LENGTH: u64 = 24;
const HEADERS_FRAME: u8 = 1;
/// `:authority` in HPACK's static table.
const AUTHORITY: u8 = 1;

pub(super) async fn relay(mut caller: UnixStream, endpoint: PathBuf) -> Result<()> {
    let mut plugin = UnixStream::connect(endpoint).await?;
    let ((calls, mut to_caller), (mut answers, to_plugin)) = (caller.split(), plugin.split());
    tokio::select! {
        outcome = pass_frames(calls, to_plugin) => outcome,
        outcome = copy(&mut answers, &mut to_caller) => Ok(outcome.map(drop)?),
    }
}

async fn pass_frames(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> Result<()> {
    copy(&mut (&mut from).take(PREFACE_LENGTH), &mut to).await?;
    loop {
        let mut head = [0; 9];
        from.read_exact(&mut head).await?;
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]).try_into()?];
        from.read_exact(&mut payload).await?;
        if head[3] == HEADERS_FRAME {
            overwrite_authority(&mut payload);
        }
        to.write_all(&[&head[..], &payload].concat()).await?;
    }
}

/// Fills the value with `x`. It knows only the two short forms of field that grpc-go starts with:
/// an index, and an index with a value of under 127 bytes.
fn overwrite_authority(mut block: &mut [u8]) -> Option<()> {
    loop {
        block = match block {
            [0x80..=0xfe, rest @ ..] => rest,
            [field @ 0x41..=0x7e, length, rest @ ..] => {
                let (value, rest) = rest.split_at_mut_checked(usize::from(*length & 0x7f))?;
                if *field & 0x3f == AUTHORITY {
                    // The top bit says that the value is Huffman-coded.
                    *length &= 0x7f;
                    value.fill(b'x');
                    return Some(());
                }
                rest
            }
            _ => return None,
        }
    }
}
