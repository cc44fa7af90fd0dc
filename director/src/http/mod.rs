//! The REST API. Handlers read the snapshot or record intent; they decide nothing.

mod access;
mod agents;
mod auth;
mod changes;
mod compositions;
mod console;
mod doctor;
mod events;
mod extract;
mod inventory;
mod json;
mod monitoring;
mod oidc;
mod openapi;
mod regions;
mod rehearsal;
mod routes;
mod session;
mod site;
mod socket;
mod sources;
mod trace;
mod turns;
mod upkeep;
mod volumes;

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use laneyard_api::{Code, Problem};
use laneyard_core::{Action, Input, Model, Step, step};
use tokio::time::Instant;

use self::auth::Caller;
use self::json::Json;
pub use self::openapi::openapi;
pub use self::rehearsal::Rehearsal;
pub(crate) use self::routes::Routes;
use self::turns::Turns;
use crate::store::StoreError;
use crate::tenure::Tenure;
use crate::turnstile::Turnstile;
use crate::writer::Handle;
use crate::{Error, Seat};

/// How long after a start requests wait for agents to reconnect, rather than find nothing free.
const WARM_UP: Duration = Duration::from_secs(5);

/// It is cloned several times for each request, so it is one pointer.
#[derive(Clone)]
pub(crate) struct App(Arc<Shared>);

impl std::ops::Deref for App {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

#[derive(Clone)]
pub(crate) struct Shared {
    pub(crate) writer: Handle,
    pub(crate) seat: Arc<Seat>,
    /// With SQLite there is none, for no other director could lead.
    tenure: Option<Tenure>,
    provider: Option<Arc<oidc::Provider>>,
    warm_at: Instant,
    /// Whether the listener that a request came in on has TLS.
    is_tls: bool,
    turns: Arc<Turns>,
    /// For agents that have yet to say all that they know.
    arrivals: Turnstile,
}

impl App {
    pub(crate) fn new(
        seat: Arc<Seat>,
        writer: Handle,
        tenure: Option<Tenure>,
    ) -> Result<Self, Error> {
        let provider = seat.config.oidc.clone().map(|settings| {
            let http = crate::outside_client(&settings.issuer, settings.ca.as_deref())?;
            Ok::<_, Error>(Arc::new(oidc::Provider { settings, http }))
        });
        let (turns, arrivals) = (Arc::new(Turns::new()), agents::turnstile());
        let (provider, warm_at) = (provider.transpose()?, Instant::now() + WARM_UP);
        Ok(Self(Arc::new(Shared {
            writer,
            seat,
            tenure,
            provider,
            warm_at,
            is_tls: true,
            turns,
            arrivals,
        })))
    }

    async fn warm_up(&self) {
        if Instant::now() < self.warm_at {
            self.writer.until(self.warm_at, |model| !model.awaits_agents()).await;
        }
    }

    /// Returns the model as the action leaves it, or as it would.
    async fn act(&self, caller: &Caller, action: Action, dry_run: bool) -> Reply<Arc<Model>> {
        if dry_run {
            return Ok(Arc::new(self.try_out(caller, action).await?.model));
        }
        Ok(self.writer.submit(Input::Request { actor: caller.name.clone(), action }).await?)
    }

    async fn try_out(&self, caller: &Caller, action: Action) -> Reply<Step> {
        let (model, input) =
            (self.writer.snapshot(), Input::Request { actor: caller.name.clone(), action });
        Ok(self.turns.off_thread(move || step(&model, input, jiff::Timestamp::now())).await??)
    }
}

/// A problem on its way to the caller.
struct Refusal(Box<Problem>);

type Reply<T = Response> = Result<T, Refusal>;

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self(Box::new(problem))
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        tracing::error!("{error}");
        Code::Unavailable.because("the director cannot read its database").into()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status =
            StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let kind = [(header::CONTENT_TYPE, "application/problem+json")];
        let mut response =
            (status, kind, Extension(self.0.code.clone()), Json(self.0)).into_response();
        let (name, value) = match status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                (header::RETRY_AFTER, "1")
            }
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

fn refuse(code: Code, detail: String) -> Refusal {
    code.because(detail).into()
}
