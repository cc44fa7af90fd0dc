//! What it costs to read one device, beside a server that only sends the same bytes.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::routing::get;
use bytes::Bytes;
use futures_util::future::try_join_all;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use laneyard_api::Fingerprint;
use laneyard_api::agent::DIRECTOR_TLS_NAME;
use laneyard_lab::{Process, eventually};
use tokio::net::TcpListener;

use crate::bed::{Bed, Ledgers, Racks, TEN_THOUSAND};
use crate::figure::{Figure, Target};
use crate::line::Server;
use crate::process::cpu;

const PATH: &str = "devices/gpu-77";
const CLIENTS: u32 = 16;
const READS: u32 = 3000;

/// One axum route, over the same TLS and HTTP as the director's.
pub(crate) async fn serve_bare(file: &Path) -> Result<()> {
    let body = Bytes::from(std::fs::read(file)?);
    let reply = async move || ([("content-type", "application/json")], body);
    let router = axum::Router::new().route("/api/v1/devices/{id}", get(reply));
    let own = rcgen::generate_simple_self_signed([DIRECTOR_TLS_NAME.to_owned()])?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let fingerprint = Fingerprint::of(own.cert.der());
    let tls = rustls::ServerConfig::builder_with_provider(laneyard_client::tls::provider());
    let tls = tls.with_safe_default_protocol_versions()?.with_no_client_auth();
    // It is its own authority, which a client looks for in the rest of the chain.
    let tls = tls.with_single_cert(vec![own.cert.der().clone(); 2], own.signing_key.into())?;
    let tls = tokio_rustls::TlsAcceptor::from(Arc::new(tls));
    println!("{} {fingerprint}", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let (stream, service) =
            (TokioIo::new(tls.accept(stream).await?), TowerToHyperService::new(router.clone()));
        tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(stream, service));
    }
}

async fn microseconds_a_read(process: &Process, server: &Server, expected: &Bytes) -> Result<f64> {
    let lines = try_join_all((0..CLIENTS).map(|_| server.dial())).await?;
    let before = cpu(process)?;
    let clients = lines.into_iter().map(|mut line| {
        let expected = expected.clone();
        tokio::spawn(async move {
            for _ in 0..READS {
                ensure!(line.get(PATH).await? == expected, "the device has changed");
            }
            Ok(())
        })
    });
    try_join_all(clients).await?.into_iter().collect::<Result<()>>()?;
    Ok((cpu(process)? - before).as_secs_f64() * 1e6 / f64::from(CLIENTS * READS))
}

pub(crate) async fn read() -> Result<Vec<Figure>> {
    let bed = Bed::start(Racks { count: 20, ..TEN_THOUSAND }, Ledgers::InMemory).await?;
    let (site, body) = (&bed.site, bed.server.dial().await?.get(PATH).await?);
    site.write("device.json", &body);
    let mut bare = Command::new(std::env::current_exe()?);
    bare.arg("--bare")
        .arg(site.path("device.json"))
        .stdout(std::fs::File::create(site.path("bare.out"))?);
    let bare = Process(bare.spawn()?);
    let server = eventually("the bare server", || {
        let greeting = site.read("bare.out");
        let (address, ca) = greeting.strip_suffix('\n')?.split_once(' ')?;
        Some(Server::new(address, ca, site.login("token")))
    })?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..7 {
        ours.push(microseconds_a_read(&bed.director, &bed.server, &body).await?);
        theirs.push(microseconds_a_read(&bare, &server, &body).await?);
    }
    let figure =
        Figure::new("CPU to read one device", "µs", ours).beside("A bare axum handler", theirs);
    Ok(vec![figure.aiming(Target::AtMost(2.0))])
}
