//! The socket by which the kubelet finds the plugin.
//!
//! The kubelet gives that socket's path as the `:authority` of its requests, which `h2` refuses as
//! malformed. So their headers are replaced unread, and the two methods are told apart by their
//! bodies: that of `GetInfo` is empty, and that of `NotifyRegistrationStatus` never is.

use std::future::{IntoFuture, ready};
use std::io;
use std::path::Path;

use anyhow::{Result, bail};
use axum::Router;
use axum::serve::Listener;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, Join};
use tokio::net::UnixListener;
use tokio::net::unix::{OwnedWriteHalf, SocketAddr};
use tokio::sync::mpsc;

use super::messages::{PluginInfo, RegistrationStatus};
use crate::DRIVER;
use crate::grpc::unary;

// From RFC 9113.
const PREFACE_BYTES: u64 = 24;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
/// `POST`, `http` and `/`, from the static table of RFC 7541.
const PLAIN_HEADERS: [u8; 3] = [0x83, 0x86, 0x84];
const BUFFER_BYTES: usize = 16 << 10;

/// It ends only if the kubelet refuses the plugin.
pub(super) async fn serve(socket: UnixListener, endpoint: &Path) -> Result<()> {
    let ((refusals, mut refused), endpoint) = (mpsc::channel(1), endpoint.display().to_string());
    // The reply to a notification has no fields, so the kubelet passes over these.
    let answer = move |RegistrationStatus { is_registered, error }| {
        if is_registered {
            tracing::info!("registered with the kubelet");
        } else if !error.is_empty() {
            let _ = refusals.try_send(error);
        }
        ready(PluginInfo {
            kind: "DRAPlugin".into(),
            name: DRIVER.into(),
            endpoint: endpoint.clone(),
            supported_versions: vec!["v1.DRAPlugin".into()],
        })
    };
    let server = axum::serve(Lenient(socket), Router::new().route("/", unary(answer)));
    tokio::select! {
        ended = server.into_future() => Ok(ended?),
        Some(why) = refused.recv() => bail!("the kubelet refused the plugin: {why}"),
    }
}

struct Lenient(UnixListener);

impl Listener for Lenient {
    type Io = Join<DuplexStream, OwnedWriteHalf>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        let (stream, address) = Listener::accept(&mut self.0).await;
        let (requests, replies) = stream.into_split();
        let (inlet, outlet) = tokio::io::duplex(BUFFER_BYTES);
        tokio::spawn(replace_headers(requests, inlet));
        (tokio::io::join(outlet, replies), address)
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.0.local_addr()
    }
}

async fn replace_headers(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    tokio::io::copy(&mut (&mut from).take(PREFACE_BYTES), &mut to).await?;
    loop {
        let mut head = [0; 9];
        from.read_exact(&mut head).await?;
        let [high, middle, low, kind, flags, stream @ ..] = head;
        let mut payload = (&mut from).take(u32::from_be_bytes([0, high, middle, low]).into());
        if ![HEADERS, CONTINUATION].contains(&kind) {
            to.write_all(&head).await?;
            tokio::io::copy(&mut payload, &mut to).await?;
            continue;
        }
        tokio::io::copy(&mut payload, &mut tokio::io::sink()).await?;
        if kind == HEADERS {
            let head = [0, 0, 3, HEADERS, flags & END_STREAM | END_HEADERS];
            to.write_all(&[&head[..], &stream, &PLAIN_HEADERS].concat()).await?;
        }
    }
}
