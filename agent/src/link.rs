//! The connection to the director, kept up in the background. Both directions carry only the
//! newest state, so nothing queues and a new session starts by sending it all.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use laneyard_api::agent::{
    AgentMessage, DIRECTOR_TLS_NAME, DirectorMessage, FRAME_BYTES, HEARTBEAT, Hello,
    PROTOCOL_VERSION, SILENCE, Stamp,
};
use laneyard_api::limits::AGENT_MESSAGE_BYTES;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, timeout};
use tokio_rustls::TlsConnector;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::{self, Bytes, Message};
use tracing::Instrument;

use crate::{Backoff, Endpoint, Settings};

/// With several directors, one that has frozen is given up soon enough for the next not to think
/// that the agent has gone silent.
const HASTY_SILENCE: Duration = Duration::from_secs(12);
const HASTY_DIAL: Duration = Duration::from_secs(5);
/// While a standby answers, a leader is not far off, so the pause stays under a second.
const FAILURES_BESIDE_A_STANDBY: u32 = 3;
/// The usual buffer is 128 KiB, and is zeroed for each read.
const READ_BYTES: usize = 4096;

type Socket = tokio_tungstenite::WebSocketStream<tokio_rustls::client::TlsStream<TcpStream>>;
type Failure = Box<dyn std::error::Error + Send + Sync>;

/// All that the director should know of an agent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    /// Of the desired state in its ledger.
    pub last: Option<Stamp>,
    /// Its inventory or its host's facts.
    pub description: Option<Arc<AgentMessage>>,
    pub survey: Option<AgentMessage>,
    pub report: Option<AgentMessage>,
    pub vitals: Option<AgentMessage>,
}

impl Status {
    fn news_since<'a>(&'a self, sent: &'a Self) -> impl Iterator<Item = &'a AgentMessage> {
        // An inventory is large, and is mostly the very one that was sent.
        let is_same = |new: &AgentMessage, old: &AgentMessage| std::ptr::eq(new, old) || new == old;
        let pairs = self.parts().into_iter().zip(sent.parts());
        pairs.filter_map(move |(new, old)| {
            new.filter(|new| !old.is_some_and(|old| is_same(new, old)))
        })
    }

    /// In the order that they are sent.
    fn parts(&self) -> [Option<&AgentMessage>; 4] {
        [
            self.description.as_deref(),
            self.survey.as_ref(),
            self.report.as_ref(),
            self.vitals.as_ref(),
        ]
    }
}

pub struct Link {
    orders: watch::Receiver<Option<DirectorMessage>>,
    status: watch::Sender<Arc<Status>>,
    _task: JoinSet<()>,
}

impl Link {
    /// Connects once the first status has been published.
    pub(crate) fn open(
        settings: &Settings,
        tls: watch::Receiver<Arc<rustls::ClientConfig>>,
        boot_id: Option<String>,
    ) -> Self {
        let ((orders_in, orders), (status, status_out)) =
            (watch::channel(None), watch::channel(Arc::default()));
        let hello = Hello {
            protocol: PROTOCOL_VERSION,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            instance: fastrand::u64(..),
            boot_id,
            last: None,
        };
        let dialler = Dialler {
            settings: settings.clone(),
            tls,
            hello,
            orders: orders_in,
            status: status_out,
        };
        let mut task = JoinSet::new();
        task.spawn(dialler.run().in_current_span());
        Self { orders, status, _task: task }
    }

    pub(crate) fn publish(&self, status: Status) {
        self.status.send_replace(Arc::new(status));
    }

