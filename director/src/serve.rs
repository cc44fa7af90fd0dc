//! Accepting connections. This is the only place that learns which certificate a peer holds.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use axum::body::Body;
use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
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
use crate::http::Routes;
use crate::turnstile::{Times, Turnstile};

const CONNECTIONS: usize = 16_384;
/// Past so many, a connection ends with its first reply, so that there is always room for an agent.
const KEPT_CONNECTIONS: usize = 14_336;
/// A peer that takes nothing of what it is sent for so long is dropped.
const STALL: Duration = Duration::from_secs(30);
/// For a handshake, and for a request's headers.
const PATIENCE: Duration = Duration::from_secs(60);
/// Of agents at once, and how long each may keep its place. Anyone can pose as an agent this early,
/// so the time is short enough that those who stall cost no more than those who finish.
const HANDSHAKES: (usize, Times) =
    (32, Times { inside: Duration::from_millis(25), waiting: Duration::from_secs(3) });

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
    routes: Routes,
) -> Result<(), Error> {
    let mut connections = JoinSet::new();
    let tls = tls.map(|configs| (configs, Turnstile::new(HANDSHAKES.0, HANDSHAKES.1)));
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    let may_stay = connections.len() < KEPT_CONNECTIONS;
                    connections.spawn(open(stream, tls.clone(), routes.clone(), may_stay));
                }
                Err(error) => {
                    // Usually for want of file descriptors, which trying again at once won't cure.
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
}

async fn open(
    stream: TcpStream,
    tls: Option<(ServerConfigs, Turnstile)>,
    routes: Routes,
    may_stay: bool,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(STALL))?;
    let Some(tls) = tls else { return converse(stream, None, routes, may_stay).await };
    let stream = timeout(PATIENCE, handshake(stream, tls)).await??;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let peer = certificate.and_then(|it| Peer::of(it));
    converse(stream, peer, routes, may_stay).await
}

async fn handshake(
    mut stream: TcpStream,
    (tls, turnstile): (ServerConfigs, Turnstile),
) -> io::Result<TlsStream<TcpStream>> {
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
    if start.client_hello().server_name() != Some(DIRECTOR_TLS_NAME) {
        return start.into_stream(tls.users).await;
    }
    let _pass = turnstile.enter().await;
    start.into_stream(tls.agents).await
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Option<Peer>,
    routes: Routes,
    may_stay: bool,
) -> io::Result<()> {
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(peer);
        routes.clone().answer(request.map(Body::new)).map(Ok::<_, Infallible>)
    });
    (http1::Builder::new().timer(TokioTimer::new()).header_read_timeout(PATIENCE))
        .keep_alive(may_stay || peer.is_some())
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await
        .map_err(io::Error::other)
}
