//! Accepting connections. This is the only place that learns which certificate a peer holds.

use std::io;
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use laneyard_api::Fingerprint;
use laneyard_api::agent::DIRECTOR_TLS_NAME;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use crate::Error;
use crate::authority::ServerConfigs;

const CONNECTIONS: usize = 16_384;
/// For a handshake, and for a request's headers.
const PATIENCE: Duration = Duration::from_secs(60);

/// The certificate that the other end has proved to be its own.
#[derive(Clone, Copy)]
pub(crate) struct Peer {
    pub(crate) certificate: Fingerprint,
    pub(crate) key: Fingerprint,
}

impl Peer {
    fn of(der: &[u8]) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
        let key = Fingerprint::of(&parsed.public_key().subject_public_key.data);
        Some(Self { certificate: Fingerprint::of(der), key })
    }
}

pub(crate) async fn accept(
    listener: TcpListener,
    tls: Option<ServerConfigs>,
    router: Router,
) -> Result<(), Error> {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(open(stream, tls.clone(), router.clone()))),
                Err(error) => {
                    // Usually for want of file descriptors, which trying again at once won't cure.
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
}

async fn open(stream: TcpStream, tls: Option<ServerConfigs>, router: Router) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let Some(tls) = tls else { return converse(stream, None, router).await };
    let stream = timeout(PATIENCE, handshake(stream, tls)).await??;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let peer = certificate.and_then(|it| Peer::of(it));
    converse(stream, peer, router).await
}

async fn handshake(mut stream: TcpStream, tls: ServerConfigs) -> io::Result<TlsStream<TcpStream>> {
    const TLS_HANDSHAKE: u8 = 0x16;
    let mut first = [0];
    stream.peek(&mut first).await?;
    if first != [TLS_HANDSHAKE] {
        let reply = "HTTP/1.1 400 Bad Request\r\nconnection: close\r\n\r\nThis port takes https.\n";
        stream.write_all(reply.as_bytes()).await?;
        stream.shutdown().await?;
        // Closing with the request unread would reset the connection and lose the reply.
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
        return Err(io::ErrorKind::InvalidData.into());
    }
    let start = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), stream).await?;
    let is_agent = start.client_hello().server_name() == Some(DIRECTOR_TLS_NAME);
    start.into_stream(if is_agent { tls.agents } else { tls.users }).await
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Option<Peer>,
    router: Router,
) -> io::Result<()> {
    // Wrapped from outside, so that the routes are not built anew for each connection.
    let service = Router::new().fallback_service(router).layer(Extension(peer));
    (http1::Builder::new().timer(TokioTimer::new()).header_read_timeout(PATIENCE))
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service))
        .with_upgrades()
        .await
        .map_err(io::Error::other)
}
