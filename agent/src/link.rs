//! The connection to the director, kept up in the background. Both directions carry only the
//! newest state, so nothing queues and a new session starts by sending it all.

use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use laneyard_api::agent::{
    AgentMessage, DIRECTOR_TLS_NAME, DirectorMessage, HEARTBEAT, Hello, PROTOCOL_VERSION, SILENCE,
    Stamp,
};
use laneyard_api::limits::AGENT_MESSAGE_BYTES;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, timeout};
use tokio_rustls::TlsConnector;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};
use tracing::Instrument;

use crate::{Backoff, Settings};

type Socket = tokio_tungstenite::WebSocketStream<tokio_rustls::client::TlsStream<TcpStream>>;
type Failure = Box<dyn std::error::Error + Send + Sync>;

/// All that the director should know of an agent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    /// Of the desired state in its ledger.
    pub last: Option<Stamp>,
    /// Its inventory or its host's facts.
    pub description: Option<AgentMessage>,
    pub survey: Option<AgentMessage>,
    pub report: Option<AgentMessage>,
}

pub struct Link {
    orders: watch::Receiver<Option<DirectorMessage>>,
    status: watch::Sender<Status>,
    _task: JoinSet<()>,
}

impl Link {
    /// Connects once the first status has been published.
    pub(crate) fn open(
        settings: &Settings,
        tls: rustls::ClientConfig,
        boot_id: Option<String>,
    ) -> Self {
        let ((orders_in, orders), (status, status_out)) =
            (watch::channel(None), watch::channel(Status::default()));
        let hello = Hello {
            protocol: PROTOCOL_VERSION,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            instance: fastrand::u64(..),
            boot_id,
            last: None,
        };
        let dialler = Dialler {
            settings: settings.clone(),
            tls: Arc::new(tls).into(),
            hello,
            orders: orders_in,
            status: status_out,
        };
        let mut task = JoinSet::new();
        task.spawn(dialler.run().in_current_span());
        Self { orders, status, _task: task }
    }

    pub fn publish(&self, status: Status) {
        self.status.send_replace(status);
    }

    /// The next desired state, or `None` when the session that gave the last one has ended.
    pub async fn next_orders(&mut self) -> Option<DirectorMessage> {
        if self.orders.changed().await.is_err() {
            return std::future::pending().await;
        }
        self.orders.borrow_and_update().clone()
    }
}

struct Dialler {
    settings: Settings,
    tls: TlsConnector,
    hello: Hello,
    orders: watch::Sender<Option<DirectorMessage>>,
    status: watch::Receiver<Status>,
}

impl Dialler {
    async fn run(mut self) {
        let mut backoff = Backoff::default();
        // The greeting must give the ledger's stamp, which comes with the first status.
        while self.status.changed().await.is_ok() {
            let director = self.settings.director.clone();
            let complaint = match timeout(SILENCE, self.dial()).await {
                Ok(Ok(socket)) => {
                    let Err(why) = self.converse(socket, &mut backoff).await;
                    self.orders.send_replace(None);
                    format!("lost the director at {director}: {why}")
                }
                Ok(Err(why)) => format!("cannot reach the director at {director}: {why}"),
                Err(_) => format!("the director at {director} does not answer"),
            };
            backoff.pause(complaint).await;
            self.status.mark_changed();
        }
    }

    async fn dial(&self) -> Result<Socket, Failure> {
        let Settings { id, director, .. } = &self.settings;
        let stream = TcpStream::connect(director.address()).await?;
        stream.set_nodelay(true)?;
        let stream = self.tls.connect(DIRECTOR_TLS_NAME.try_into()?, stream).await?;
        let url = format!("wss://{DIRECTOR_TLS_NAME}/agent/{}/{}/session", id.kind(), id.name());
        let config = WebSocketConfig::default().max_message_size(Some(AGENT_MESSAGE_BYTES));
        match tokio_tungstenite::client_async_with_config(url, stream, Some(config)).await {
            Ok((socket, _)) => Ok(socket),
            Err(tungstenite::Error::Http(reply)) if reply.status() == 401 => {
                Err("it no longer accepts this agent's certificate; enrol the agent again".into())
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn converse(
        &mut self,
        mut socket: Socket,
        backoff: &mut Backoff,
    ) -> Result<std::convert::Infallible, Failure> {
        let hello = Hello { last: self.status.borrow().last, ..self.hello.clone() };
        send(&mut socket, &AgentMessage::Hello(hello)).await?;
        self.status.mark_changed();
        let (mut sent, mut heard, mut beat) =
            (Status::default(), Instant::now(), interval(HEARTBEAT));
        loop {
            tokio::select! {
                changed = self.status.changed() => {
                    changed?;
                    let status = self.status.borrow_and_update().clone();
                    let parts = [
                        (&status.description, &sent.description),
                        (&status.survey, &sent.survey),
                        (&status.report, &sent.report),
                    ];
                    for (new, old) in parts {
                        if let Some(message) = new.as_ref().filter(|_| new != old) {
                            send(&mut socket, message).await?;
                        }
                    }
                    sent = status;
                }
                message = socket.next() => {
                    heard = Instant::now();
                    match message {
                        None | Some(Err(tungstenite::Error::Io(_))) => {
                            return Err("the connection has closed".into());
                        }
                        Some(Err(error)) => return Err(error.into()),
                        Some(Ok(Message::Text(text))) => {
                            self.receive(serde_json::from_str(&text)?, backoff)?;
                        }
                        Some(Ok(_)) => {}
                    }
                }
                _ = beat.tick() => {
                    if heard.elapsed() > SILENCE {
                        return Err("it has gone silent".into());
                    }
                    timeout(SILENCE, socket.send(Message::Ping(Vec::new().into()))).await??;
                }
            }
        }
    }

    fn receive(&self, message: DirectorMessage, backoff: &mut Backoff) -> Result<(), Failure> {
        if let DirectorMessage::Dismissed(why) = message {
            // Calling straight back would most likely end the same way.
            backoff.failures = u32::MAX;
            return Err(why.into());
        }
        if self.orders.send_replace(Some(message)).is_none() {
            tracing::info!("connected to the director at {}", self.settings.director);
        }
        *backoff = Backoff::default();
        Ok(())
    }
}

async fn send(socket: &mut Socket, message: &AgentMessage) -> Result<(), Failure> {
    Ok(timeout(SILENCE, socket.send(Message::text(serde_json::to_string(message)?))).await??)
}
