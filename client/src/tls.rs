//! Whom to believe about the director's identity.

use std::sync::Arc;

use laneyard_api::Fingerprint;
use laneyard_api::agent::DIRECTOR_TLS_NAME;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, WebPkiServerVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::Error;

#[derive(Clone, Debug)]
pub enum Trust {
    /// The machine's certificate store.
    System,
    /// The director's own authority, known by its fingerprint.
    Pinned(Fingerprint),
    /// One certificate, known by its fingerprint, such as a BMC has signed for itself.
    Certificate(Fingerprint),
    Authorities(Vec<CertificateDer<'static>>),
}

impl Trust {
    /// Reads a fingerprint, or the path of a PEM file.
    pub fn from_setting(text: &str) -> Result<Self, Error> {
        if text.starts_with("sha256:") {
            return text.parse().map(Self::Pinned).map_err(|why| Error::Settings(format!("{why}")));
        }
        let unreadable =
            |why| Error::Settings(format!("cannot read certificates from {text}: {why}"));
        let found =
            CertificateDer::pem_file_iter(text).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        match found.map_err(|error| unreadable(error.to_string()))? {
            found if found.is_empty() => Err(unreadable("it holds none".to_owned())),
            found => Ok(Self::Authorities(found)),
        }
    }

    pub fn http_client(&self) -> reqwest::ClientBuilder {
        provider();
        let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        match self {
            Self::System => builder,
            Self::Pinned(authority) => {
                builder.tls_backend_preconfigured(pinned(*authority).with_no_client_auth())
            }
            Self::Certificate(it) => {
                builder.tls_backend_preconfigured(verifying(Pin::Server(*it)).with_no_client_auth())
            }
            Self::Authorities(found) => builder
                .tls_certs_only(found.iter().flat_map(|der| reqwest::Certificate::from_der(der))),
        }
    }
}

/// Makes ring the process's cryptography, which reqwest expects to find installed.
pub fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "the other provider needs more than a C compiler to build")]
    let mut ring = crypto::ring::default_provider();
    // A handshake with P-384 costs ten times as much, and after a restart every agent makes one.
    ring.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    // Whoever came first has installed the same.
    let _ = ring.clone().install_default();
    Arc::new(ring)
}

/// Accepts only a director whose certificate comes from this authority, at any address.
pub fn pinned(authority: Fingerprint) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    verifying(Pin::Authority(authority))
}

fn verifying(pin: Pin) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let provider = provider();
    (ClientConfig::builder_with_provider(Arc::clone(&provider)))
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions of TLS")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pinned { pin, provider }))
}

#[derive(Debug)]
enum Pin {
    Authority(Fingerprint),
    Server(Fingerprint),
}

#[derive(Debug)]
struct Pinned {
    pin: Pin,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _dialled: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let general = |why: String| rustls::Error::General(why);
        let authority = match (&self.pin, Fingerprint::of(server)) {
            (Pin::Authority(authority), _) => *authority,
            (Pin::Server(pinned), found) if *pinned == found => {
                return Ok(ServerCertVerified::assertion());
            }
            (Pin::Server(_), found) => {
                return Err(general(format!("its certificate is {found}, not the pinned one")));
            }
        };
        let authority = (chain.iter().find(|der| Fingerprint::of(der) == authority))
            .ok_or_else(|| general("its certificate is not from the pinned authority".into()))?;
        let mut roots = RootCertStore::empty();
        roots.add(authority.clone())?;
        // Agents' certificates come from the same authority; only the director's has this name.
        let name = ServerName::try_from(DIRECTOR_TLS_NAME).map_err(|e| general(e.to_string()))?;
        WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::clone(&self.provider))
            .build()
            .map_err(|error| general(error.to_string()))?
            .verify_server_cert(server, &[], &name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, certificate, signed, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, certificate, signed, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