    /// The next desired state, or `None` when the session that gave the last one has ended.
    pub async fn next_orders(&mut self) -> Option<DirectorMessage> {
        if self.orders.changed().await.is_err() {
            return std::future::pending().await;
        }
        self.orders.borrow_and_update().clone()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it is a standby, or cannot write to its database")]
struct NotLeading;

struct Dialler {
    settings: Settings,
    tls: watch::Receiver<Arc<rustls::ClientConfig>>,
    hello: Hello,
    orders: watch::Sender<Option<DirectorMessage>>,
    status: watch::Receiver<Arc<Status>>,
}

impl Dialler {
    fn patience(&self, if_hasty: Duration) -> Duration {
        if self.settings.director.endpoints().len() > 1 { if_hasty } else { SILENCE }
    }

    async fn run(mut self) {
        let (mut backoff, mut all) =
            (Backoff::default(), self.settings.director.endpoints().to_vec());
        // The greeting must give the ledger's stamp, which comes with the first status.
        while self.status.changed().await.is_ok() {
            let mut complaints = Vec::new();
            for director in all.clone() {
                complaints.push(
                    match timeout(self.patience(HASTY_DIAL), self.dial(&director)).await {
                        Ok(Ok(socket)) => {
                            let Err(why) = self.converse(socket, &director, &mut backoff).await;
                            self.orders.send_replace(None);
                            // The others come first now.
                            all.sort_by_key(|it| *it == director);
                            complaints = vec![format!("lost the director at {director}: {why}")];
                            break;
                        }
                        Ok(Err(why)) if why.is::<NotLeading>() && all.len() > 1 => {
                            backoff.failures = backoff.failures.min(FAILURES_BESIDE_A_STANDBY);
                            format!("the director at {director} does not lead")
                        }
                        Ok(Err(why)) => format!("cannot reach the director at {director}: {why}"),
                        Err(_) => format!("the director at {director} does not answer"),
                    },
                );
            }
            backoff.pause(complaints.join("; ")).await;
            self.status.mark_changed();
        }
    }

    async fn dial(&self, director: &Endpoint) -> Result<Socket, Failure> {
        let (id, tls) = (&self.settings.id, TlsConnector::from(self.tls.borrow().clone()));
        let stream = TcpStream::connect((director.host.as_str(), director.port)).await?;
        stream.set_nodelay(true)?;
        let stream = tls.connect(DIRECTOR_TLS_NAME.try_into()?, stream).await?;
        let url = format!("wss://{DIRECTOR_TLS_NAME}/agent/{}/{}/session", id.kind(), id.name());
        let config = WebSocketConfig::default()
            .max_message_size(Some(AGENT_MESSAGE_BYTES))
            .read_buffer_size(READ_BYTES);
        match tokio_tungstenite::client_async_with_config(url, stream, Some(config)).await {
            Ok((socket, _)) => Ok(socket),
            Err(tungstenite::Error::Http(reply)) if reply.status() == 401 => {
                Err("it no longer accepts this agent's certificate; enrol the agent again".into())
            }
            Err(tungstenite::Error::Http(reply)) if reply.status() == 503 => Err(NotLeading.into()),
            Err(error) if error.to_string().contains("CertificateExpired") => {
                Err("this agent's certificate has expired; enrol the agent again".into())
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn converse(
        &mut self,
        mut socket: Socket,
        director: &Endpoint,
        backoff: &mut Backoff,
    ) -> Result<std::convert::Infallible, Failure> {
        let hello = Hello { last: self.status.borrow().last, ..self.hello.clone() };
        feed(&mut socket, &AgentMessage::Hello(hello)).await?;
        self.status.mark_changed();
        let (mut sent, mut heard, mut beat) =
            (Arc::<Status>::default(), Instant::now(), interval(HEARTBEAT));
        loop {
            tokio::select! {
                changed = self.status.changed() => {
                    changed?;
                    let status = self.status.borrow_and_update().clone();
                    for message in status.news_since(&sent) {
                        feed(&mut socket, message).await?;
                    }
                    timeout(SILENCE, socket.flush()).await??;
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
                            self.receive(serde_json::from_str(&text)?, director, backoff)?;
                        }
                        Some(Ok(_)) => {}
                    }
                }
                _ = beat.tick() => {
                    if heard.elapsed() > self.patience(HASTY_SILENCE) {
                        return Err("it has gone silent".into());
                    }
                    timeout(SILENCE, socket.send(Message::Ping(Vec::new().into()))).await??;
                }
            }
        }
    }

    fn receive(
        &self,
        message: DirectorMessage,
        director: &Endpoint,
        backoff: &mut Backoff,
    ) -> Result<(), Failure> {
        if let DirectorMessage::Dismissed(why) = message {
            // Calling straight back would most likely end the same way.
            backoff.failures = u32::MAX;
            return Err(why.into());
        }
        if self.orders.send_replace(Some(message)).is_none() {
            tracing::info!("connected to the director at {director}");
        }
        *backoff = Backoff::default();
        Ok(())
    }
}

/// It goes with the next flush.
async fn feed(socket: &mut Socket, message: &AgentMessage) -> Result<(), Failure> {
    let (mut rest, mut kind) = (Bytes::from(serde_json::to_vec(message)?), Data::Text);
    while !rest.is_empty() {
        let part = rest.split_to(rest.len().min(FRAME_BYTES));
        let frame = Frame::message(part, OpCode::Data(kind), rest.is_empty());
        timeout(SILENCE, socket.feed(Message::Frame(frame))).await??;
        kind = Data::Continue;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use laneyard_api::agent::HostReport;

    use super::*;

    #[test]
    fn only_what_has_changed_is_sent() {
        let status = |problem: &str| Status {
            description: Some(AgentMessage::Inventory(Default::default()).into()),
            survey: Some(AgentMessage::HostSurvey(Arc::default())),
            report: Some(AgentMessage::HostReport(HostReport {
                problem: Some(problem.into()),
                ..Default::default()
            })),
            ..Status::default()
        };
        let (first, second) = (status("one"), status("another"));
        assert_eq!(first.news_since(&Status::default()).count(), 3);
        assert_eq!(first.news_since(&status("one")).count(), 0);
        assert!(second.news_since(&first).eq(&second.report));
    }
}
