//! Watching a composition change: a live table on a terminal, a line for each change elsewhere.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use laneyard_api::rest::{Claim, Composition, Phase};
use laneyard_api::{Code, HostName, Open, Period};
use laneyard_client::Error;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::output::{decode, maybe, note, table};
use crate::{Context, copies, memory};

/// The director answers sooner if the work ends sooner.
const REFRESH: Duration = Duration::from_millis(150);
/// How long a director may be away, as for a restart, before the waiting ends.
const OUTAGE: Duration = Duration::from_secs(60);
const LIVE_ROWS: usize = 20;

/// Returns the composition once `is_done`, or `None` if it has gone.
pub(crate) async fn follow(
    cx: &Context,
    first: Value,
    timeout: Option<Period>,
    is_done: impl Fn(&Composition) -> bool,
) -> Result<Option<Value>> {
    let mut view = View::new(cx.out.is_json);
    let why = match patiently(timeout, watch(cx, first, &mut view, is_done)).await {
        Ok(done) => return done,
        Err(why) => why,
    };
    let holding = view.holding.take().map(|what| format!(" ({what})")).unwrap_or_default();
    bail!("{why}{holding}, but the work goes on; `laneyard compositions` shows how far it is")
}

/// Waits until Ctrl-C or the time-out, and then says which it was.
async fn patiently<T>(timeout: Option<Period>, work: impl Future<Output = T>) -> Result<T, String> {
    tokio::select! {
        // First, so that the handler is in place before any progress is shown.
        biased;
        _ = tokio::signal::ctrl_c() => Err("stopped waiting".to_owned()),
        done = work => Ok(done),
        () = tokio::time::sleep(timeout.map_or(Duration::MAX, |period| period.0)) => {
            Err(format!("stopped waiting after {}", maybe(timeout)))
        }
    }
}

/// Reads something until `pending` has nothing more to say of it, and tells each thing that it says.
pub(crate) async fn poll<T: DeserializeOwned>(
    cx: &Context,
    path: &[&str],
    timeout: Option<Period>,
    pending: impl Fn(&T) -> Option<String>,
) -> Result<Value> {
    let work = async {
        let mut told = String::new();
        loop {
            let json = cx.client.get(path).send().await?.json;
            let Some(what) = pending(&decode(&json)?) else { return Ok(json) };
            if what != told && !cx.out.is_json {
                note(&what);
            }
            told = what;
            tokio::time::sleep(REFRESH).await;
        }
    };
    patiently(timeout, work).await.unwrap_or_else(|why| bail!("{why}, but the work goes on"))
}

async fn watch(
    cx: &Context,
    mut json: Value,
    view: &mut View,
    is_done: impl Fn(&Composition) -> bool,
) -> Result<Option<Value>> {
    let Composition { id, name, .. } = decode(&json)?;
    let mut heard = Instant::now();
    loop {
        let composition: Composition = decode(&json)?;
        if composition.id != id {
            return Ok(None);
        }
        if is_done(&composition) {
            return Ok(Some(json));
        }
        view.update(&composition);
        match cx.client.get(&["compositions", name.as_str()]).wait(REFRESH).send().await {
            Ok(reply) => (json, heard) = (reply.json, Instant::now()),
            Err(Error::Refused(problem)) if problem.code.is(Code::NotFound) => return Ok(None),
            Err(error) if error.is_passing() && heard.elapsed() < OUTAGE => {
                tokio::time::sleep(REFRESH).await
            }
            Err(error) => return Err(error.into()),
        }
    }
}

struct View {
    is_quiet: bool,
    live: Option<ProgressBar>,
    /// The lines that were true at the last look.
    told: BTreeSet<String>,
    /// What the first unfinished part is waiting for.
    holding: Option<String>,
}

/// A claim or a mount.
struct Part<'a> {
    name: String,
    host: &'a HostName,
    phase: &'a Open<Phase>,
    waiting_for: &'a Option<String>,
    leaving: bool,
    /// It changes by the second, so only a terminal is shown it.
    copying: Option<String>,
}

