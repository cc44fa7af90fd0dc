//! An agent's WebSocket. There are thousands, so none keeps a buffer as large as its messages.

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use laneyard_api::agent::{AgentMessage, DirectorMessage, FRAME_BYTES, SILENCE};
use laneyard_api::limits::AGENT_MESSAGE_BYTES;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use super::Reply;
use super::extract::invalid;

pub(super) type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct Socket(WebSocketStream<TokioIo<Upgraded>>);

pub(super) enum Heard {
    Message(Box<AgentMessage>),
    Heartbeat,
    End,
}

/// The reply that grants a request for a socket, and what resolves once that has been sent.
pub(super) fn grant(request: Request) -> Reply<(Response, OnUpgrade)> {
    let reply = create_response_with_body(&request, Body::empty).map_err(invalid)?;
    Ok((reply, hyper::upgrade::on(request)))
}

impl Socket {
    pub(super) async fn on(connection: Upgraded) -> Self {
        let config = WebSocketConfig::default()
            .max_message_size(Some(AGENT_MESSAGE_BYTES))
            .read_buffer_size(FRAME_BYTES);
        let stream = TokioIo::new(connection);
        Self(WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await)
    }

    /// Nothing is lost if this is dropped before it ends.
    pub(super) async fn hear(&mut self) -> Result<Heard, Failure> {
        Ok(match self.0.next().await.transpose()? {
            Some(Message::Text(text)) => Heard::Message(serde_json::from_str(&text)?),
            Some(_) => Heard::Heartbeat,
            None => Heard::End,
        })
    }

    /// It goes past the socket's own buffer, which never shrinks.
    pub(super) async fn say(&mut self, message: Option<DirectorMessage>) -> Result<(), Failure> {
        let Some(message) = message else { return Ok(()) };
        let frame = Frame::message(serde_json::to_vec(&message)?, OpCode::Data(Data::Text), true);
        let mut bytes = Vec::with_capacity(frame.len());
        frame.format(&mut bytes)?;
        let write = async {
            // A pong may be on its way out.
            self.0.flush().await?;
            self.0.get_mut().write_all(&bytes).await?;
            Ok(self.0.get_mut().flush().await?)
        };
        timeout(SILENCE, write).await?
    }
}
