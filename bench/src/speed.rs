//! How soon one composition is ready, beside the disk; and how many can be, beside etcd.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use laneyard_lab::{Process, Site, eventually, own_address};
use tokio::net::TcpStream;

use crate::bed::{Bed, Ledgers, Racks, TEN_THOUSAND, spec};
use crate::figure::{Figure, Target, median};
use crate::process::cpu;

const CLIENTS: usize = 64;
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(5);

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

pub(crate) async fn latency() -> Result<Vec<Figure>> {
    let racks = Racks { count: 20, ..TEN_THOUSAND };
    let bed = Bed::start(racks, Ledgers::OnDisk).await?;
    let (mut line, mut file) = (bed.server.dial().await?, File::create(bed.site.path("synced"))?);
    let (mut ours, mut syncs) = (Vec::new(), Vec::new());
    for number in 0..301 {
        let (spec, start) = (spec(racks.host(number), &[("gpu", 4)]), Instant::now());
        line.compose("job", spec).await?;
        ours.push(milliseconds(start));
        line.decompose("job").await?;
        // The agents note that it has gone, and those syncs are not to slow the one that is timed.
        tokio::time::sleep(Duration::from_millis(20)).await;
        let start = Instant::now();
        file.write_all(&[1; 4096]).and_then(|()| file.sync_data())?;
        syncs.push(milliseconds(start));
    }
    let allowed = 12.0 * median(&syncs) + 5.0;
    Ok(vec![
        Figure::new("The disk's sync", "ms", syncs),
        Figure::new("Request to ready, 4 GPUs", "ms", ours)
            .beside("12 syncs and 5 ms", [allowed])
            .aiming(Target::AtMost(1.0)),
    ])
}

/// Runs clients together until they end. Each returns how much it has done; this, how much a second.
async fn rate<F: Future<Output = Result<u32>> + Send + 'static>(
    client: impl Fn(usize, Instant) -> F,
) -> Result<f64> {
    let start = Instant::now();
    let clients = (0..CLIENTS).map(|number| tokio::spawn(client(number, start + ROUND)));
    let done: u32 = try_join_all(clients).await?.into_iter().sum::<Result<_>>()?;
    Ok(f64::from(done) / start.elapsed().as_secs_f64())
}

/// How many compositions of one GPU become ready or go in a second.
pub(crate) async fn churn(bed: &Bed) -> Result<f64> {
    rate(|number, end| {
        let server = bed.server.clone();
        async move {
            let (mut line, name, mut done) = (server.dial().await?, format!("job-{number}"), 0);
            for host in (number..).step_by(CLIENTS).take_while(|_| Instant::now() < end) {
                line.compose(&name, spec(TEN_THOUSAND.host(host), &[("gpu", 1)])).await?;
                line.decompose(&name).await?;
                done += 2;
            }
            Ok(done)
        }
    })
    .await
}

fn start_etcd(site: &Site) -> Result<(Process, String)> {
    let (tools, ip) = (std::env::var("LANEYARD_LAB").context("run scripts/bench")?, own_address());
    let line = format!(
        "'{tools}/etcd/bin/etcd' --data-dir etcd --listen-client-urls http://{ip}:12379 \
         --advertise-client-urls http://{ip}:12379 --listen-peer-urls http://{ip}:12380 \
         --initial-advertise-peer-urls http://{ip}:12380 --initial-cluster default=http://{ip}:12380"
    );
    let etcd = site.spawn("etcd", &line);
    eventually("etcd to start", || {
        site.read("etcd.log").contains("ready to serve client requests").then_some(())
    });
    Ok((etcd, format!("{ip}:12379")))
}

/// A gRPC frame with a `PutRequest`: a key of 8 bytes as field 1, and a value of 256 as field 2.
fn put_request() -> Bytes {
    let key = format!("{:08}", fastrand::u32(..10_000));
    [&[0, 0, 0, 1, 13, 0x0a, 8], key.as_bytes(), &[0x12, 0x80, 0x02], &[b'v'; 256]].concat().into()
}

async fn put_until(address: String, end: Instant) -> Result<u32> {
    let stream = TcpStream::connect(&address).await?;
    stream.set_nodelay(true)?;
    let (mut sender, connection) = h2::client::handshake(stream).await?;
    tokio::spawn(connection);
    let mut done = 0;
    while Instant::now() < end {
        let request = hyper::Request::post(format!("http://{address}/etcdserverpb.KV/Put"));
        sender = sender.ready().await?;
        let (reply, mut body) = sender
            .send_request(request.header("content-type", "application/grpc").body(())?, false)?;
        body.send_data(put_request(), true)?;
        let mut reply = reply.await?.into_body();
        while let Some(data) = reply.data().await {
            reply.flow_control().release_capacity(data?.len())?;
        }
        let trailers = reply.trailers().await?.unwrap_or_default();
        ensure!(trailers.get("grpc-status").is_some_and(|it| it == "0"), "etcd refused a put");
        done += 1;
    }
    Ok(done)
}

pub(crate) async fn throughput() -> Result<Vec<Figure>> {
    let bed = Bed::start(TEN_THOUSAND, Ledgers::InMemory).await?;
    let (_etcd, address) = start_etcd(&bed.site)?;
    let (mut ours, mut theirs, mut costs) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let (before, start) = (cpu(&bed.director)?, Instant::now());
        let carried = churn(&bed).await?;
        costs
            .push((cpu(&bed.director)? - before).div_duration_f64(start.elapsed()) * 1e6 / carried);
        ours.push(carried);
        theirs.push(rate(|_, end| put_until(address.clone(), end)).await?);
    }
    Ok(vec![
        Figure::new("Compositions carried to ready or to gone", "a second", ours)
            .beside("etcd's puts", theirs)
            .aiming(Target::AtLeast(0.25)),
        Figure::new("The director's CPU for each", "µs", costs),
    ])
}
