//! Trading a one-time token for a certificate, and renewing that. The private key never leaves this machine.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use laneyard_api::Fingerprint;
use laneyard_api::agent::{
    AgentId, CertificateReply, CertificateRequest, DIRECTOR_TLS_NAME, EnrolmentToken,
};
use laneyard_client::root_cause;
use laneyard_client::tls::{Trust, pinned};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};

use tokio::sync::watch;

use crate::{Backoff, Endpoint, Error, Settings, StateDir};

const IDENTITY: &str = "identity.json";
/// Kept apart, so that a wrong new token does not cost the agent the identity that it has.
const NEXT_KEY: &str = "next-key.json";

/// A sleep does not count the time for which the machine is suspended.
const LOOK_AT_CLOCK: Duration = Duration::from_secs(3600);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Identity {
    agent: AgentId,
    /// Of the token that it was got with.
    token: Fingerprint,
    authority: Fingerprint,
    key_pem: String,
    certificate_pem: String,
    /// One from before there were renewals is due at once.
    #[serde(default)]
    renew_at: Timestamp,
}

fn key_trouble(cause: impl ToString) -> Error {
    Error::Key(cause.to_string())
}

impl Identity {
    async fn renewed(&self, settings: &Settings) -> Result<Self, Error> {
        let (key, tls) =
            (rcgen::KeyPair::from_pem(&self.key_pem).map_err(key_trouble)?, self.tls()?);
        let http = || reqwest::Client::builder().tls_backend_preconfigured(tls.clone());
        let reply = ask(settings, "renew", http, "none", &signing_request(&key)?).await;
        let CertificateReply { certificate_pem, renew_at } =
            reply.map_err(Error::Unreachable)??;
        Ok(Self { certificate_pem, renew_at, ..self.clone() })
    }

    pub(crate) fn tls(&self) -> Result<rustls::ClientConfig, Error> {
        let certificate = CertificateDer::from_pem_slice(self.certificate_pem.as_bytes());
        let key = PrivateKeyDer::from_pem_slice(self.key_pem.as_bytes());
        pinned(self.authority)
            .with_client_auth_cert(
                vec![certificate.map_err(key_trouble)?],
                key.map_err(key_trouble)?,
            )
            .map_err(key_trouble)
    }
}

pub fn is_enrolled(state_dir: &std::path::Path) -> bool {
    state_dir.join(IDENTITY).exists()
}

/// The identity on disk, unless the settings hold a newer token.
pub(crate) fn current(state: &StateDir, settings: &Settings) -> Result<Option<Identity>, Error> {
    let Some(identity) = state.read::<Identity>(IDENTITY)? else { return Ok(None) };
    if identity.agent != settings.id {
        let (path, wanted) = (state.path().to_owned(), settings.id.clone());
        return Err(Error::SomeoneElse { path, found: identity.agent, wanted });
    }
    let is_used = |token: &EnrolmentToken| Fingerprint::of(&token.secret) == identity.token;
    Ok(settings.token.as_ref().is_none_or(is_used).then_some(identity))
}

/// Waits for the director for as long as it takes.
pub(crate) async fn request(state: &StateDir, settings: &Settings) -> Result<Identity, Error> {
    let token = settings.token.as_ref().ok_or_else(|| Error::NoToken(settings.id.clone()))?;
    // The key is stored first: if the reply is lost, only the same key may use the token again.
    let key = match state.read::<String>(NEXT_KEY)? {
        Some(pem) => rcgen::KeyPair::from_pem(&pem),
        None => rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256),
    };
    let key = key.map_err(key_trouble)?;
    state.write(NEXT_KEY, &key.serialize_pem()).await?;
    let (request, mut backoff) = (signing_request(&key)?, Backoff::default());
    let http = || Trust::Pinned(token.authority).http_client();
    let reply = loop {
        match ask(settings, "enrol", http, &token.secret, &request).await {
            Ok(answer) => break answer?,
            Err(why) => backoff.pause(format!("cannot enrol at {why}")).await,
        }
    };
    tracing::info!("enrolled as {}", settings.id);
    Ok(Identity {
        agent: settings.id.clone(),
        token: Fingerprint::of(&token.secret),
        authority: token.authority,
        key_pem: key.serialize_pem(),
        certificate_pem: reply.certificate_pem,
        renew_at: reply.renew_at,
    })
}

fn signing_request(key: &rcgen::KeyPair) -> Result<CertificateRequest, Error> {
    let csr = rcgen::CertificateParams::default().serialize_request(key).map_err(key_trouble)?;
    Ok(CertificateRequest { csr_pem: csr.pem().map_err(key_trouble)? })
}

/// The old certificate goes on working, so a renewal that is cut short loses nothing.
pub(crate) async fn keep_renewed(
    state: Arc<StateDir>,
    settings: Settings,
    mut identity: Identity,
    tls: watch::Sender<Arc<rustls::ClientConfig>>,
) {
    let mut pause = Duration::from_secs(1);
    loop {
        if let Ok(left) = Duration::try_from(identity.renew_at.duration_since(Timestamp::now())) {
            tokio::time::sleep(left.min(LOOK_AT_CLOCK)).await;
            continue;
        }
        let renew = async {
            let renewed = identity.renewed(&settings).await?;
            tls.send_replace(Arc::new(renewed.tls()?));
            state.write(IDENTITY, &renewed).await.map(|()| renewed)
        };
        match renew.await {
            Ok(renewed) => {
                // If this machine's clock is far ahead, the new one seems due as well.
                let is_due = renewed.renew_at <= Timestamp::now();
                (identity, pause) =
                    (renewed, if is_due { LOOK_AT_CLOCK } else { Duration::from_secs(1) });
            }
            Err(error) => tracing::warn!("cannot renew the certificate: {error}"),
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LOOK_AT_CLOCK);
    }
}

pub(crate) async fn keep(state: &StateDir, identity: &Identity) -> Result<(), Error> {
    state.write(IDENTITY, identity).await?;
    let path = state.path().join(NEXT_KEY);
    std::fs::remove_file(&path).map_err(|error| Error::File { path, cause: error.to_string() })
}

/// Asks each director in turn. The outer error may pass; the inner one is the leader's last word.
async fn ask(
    Settings { id, director, .. }: &Settings,
    verb: &str,
    http: impl Fn() -> reqwest::ClientBuilder,
    secret: &str,
    request: &CertificateRequest,
) -> Result<Result<CertificateReply, Error>, String> {
    let mut complaints = Vec::new();
    for endpoint @ Endpoint { host, port } in director.endpoints() {
        let post = async {
            let addresses = Vec::from_iter(tokio::net::lookup_host((host.as_str(), *port)).await?);
            // By this name the director knows to show its own certificate, not the site's.
            let url = format!(
                "https://{DIRECTOR_TLS_NAME}:{port}/agent/{}/{}/{verb}",
                id.kind(),
                id.name()
            );
            let http = http().no_proxy().resolve_to_addrs(DIRECTOR_TLS_NAME, &addresses);
            let http = http.timeout(Duration::from_secs(60)).build()?;
            let response = http.post(url).bearer_auth(secret).json(request).send().await?;
            let status = response.status();
            if status.is_client_error() && status != reqwest::StatusCode::TOO_MANY_REQUESTS {
                return Ok(Err(Error::Refused(response.json().await?)));
            }
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(Ok(response
                .error_for_status()?
                .json()
                .await?))
        };
        match post.await {
            Ok(answer) => return Ok(answer),
            Err(error) => complaints.push(format!("{endpoint}: {}", root_cause(&*error))),
        }
    }
    Err(complaints.join("; "))
}
