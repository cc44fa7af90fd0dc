//! The routes for agents. Each names whom the agent speaks for, and is refused unless the
//! token or certificate is that very agent's.

use std::time::Duration;

use axum::Extension;
use axum::extract::{FromRequest, Request, State};
use laneyard_api::agent::{
    AgentId, AgentKind, AgentMessage, CertificateReply, CertificateRequest, DirectorMessage,
    HEARTBEAT, SILENCE,
};
use laneyard_api::{Code, Fingerprint};
use laneyard_core::{Action, Input, SessionId};
use tokio::time::{Instant, interval, timeout};

use super::extract::{Document, Path, invalid};
use super::socket::{self, Failure, Heard, Socket};
use super::{App, Json, Reply, auth, refuse};
use crate::secret;
use crate::serve::Peer;
use crate::turnstile::{Times, Turnstile};
use crate::writer::outbox;

/// Enough to share a commit, and few enough that their inventories are a few megabytes.
pub(super) fn turnstile() -> Turnstile {
    Turnstile::new(
        64,
        Times { inside: Duration::from_millis(500), waiting: Duration::from_secs(8) },
    )
}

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
    request: Request,
) -> Reply {
    let agent = AgentId::new(kind, &name).map_err(invalid)?;
    let (_, certificate) = identify(&app, &agent, peer)?;
    let (reply, upgraded) = socket::grant(request)?;
    tokio::spawn(async move {
        let Ok(connection) = upgraded.await else { return };
        let (mut socket, session) = (Socket::on(connection).await, SessionId(secret::number()));
        if let Err(why) = converse(&app, &mut socket, &agent, session, certificate).await {
            tracing::debug!("the session of {agent} has ended: {why}");
            // Both may fail if the agent or the writer has gone, and then nobody is left to tell.
            let _ = socket.say(Some(DirectorMessage::Dismissed(why.to_string()))).await;
        }
        let _ = app.writer.relay(Input::Disconnected { agent, session }, None).await;
    });
    Ok(reply)
}

async fn converse(
    app: &App,
    socket: &mut Socket,
    agent: &AgentId,
    session: SessionId,
    certificate: Fingerprint,
) -> Result<(), Failure> {
    let (outbox, mut orders) = outbox();
    let mut pass = Some(app.arrivals.enter().await);
    let hello = match timeout(SILENCE, socket.hear()).await?? {
        Heard::Message(message) => *message,
        Heard::Heartbeat | Heard::End => return Ok(()),
    };
    let AgentMessage::Hello(hello) = hello else {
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
                socket.say(orders.take()).await?;
            }
            news = socket.hear() => {
                match news? {
                    Heard::Message(message) => {
                        // All that it had to say on arriving goes before its report.
                        let _pass = pass.take_if(|_| message.is_report());
                        let (agent, message) = (agent.clone(), *message);
                        app.writer.relay(Input::Message { agent, session, message }, None).await?;
                    }
                    Heard::Heartbeat => {}
                    Heard::End => return Ok(()),
                }
                heard = Instant::now();
            }
            _ = beat.tick() => {
                if heard.elapsed() > SILENCE {
                    return Err("the agent has gone silent".into());
                }
                socket.say(orders.take()).await?;
            }
        }
    }
}
