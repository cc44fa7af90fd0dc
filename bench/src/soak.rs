//! Ten times the load that a site can carry, for a long time, while its agents are killed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use http_body_util::BodyExt;
use hyper::Method;
use laneyard_api::rest::{CheckReport, Device, DeviceState, Summary};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, sleep_until, timeout};

use crate::bed::{Bed, Ledgers, TEN_THOUSAND, spec};
use crate::figure::{Figure, Target, median};
use crate::line::{Line, Server};
use crate::process::{open_files, resident_megabytes};
use crate::speed::churn;

/// More than the director's queue has places for.
const ASKERS: usize = 1536;
const RELEASERS: usize = 512;
/// A little over ten, since a client that is kept waiting falls behind.
const OVERLOAD: f64 = 10.5;
const KILL_EVERY: Duration = Duration::from_millis(500);
/// Longer than the director bears with a reader.
const STALL: Duration = Duration::from_secs(50);

#[derive(Default)]
struct Counts {
    asked: AtomicUsize,
    overloaded: AtomicUsize,
    no_room: AtomicUsize,
    released: AtomicUsize,
}

struct Load {
    counts: Counts,
    start: Instant,
    end: Instant,
    gap: Duration,
}

/// Asks at the load's pace, whatever the answers are.
async fn ask(
    load: Arc<Load>,
    mut line: Line,
    accepted: mpsc::UnboundedSender<String>,
) -> Result<()> {
    while Instant::now() < load.end {
        let number = load.counts.asked.fetch_add(1, Relaxed);
        sleep_until((load.start + load.gap.mul_f64(number as f64)).into()).await;
        let (name, spec) =
            (format!("soak-{number}"), spec(TEN_THOUSAND.host(number), &[("gpu", 1)]));
        let reply = line.call(Method::PUT, &format!("compositions/{name}"), spec).await?;
        match reply.status().as_u16() {
            202 => accepted.send(name)?,
            409 => _ = load.counts.no_room.fetch_add(1, Relaxed),
            429 if reply.headers().contains_key("retry-after") => {
                _ = load.counts.overloaded.fetch_add(1, Relaxed)
            }
            status => bail!("{name}: {status}: {:?}", reply.body()),
        }
    }
    Ok(())
}

/// No release may be refused.
async fn release(
    load: Arc<Load>,
    server: Server,
    accepted: Arc<Mutex<mpsc::UnboundedReceiver<String>>>,
) -> Result<()> {
    let mut line = server.dial().await?;
    loop {
        let Some(name) = accepted.lock().await.recv().await else { return Ok(()) };
        line.get(&format!("compositions/{name}?wait=5m")).await?;
        line.decompose(&name).await?;
        load.counts.released.fetch_add(1, Relaxed);
    }
}

/// The numbers of the whole events in a stream's text.
fn ids(stream: &[u8]) -> Vec<u64> {
    let text = String::from_utf8_lossy(stream);
    let whole = text.rsplit_once("\n\n").map_or("", |(whole, _)| whole);
    whole.lines().filter_map(|line| line.strip_prefix("id:")?.trim().parse().ok()).collect()
}

/// Stops reading events, must be dropped for it, and must then miss none.
async fn read_slowly(server: Server) -> Result<()> {
    let (mut line, mut text) = (server.dial().await?, Vec::new());
    let mut stream = line.open(Method::GET, "events", String::new()).await?.into_body();
    sleep(STALL).await;
    let drain = async {
        while let Some(Ok(frame)) = stream.frame().await {
            text.extend(frame.into_data().unwrap_or_default());
        }
    };
    timeout(STALL, drain).await.context("a reader that had stalled was not dropped")?;
    let last = ids(&std::mem::take(&mut text)).pop().context("the reader got no event")?;
    let mut line = server.dial().await?;
    let mut stream =
        line.open(Method::GET, &format!("events?after={last}"), String::new()).await?.into_body();
    while ids(&text).is_empty() {
        text.extend(
            stream.frame().await.context("the stream has ended")??.into_data().unwrap_or_default(),
        );
    }
    ensure!(ids(&text)[0] == last + 1, "event {} came after {last}", ids(&text)[0]);
    Ok(())
}

fn database_megabytes(bed: &Bed) -> Result<f64> {
    let files = std::fs::read_dir(bed.site.path("director"))?;
    Ok(files.map(|it| Ok(it?.metadata()?.len())).sum::<Result<u64>>()? as f64 / 1e6)
}

/// The last quarter beside the second. The first is for filling up.
fn growth(what: &str, samples: &[f64]) -> Figure {
    let quarter = samples.len() / 4;
    Figure::new(format!("{what}, in the last quarter"), "MB", &samples[3 * quarter..])
        .beside("In the second", &samples[quarter..2 * quarter])
        .aiming(Target::AtMost(1.1))
}

