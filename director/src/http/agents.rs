//! The routes for agents. Each names whom the agent speaks for, and is refused unless the
//! token or certificate is that very agent's.

use axum::Extension;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{FromRequest, Request, State};
use laneyard_api::agent::{
    AgentId, AgentKind, AgentMessage, CertificateReply, CertificateRequest, DirectorMessage,
    HEARTBEAT, SILENCE,
};
use laneyard_api::limits::AGENT_MESSAGE_BYTES;
use laneyard_api::{Code, Fingerprint};
use laneyard_core::{Action, Input, SessionId};
use tokio::time::{Instant, interval, timeout};

use super::extract::{Document, Path, invalid};
use super::{App, Json, Reply, auth, refuse};
use crate::secret;
use crate::serve::Peer;
use crate::writer::outbox;

/// The usual buffer is 128 KiB, for each agent, and is zeroed for each read.
const READ_BYTES: usize = 4096;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(super) async fn enrol(
    State(app): State<App>,
    Path((kind, name)): Path<(AgentKind, String)>,
    request: Request,
) -> Reply<Json<CertificateReply>> {
    let (agent, secret) =
        (AgentId::new(kind, &name).map_err(invalid)?, auth::bearer(request.headers())?);
    // Looked at here too, so that a stranger's body is never read.
    app.writer.snapshot().invitation(&agent, secret)?;
    let Document(CertificateRequest { csr_pem }) = Document::from_request(request, &app).await?;
    let issued = app.seat.authority.issue(&agent, &csr_pem, app.seat.config.certificate_life())?;
    let (key, certificate) = (issued.key, issued.certificate);
    app.writer.submit(Input::Enrol { agent, secret, key, certificate }).await?;
    Ok(Json(issued.reply))
}

/// The certificate that it enrolled with, if the peer has that or a renewal of it.
fn identify(app: &App, agent: &AgentId, peer: Option<Peer>) -> Reply<(Peer, Fingerprint)> {
    // Told this, an agent tries the next director.
    app.writer.can_write()?;
    let model = app.writer.snapshot();
    let known = peer.zip(model.agent(agent)).and_then(|(peer, it)| {
        let enrolled = it.certificate?;
        (peer.certificate == enrolled || Some(peer.key) == it.key()).then_some((peer, enrolled))
    });
    known.ok_or_else(|| {
        refuse(Code::Unauthenticated, format!("this needs the certificate of {agent}; if that was revoked or replaced, enrol it again"))
    })
}

pub(super) async fn renew(
    State(app): State<App>,
    Extension(peer): Extension<Option<Peer>>,
    Path((kind, name)): Path<(AgentKind, String)>,
    request: Request,
) -> Reply<Json<CertificateReply>> {
    let agent = AgentId::new(kind, &name).map_err(invalid)?;
    let (Peer { key, .. }, _) = identify(&app, &agent, peer)?;
    let Document(CertificateRequest { csr_pem }) = Document::from_request(request, &app).await?;
    let issued = app.seat.authority.issue(&agent, &csr_pem, app.seat.config.certificate_life())?;
    if issued.key != key {
        return Err(invalid("a renewal keeps its key; for a new one, enrol again"));
    }
    let (actor, action) = (agent.to_string(), Action::RenewAgent { agent, key });
    app.writer.submit(Input::Request { actor, action }).await?;
    Ok(Json(issued.reply))
}

pub(super) async fn session(
    State(app): State<App>,
    Extension(peer): Extension<Option<Peer>>,
    Path((kind, name)): Path<(AgentKind, String)>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Reply {
    let agent = AgentId::new(kind, &name).map_err(invalid)?;
    let (_, certificate) = identify(&app, &agent, peer)?;
    let upgrade = upgrade.map_err(invalid)?.max_message_size(AGENT_MESSAGE_BYTES);
    Ok(upgrade.read_buffer_size(READ_BYTES).on_upgrade(async move |mut socket| {
        let session = SessionId(secret::number());
        if let Err(why) = converse(&app, &mut socket, &agent, session, certificate).await {
            tracing::debug!("the session of {agent} has ended: {why}");
            // Both may fail if the agent or the writer has gone, and then nobody is left to tell.
            let _ = send(&mut socket, Some(DirectorMessage::Dismissed(why.to_string()))).await;
        }
        let _ = app.writer.relay(Input::Disconnected { agent, session }, None).await;
    }))
}

async fn converse(
    app: &App,
    socket: &mut WebSocket,
    agent: &AgentId,
    session: SessionId,
    certificate: Fingerprint,
) -> Result<(), Failure> {
    let (outbox, mut orders) = outbox();
    let Some(first) = timeout(SILENCE, socket.recv()).await? else { return Ok(()) };
    let AgentMessage::Hello(hello) = serde_json::from_str(first?.to_text()?)? else {
        return Err("a session starts with a greeting".into());
    };
    let connected = Input::Connected { agent: agent.clone(), session, certificate, hello };
    app.writer.relay(connected, Some(outbox)).await?;

    let (mut heard, mut beat) = (Instant::now(), interval(HEARTBEAT));
    loop {
        tokio::select! {
            is_open = orders.news() => {
                if !is_open {
                    return match app.writer.snapshot().session(agent) {
                        Some(other) if other != session => Err("another agent has its place".into()),
                        _ => Ok(()),
                    };
                }
                send(socket, orders.take()).await?;
            }
            message = socket.recv() => {
                let Some(message) = message else { return Ok(()) };
                if let Message::Text(text) = message? {
                    let (agent, message) = (agent.clone(), serde_json::from_str(&text)?);
                    drop(text);
                    app.writer.relay(Input::Message { agent, session, message }, None).await?;
                }
                heard = Instant::now();
            }
            _ = beat.tick() => {
                if heard.elapsed() > SILENCE {
                    return Err("the agent has gone silent".into());
                }
                send(socket, orders.take()).await?;
            }
        }
    }
}

async fn send(socket: &mut WebSocket, message: Option<DirectorMessage>) -> Result<(), Failure> {
    let Some(text) = message.map(|it| serde_json::to_string(&it)).transpose()? else {
        return Ok(());
    };
    Ok(timeout(SILENCE, socket.send(Message::text(text))).await??)
}
