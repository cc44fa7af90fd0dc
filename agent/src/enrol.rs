//! Trading a one-time token for a certificate. The private key never leaves this machine.

use std::time::Duration;

use laneyard_api::Fingerprint;
use laneyard_api::agent::{
    AgentId, CertificateReply, CertificateRequest, DIRECTOR_TLS_NAME, EnrolmentToken,
};
use laneyard_client::root_cause;
use laneyard_client::tls::{Trust, pinned};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};

use crate::{Backoff, DirectorUrl, Error, Settings, StateDir};

const IDENTITY: &str = "identity.json";
/// Kept apart, so that a wrong new token does not cost the agent the identity that it has.
const NEXT_KEY: &str = "next-key.json";

#[derive(Serialize, Deserialize)]
pub(crate) struct Identity {
    agent: AgentId,
    /// Of the token that it was got with.
    token: Fingerprint,
    authority: Fingerprint,
    key_pem: String,
    certificate_pem: String,
}

fn key_trouble(cause: impl ToString) -> Error {
    Error::Key(cause.to_string())
}

impl Identity {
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
        None => rcgen::KeyPair::generate(),
    };
    let key = key.map_err(key_trouble)?;
    state.write(NEXT_KEY, &key.serialize_pem()).await?;
    let csr = rcgen::CertificateParams::default().serialize_request(&key).map_err(key_trouble)?;
    let request = CertificateRequest { csr_pem: csr.pem().map_err(key_trouble)? };

    let mut backoff = Backoff::default();
    let reply = loop {
        match ask(settings, token, &request).await {
            Ok(answer) => break answer?,
            Err(why) => {
                backoff.pause(format!("cannot enrol at {}: {why}", settings.director)).await
            }
        }
    };
    tracing::info!("enrolled as {}", settings.id);
    Ok(Identity {
        agent: settings.id.clone(),
        token: Fingerprint::of(&token.secret),
        authority: token.authority,
        key_pem: key.serialize_pem(),
        certificate_pem: reply.certificate_pem,
    })
}

pub(crate) async fn keep(state: &StateDir, identity: &Identity) -> Result<(), Error> {
    state.write(IDENTITY, identity).await?;
    let path = state.path().join(NEXT_KEY);
    std::fs::remove_file(&path).map_err(|error| Error::File { path, cause: error.to_string() })
}

/// The outer error may pass; the inner one is the director's last word.
async fn ask(
    Settings { id, director: DirectorUrl { host, port }, .. }: &Settings,
    token: &EnrolmentToken,
    request: &CertificateRequest,
) -> Result<Result<CertificateReply, Error>, String> {
    let addresses = tokio::net::lookup_host((host.as_str(), *port)).await;
    let addresses: Vec<_> = addresses.map_err(|error| error.to_string())?.collect();
    let post = async {
        // By this name the director knows to show its own certificate, not the site's.
        let url =
            format!("https://{DIRECTOR_TLS_NAME}:{port}/agent/{}/{}/enrol", id.kind(), id.name());
        let http = (Trust::Pinned(token.authority).http_client().no_proxy())
            .resolve_to_addrs(DIRECTOR_TLS_NAME, &addresses)
            .timeout(Duration::from_secs(60))
            .build()?;
        let response = http.post(url).bearer_auth(&token.secret).json(request).send().await?;
        match response.status() {
            status
                if status.is_client_error() && status != reqwest::StatusCode::TOO_MANY_REQUESTS =>
            {
                Ok(Err(Error::Refused(response.json().await?)))
            }
            _ => response.error_for_status()?.json().await.map(Ok),
        }
    };
    post.await.map_err(|error: reqwest::Error| root_cause(&error))
}
