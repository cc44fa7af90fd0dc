use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use laneyard_api::Fingerprint;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

use super::*;
use crate::Tape;
use crate::fake::serve_http;

fn client(url: &str, certificate: Option<&str>) -> Server {
    let tape = Arc::new(Tape::Recording(Mutex::default()));
    let context = Context { tape, state_dir: None, patience: Duration::from_secs(40) };
    Server::new(&url.to_owned().try_into().unwrap(), certificate, false, &context).unwrap()
}

fn get<'a>(path: &'a str, credentials: Credentials<'a>) -> Request<'a> {
    Request { method: Method::GET, path, credentials, if_match: None, body: None }
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

struct Tls {
    url: String,
    fingerprint: String,
    requests: Arc<AtomicUsize>,
}

impl Tls {
    async fn start(name: &str, issuer: &CertifiedIssuer<'_, KeyPair>) -> Self {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        let certificate = params.signed_by(&key, issuer).unwrap().der().clone();
        let fingerprint = Fingerprint::of(&certificate).to_string();
        let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
        // Making a client installs the process's cryptography.
        let _ = Trust::System.http_client();
        let config =
            ServerConfig::builder_with_provider(CryptoProvider::get_default().unwrap().clone());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let acceptor =
            TlsAcceptor::from(Arc::new(config.with_single_cert(vec![certificate], key).unwrap()));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let requests = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&requests);
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let Ok(stream) = acceptor.accept(socket).await else { continue };
                let mut lines = BufReader::new(stream).lines();
                while lines.next_line().await.is_ok_and(|it| it.is_some_and(|it| !it.is_empty())) {}
                count.fetch_add(1, Ordering::SeqCst);
                let reply = b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n";
                let _ = lines.get_mut().write_all(reply).await;
                let _ = lines.get_mut().shutdown().await;
            }
        });
        Self { url, fingerprint, requests }
    }

    /// A refusal must have come before the request.
    async fn visit(&self, certificate: Option<&str>) -> Result<u16, String> {
        let before = self.requests.load(Ordering::SeqCst);
        let result = client(&self.url, certificate).send(get("/", Credentials::None)).await;
        assert_eq!(self.requests.load(Ordering::SeqCst) - before, usize::from(result.is_ok()));
        match result {
            Ok(reply) => Ok(reply.status),
            Err(CommandError::Refused(why)) => Err(why),
            Err(unknown) => panic!("{unknown:?}"),
        }
    }
}

#[tokio::test]
async fn a_certificate_is_refused_unless_it_is_the_pinned_one() {
    let server = Tls::start("bmc.invalid", &authority("maker")).await;
    assert!(server.visit(None).await.unwrap_err().contains("certificate"));
    assert_eq!(server.visit(Some(&server.fingerprint)).await, Ok(204));
    let why = server.visit(Some(&Fingerprint::of("another").to_string())).await.unwrap_err();
    assert!(why.contains(&server.fingerprint), "{why}");
}

#[tokio::test]
async fn an_authority_vouches_for_its_own_certificates_under_their_own_names() {
    let (ours, folder) = (authority("ours"), tempfile::tempdir().unwrap());
    let file = folder.path().join("authority.pem");
    std::fs::write(&file, ours.pem()).unwrap();
    assert_eq!(Tls::start("127.0.0.1", &ours).await.visit(file.to_str()).await, Ok(204));
    for (name, issuer) in [("127.0.0.1", &authority("theirs")), ("bmc.invalid", &ours)] {
        let why = Tls::start(name, issuer).await.visit(file.to_str()).await.unwrap_err();
        assert!(why.contains("certificate"), "{why}");
    }
}

#[tokio::test]
async fn credentials_follow_no_link_or_redirect_to_another_origin() {
    let visits = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&visits);
    let counter = move || async move { count.fetch_add(1, Ordering::SeqCst).to_string() };
    let other = serve_http(Router::new().fallback(counter)).unwrap();
    let there = other.clone();
    let redirect = move || async move { (StatusCode::TEMPORARY_REDIRECT, [("Location", there)]) };
    let url = serve_http(Router::new().fallback(redirect)).unwrap();
    let server = client(&url, None);
    let token = server.keep_secret("t0ken".to_owned());
    let visit = async |path| server.send(get(path, Credentials::Header("X-Key", &token))).await;

    let reply = visit("/").await.unwrap();
    assert_eq!((reply.status, reply.location.as_ref()), (307, Some(&other)));
    assert!(visit(&url).await.is_ok(), "its own address may be written out");
    let address = other.trim_start_matches("http://");
    let links = [
        other.clone(),
        format!("//{address}"),
        format!("/\\{address}"),
        format!("{url}@{address}"),
    ];
    for link in &links {
        let Err(CommandError::Refused(why)) = visit(link).await else {
            panic!("{link} was followed")
        };
        assert!(why.contains("another server"), "{why}");
    }
    assert_eq!(visits.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn secrets_that_a_server_echoes_reach_no_error_and_no_recording() {
    const PASSWORD: &str = "hunter \"2\"";
    const TOKEN: &str = "s3ssion";
    /// Of the user's name and the password.
    const BASIC: &str = "bWU6aHVudGVyICIyIg==";
    let echo = async |headers: HeaderMap, body: String| {
        let location = format!("/{TOKEN}?password=hunter%20%222%22");
        let reply = json!({"message": format!("{headers:?} {body}"), PASSWORD: [PASSWORD, TOKEN]});
        let headers =
            [("X-Auth-Token", TOKEN.into()), ("ETag", TOKEN.into()), ("Location", location)];
        (StatusCode::BAD_REQUEST, headers, reply.to_string())
    };
    let server = client(&serve_http(Router::new().fallback(echo)).unwrap(), None);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{PASSWORD}\r\n")).unwrap();
    let password = server.secret(&SecretSource::File(file.path().into())).unwrap();

    let body = json!({"Password": PASSWORD});
    let login = Request {
        method: Method::POST,
        body: Some(&body),
        ..get("/", Credentials::Basic("me", &password))
    };
    let reply = server.send(login).await.unwrap();
    let message = reply.body.as_ref().unwrap()["message"].as_str().unwrap();
    assert!(message.contains(BASIC) && message.contains("hunter"), "{message}");
    let location = reply.location.unwrap();
    server.send(get(&location, Credentials::None)).await.unwrap();
    let elsewhere = format!("{}{location}", serve_http(Router::new()).unwrap());
    let error = server.send(get(&elsewhere, Credentials::None)).await.unwrap_err();

    let recording = server.context.tape.exchanges();
    assert_eq!(recording.len(), 3);
    let shown = format!("{} {error} {recording:?}", server.scrub(message));
    for secret in ["hunter", TOKEN, BASIC] {
        assert!(!shown.contains(secret), "{secret} is in {shown}");
    }
}

#[test]
fn a_secret_is_not_read_for_a_network_without_encryption() {
    let source = SecretSource::Environment("PATH".to_owned());
    let why = client("http://bmc.invalid", None).secret(&source).err().unwrap();
    assert!(why.contains("allow_http"), "{why}");
    assert!(client("http://127.0.0.1", None).secret(&source).is_ok());
}

#[test]
fn a_secret_in_the_configuration_is_refused_without_being_quoted() {
    let why = SecretSource::try_from(json!("hunter2")).unwrap_err();
    assert!(!why.contains("hunter2"));
    let why = Origin::try_from("https://me:hunter2@bmc.invalid".to_owned()).unwrap_err();
    assert!(!why.0.contains("hunter2"));
}
