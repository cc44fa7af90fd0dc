//! The director's own certificate authority, and the TLS settings made from it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use laneyard_api::agent::{AgentId, CertificateReply, DIRECTOR_TLS_NAME};
use laneyard_api::{Code, Fingerprint, Problem};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use crate::{Error, SiteCertificate};

pub(crate) struct AuthorityPem {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

pub(crate) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
    certificate_pem: String,
}

pub(crate) struct Issued {
    pub(crate) reply: CertificateReply,
    pub(crate) certificate: Fingerprint,
    pub(crate) key: Fingerprint,
}

/// Browsers pester their users when asked for a certificate, so only agents are asked.
#[derive(Clone)]
pub(crate) struct ServerConfigs {
    pub(crate) agents: Arc<ServerConfig>,
    pub(crate) users: Arc<ServerConfig>,
}

fn tls(cause: impl ToString) -> Error {
    Error::Tls(cause.to_string())
}

/// rcgen's default is P-384, with which a site's agents take twice as long to reconnect.
fn new_key() -> Result<KeyPair, Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(tls)
}

fn params(name: &str, purpose: Option<ExtendedKeyUsagePurpose>) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.use_authority_key_identifier_extension = true;
    (params.is_ca, params.key_usages) = match purpose {
        Some(_) => (IsCa::ExplicitNoCa, vec![KeyUsagePurpose::DigitalSignature]),
        None => (IsCa::Ca(BasicConstraints::Constrained(0)), vec![KeyUsagePurpose::KeyCertSign]),
    };
    params.extended_key_usages.extend(purpose);
    params
}

impl Authority {
    pub(crate) fn generate() -> Result<AuthorityPem, Error> {
        let key = new_key()?;
        let certificate = params("Laneyard authority", None).self_signed(&key).map_err(tls)?;
        Ok(AuthorityPem { certificate: certificate.pem(), key: key.serialize_pem() })
    }

    pub(crate) fn from_pem(pem: AuthorityPem) -> Result<Self, Error> {
        let key = KeyPair::from_pem(&pem.key).map_err(tls)?;
        Ok(Self {
            issuer: Issuer::from_ca_cert_pem(&pem.certificate, key).map_err(tls)?,
            certificate: CertificateDer::from_pem_slice(pem.certificate.as_bytes()).map_err(tls)?,
            certificate_pem: pem.certificate,
        })
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.certificate)
    }

    pub(crate) fn certificate_pem(&self) -> &str {
        &self.certificate_pem
    }

    /// Takes only the key from the request, so an agent cannot ask to be someone else.
    pub(crate) fn issue(
        &self,
        agent: &AgentId,
        csr_pem: &str,
        life: Duration,
    ) -> Result<Issued, Problem> {
        let invalid = |why| Code::InvalidRequest.because(format!("the request is unusable: {why}"));
        let key = CertificateSigningRequestParams::from_pem(csr_pem).map_err(invalid)?.public_key;
        let mut params = params(&agent.to_string(), Some(ExtendedKeyUsagePurpose::ClientAuth));
        params.not_after = (SystemTime::now() + life).into();
        // Early, so that a host can be off for most of a certificate's life.
        let renew_at = jiff::Timestamp::now() + life / 4;
        let certificate = params.signed_by(&key, &self.issuer).map_err(invalid)?;
        Ok(Issued {
            reply: CertificateReply { certificate_pem: certificate.pem(), renew_at },
            certificate: Fingerprint::of(certificate.der()),
            key: Fingerprint::of(key.der_bytes()),
        })
    }

    pub(crate) fn server_configs(
        &self,
        names: &[String],
        site: Option<&SiteCertificate>,
    ) -> Result<ServerConfigs, Error> {
        let hostname = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
        let names = ([DIRECTOR_TLS_NAME, "localhost", "127.0.0.1", "::1"].map(str::to_owned))
            .into_iter()
            .chain(hostname.filter(|name| name.is_ascii()))
            .chain(names.iter().cloned());
        let mut params = params("Laneyard director", Some(ExtendedKeyUsagePurpose::ServerAuth));
        params.subject_alt_names =
            CertificateParams::new(names.collect::<Vec<_>>()).map_err(tls)?.subject_alt_names;
        let key = new_key()?;
        // The authority goes along, because those who pin it have only its fingerprint.
        let own = params.signed_by(&key, &self.issuer).map_err(tls)?;
        let (chain, key) =
            (vec![own.der().clone(), self.certificate.clone()], PrivateKeyDer::from(key));
        let (site_chain, site_key) = match site {
            Some(site) => site.load()?,
            None => (chain.clone(), key.clone_key()),
        };

        let provider = laneyard_client::tls::provider();
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate.clone()).map_err(tls)?;
        // An agent that is enrolling has no certificate yet.
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let verifier = verifier.allow_unauthenticated().build().map_err(tls)?;
        let builder = ServerConfig::builder_with_provider(provider);
        let builder = builder.with_safe_default_protocol_versions().map_err(tls)?;
        let agents =
            builder.clone().with_client_cert_verifier(verifier).with_single_cert(chain, key);
        let users = builder.with_no_client_auth().with_single_cert(site_chain, site_key);
        let mut agents = agents.map_err(tls)?;
        // A resumed session would not notice that its certificate has since expired.
        (agents.session_storage, agents.send_tls13_tickets) =
            (Arc::new(rustls::server::NoServerSessionStorage {}), 0);
        Ok(ServerConfigs { agents: agents.into(), users: users.map_err(tls)?.into() })
    }
}

impl SiteCertificate {
    fn load(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), Error> {
        let chain = CertificateDer::pem_file_iter(&self.certificate).and_then(Iterator::collect);
        let key = PrivateKeyDer::from_pem_file(&self.key);
        Ok((
            chain.map_err(|error| Error::file(&self.certificate, error))?,
            key.map_err(|error| Error::file(&self.key, error))?,
        ))
    }
}