fn parts(Composition { claims, mounts, .. }: &Composition) -> Vec<Part<'_>> {
    let part = |name, host, phase, waiting_for, leaving| Part {
        name,
        host,
        phase,
        waiting_for,
        leaving,
        copying: None,
    };
    let name = |it: &Claim| match memory::chunks(it) {
        none if none.is_empty() => it.device.to_string(),
        chunks => format!("{} ({chunks})", it.device),
    };
    let claims =
        claims.iter().map(|it| part(name(it), &it.host, &it.phase, &it.waiting_for, it.leaving));
    let mounts = mounts.iter().map(|it| Part {
        copying: copies::under_way(it),
        ..part(it.mount.to_string(), &it.host, &it.phase, &it.waiting_for, it.leaving)
    });
    claims.chain(mounts).collect()
}

fn line(Part { name, host, phase, waiting_for, .. }: &Part) -> String {
    let waiting = waiting_for.as_ref().map(|what| format!(", waiting for {what}"));
    format!("{name} on {host}: {phase}{}", waiting.unwrap_or_default())
}

impl View {
    fn new(is_quiet: bool) -> Self {
        let live = (!is_quiet && std::io::stderr().is_terminal()).then(|| {
            let style = ProgressStyle::with_template("{spinner} {prefix} ({elapsed})\n{msg}");
            let bar = ProgressBar::new_spinner().with_style(style.expect("the template is valid"));
            bar.enable_steady_tick(REFRESH);
            bar
        });
        Self { is_quiet, live, told: BTreeSet::new(), holding: None }
    }

    fn update(&mut self, composition: &Composition) {
        if let Some(it) = &composition.queue {
            let line =
                format!("{} is queued, as {}", composition.name, crate::compositions::place(it));
            match &self.live {
                Some(bar) => bar.set_prefix(crate::output::clean(&line)),
                None if !self.is_quiet && self.holding.as_ref() != Some(&line) => note(&line),
                None => {}
            }
            self.holding = Some(line);
            return;
        }
        let (Composition { name, state, .. }, parts) = (composition, parts(composition));
        let is_ready = |part: &&Part| part.phase.is(Phase::Ready);
        self.holding = parts
            .iter()
            .filter(|it| it.waiting_for.is_some())
            .min_by_key(|it| !it.leaving)
            .map(line);
        if let Some(bar) = &self.live {
            let mut shown: Vec<_> = parts.iter().collect();
            if shown.len() > LIVE_ROWS {
                shown.sort_by_key(is_ready);
                shown.truncate(LIVE_ROWS);
            }
            let rows = shown.into_iter().map(|it| {
                let waiting = maybe(it.copying.as_ref().or(it.waiting_for.as_ref()));
                [it.name.clone(), it.host.to_string(), format!("{:9}", it.phase), waiting]
            });
            let (staying, leaving): (Vec<_>, Vec<_>) = parts.iter().partition(|part| !part.leaving);
            let counts = match (
                staying.iter().copied().filter(is_ready).count(),
                staying.len(),
                leaving.len(),
            ) {
                (_, 0, leaving) => format!("{leaving} to go"),
                (ready, all, 0) => format!("{ready} of {all} ready"),
                (ready, all, leaving) => format!("{ready} of {all} ready, {leaving} to go"),
            };
            bar.set_prefix(format!("{name} is {state}: {counts}"));
            bar.set_message(table(["PART", "HOST", "PHASE", "WAITING FOR"], rows));
        } else if !self.is_quiet {
            // What was ready all along is no news.
            if self.told.is_empty() {
                self.told.extend(parts.iter().filter(|it| it.waiting_for.is_none()).map(line));
            }
            let lines: Vec<_> = parts.iter().map(line).collect();
            lines.iter().filter(|line| !self.told.contains(*line)).for_each(note);
            self.told = lines.into_iter().collect();
        }
    }
}

impl Drop for View {
    fn drop(&mut self) {
        if let Some(bar) = &self.live {
            bar.finish_and_clear();
        }
    }
}