pub(crate) async fn soak(minutes: u64) -> Result<Vec<Figure>> {
    let site = crate::site()?;
    site.write("director.yaml", "max_events: 250000");
    let mut bed = Bed::start_in(site, TEN_THOUSAND, Ledgers::InMemory).await?;
    let files_before = open_files(&bed.director)?;
    // Each request that is accepted is carried twice: to ready, and to gone.
    let sustainable = median(&[churn(&bed).await?, churn(&bed).await?, churn(&bed).await?]) / 2.0;

    let lines = futures_util::future::try_join_all((0..ASKERS).map(|_| bed.server.dial())).await?;
    let (start, length) = (Instant::now(), Duration::from_secs(60 * minutes));
    let gap = Duration::from_secs_f64(1.0 / (OVERLOAD * sustainable));
    let load = Arc::new(Load { counts: Counts::default(), start, end: start + length, gap });
    let ((accepted, to_release), mut clients) = (mpsc::unbounded_channel(), JoinSet::new());
    lines
        .into_iter()
        .for_each(|line| drop(clients.spawn(ask(load.clone(), line, accepted.clone()))));
    drop(accepted);
    let to_release = Arc::new(Mutex::new(to_release));
    (0..RELEASERS).for_each(|_| {
        drop(clients.spawn(release(load.clone(), bed.server.clone(), to_release.clone())))
    });
    clients.spawn(read_slowly(bed.server.clone()));

    let (agents, mut dead, mut kills) =
        (Vec::from_iter(bed.fleet.agents().cloned()), VecDeque::new(), 0);
    let (mut memory, mut database, mut turns) = (Vec::new(), Vec::new(), interval(KILL_EVERY));
    while Instant::now() < load.end || !dead.is_empty() {
        turns.tick().await;
        clients.try_join_next().transpose()?.transpose()?;
        if let Some(id) =
            dead.pop_front_if(|(_, since): &mut (_, Instant)| since.elapsed() > 4 * KILL_EVERY)
        {
            bed.fleet.start_agent(&id.0).await?;
        }
        let victim = &agents[fastrand::usize(..agents.len())];
        if Instant::now() < load.end && dead.iter().all(|(id, _)| id != victim) {
            bed.fleet.stop_agent(victim).await;
            dead.push_back((victim.clone(), Instant::now()));
            kills += 1;
            memory.push(resident_megabytes(&bed.director)?);
            database.push(database_megabytes(&bed)?);
        }
    }
    clients.join_all().await.into_iter().collect::<Result<()>>()?;
    bed.fleet.await_agents().await?;

    let Counts { asked, overloaded, no_room, released } = &load.counts;
    let rate = |count: &AtomicUsize| [count.load(Relaxed) as f64 / length.as_secs_f64()];
    let mut figures = vec![
        Figure::new("Requests to compose", "a second", rate(asked))
            .beside("What the site can carry", [sustainable])
            .aiming(Target::AtLeast(10.0)),
        Figure::new("Refused with 429", "a second", rate(overloaded)).aiming(Target::AtLeast(1.0)),
        Figure::new("Refused for want of a GPU or an agent", "a second", rate(no_room)),
        Figure::new("Composed and decomposed", "a second", rate(released)),
        Figure::count("Agents killed", kills),
        growth("The director's memory", &memory),
        growth("Its database", &database),
    ];
    figures.extend(leaks(&bed, files_before).await?);
    Ok(figures)
}

async fn leaks(bed: &Bed, files_before: usize) -> Result<[Figure; 5]> {
    let mut line = bed.server.dial().await?;
    let check: CheckReport = serde_json::from_slice(&line.get("check").await?)?;
    let summary: Summary = serde_json::from_slice(&line.get("summary").await?)?;
    let devices: Vec<Device> = serde_json::from_value(bed.site.json("devices")["items"].take())?;
    let free = devices.iter().filter(|it| it.state.is(DeviceState::Free)).count();
    let none = |what, count| Figure::count(what, count).aiming(Target::Exactly(0.0));
    Ok([
        none("The checker's findings", check.violations.len()),
        none("Compositions left", summary.compositions.0.values().sum()),
        none("Ports still bound", bed.fleet.commands_and_bindings().1.len()),
        Figure::count("Free devices", free).aiming(Target::Exactly(10_000.0)),
        // Its readers of history have a few each.
        Figure::count(
            "Files that the director has open, more than at first",
            open_files(&bed.director)?.saturating_sub(files_before),
        )
        .aiming(Target::AtMost(16.0)),
    ])
}
