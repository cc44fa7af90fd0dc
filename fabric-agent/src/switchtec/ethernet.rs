//! A switch's management port on a network. The protocol has no authentication, and no tags.

use std::io;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::codec::Request;
use super::codec::frame::{self, Header};
use super::session::Backend;

pub(super) const PORT: u16 = 54545;

pub(super) struct Ethernet {
    address: String,
    instance: u8,
    stream: Option<TcpStream>,
    /// Whether a request on the stream has had no whole reply. If so, it is good for no other.
    is_midway: bool,
}

impl Ethernet {
    pub(super) fn new(address: String, instance: u8) -> Self {
        Self { address, instance, stream: None, is_midway: false }
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        let mut stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        stream.write_all(&frame::open(self.instance)).await?;
        frame::accepted(&header(&mut stream).await?)?;
        Ok(stream)
    }
}

async fn header(stream: &mut TcpStream) -> io::Result<Header> {
    let mut header = Header::default();
    stream.read_exact(&mut header).await.map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("the switch closed the connection"),
        _ => error,
    })?;
    Ok(header)
}

/// Waits for the switch to close its end too, so that an old request cannot be carried out after
/// a new one. If the wait is given up, the kernel stops trying to deliver the old one.
async fn hang_up(mut stream: TcpStream) -> io::Result<()> {
    stream.set_zero_linger()?;
    stream.shutdown().await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
}

impl Backend for Ethernet {
    fn prepare(&mut self) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async {
            if std::mem::take(&mut self.is_midway)
                && let Some(stream) = self.stream.take()
            {
                // A connection that has failed has ended too.
                let _ = hang_up(stream).await;
            }
            if self.stream.is_none() {
                let named = |error| io::Error::other(format!("{}: {error}", self.address));
                self.stream = Some(self.connect().await.map_err(named)?);
            }
            Ok(())
        })
    }

    fn exchange<'a>(
        &'a mut self,
        request: &'a Request,
        chip: u8,
    ) -> BoxFuture<'a, io::Result<Vec<u8>>> {
        Box::pin(async move {
            let stream = self.stream.as_mut().ok_or(io::ErrorKind::NotConnected)?;
            self.is_midway = true;
            stream.write_all(&frame::request(request, chip)).await?;
            let mut reply = vec![0; frame::body_bytes(request, &header(stream).await?)?];
            stream.read_exact(&mut reply).await?;
            self.is_midway = false;
            Ok(reply)
        })
    }
}
