//! Commands that run until they are stopped: the agents and the demo, and what all services share.

use std::fs::{self, File};
use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use laneyard_api::rest::{Device, Host};
use laneyard_api::{count_of, document};
use laneyard_director::listen;
use laneyard_simulator::{Demo, Options};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::args::{self, ConfigFile};
use crate::login;
use crate::output::{Output, print, tally};

const DEMO_PORT: u16 = 7480;

pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    document::read_from(file).with_context(|| path.display().to_string())
}

pub(crate) fn usual_path(service: &str) -> PathBuf {
    format!("/etc/laneyard/{service}.yaml").into()
}

/// Sets the process up for a service. The future ends when that is told to stop.
fn prepare(log_level: &str) -> Result<impl Future<Output = ()>> {
    let filter = EnvFilter::try_from_env("LANEYARD_LOG").unwrap_or_else(|_| log_level.into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    let log = log.with_writer(std::io::stderr).log_internal_errors(false);
    match std::env::var("LANEYARD_LOG_FORMAT").as_deref() {
        Ok("json") => log.json().flatten_event(true).with_span_list(false).init(),
        Ok("text" | "") | Err(_) => log.with_ansi(std::io::stderr().is_terminal()).init(),
        Ok(other) => anyhow::bail!("LANEYARD_LOG_FORMAT is `{other}`, but must be text or json"),
    }
    // Every agent holds a connection, and the usual soft limit is 1,024 files.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);

    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Runs a service until it fails or is told to stop. Any moment is a safe one to stop at.
pub(crate) async fn serve(
    log_level: &str,
    service: impl Future<Output = Result<()>>,
) -> Result<()> {
    let stop = prepare(log_level)?;
    tokio::select! {
        result = service => result,
        () = stop => Ok(()),
    }
}

pub(crate) async fn fabric_agent(ConfigFile { config }: ConfigFile) -> Result<()> {
    let config: laneyard_fabric_agent::Config =
        read(&config.unwrap_or_else(|| usual_path("fabric-agent")))?;
    Ok(config.run_until(prepare("info")?).await?)
}

pub(crate) async fn host_agent(ConfigFile { config }: ConfigFile) -> Result<()> {
    let config: laneyard_host_agent::Config =
        read(&config.unwrap_or_else(|| usual_path("host-agent")))?;
    serve("info", async { match config.run().await? {} }).await
}

pub(crate) async fn demo(flags: args::Demo, out: Output) -> Result<()> {
    let rack = flags.rack.as_deref().map(read).transpose()?.unwrap_or_default();
    let scratch = flags
        .data_dir
        .is_none()
        .then(|| tempfile::Builder::new().prefix("laneyard-demo-").tempdir());
    let scratch = scratch.transpose().context("cannot make a temporary folder")?;
    let data_dir =
        flags.data_dir.or_else(|| Some(scratch.as_ref()?.path().to_owned())).unwrap_or_default();
    let usual = SocketAddr::from((Ipv4Addr::LOCALHOST, DEMO_PORT));
    let listen = match flags.listen {
        Some(address) => address,
        None if listen(usual).await.is_ok() => usual,
        None => (Ipv4Addr::LOCALHOST, 0).into(),
    };
    let options = Options { listen, data_dir, rack, racks: flags.racks, instant: flags.instant };
    serve("warn", async {
        let mut demo = Demo::start(&options).await?;
        let pointer = login::demo_file();
        let _ = fs::create_dir_all(pointer.parent().unwrap_or(&pointer));
        let is_findable = demo.write_client_file(&pointer).is_ok() && !login::has_saved_login();
        demo.announce()?;
        if out.is_json {
            print(json!({"url": demo.url, "token": demo.token, "console": console_link(&demo)}));
        } else {
            print(demo_greeting(&demo, is_findable).await?);
        }
        Err(demo.run().await.into())
    })
    .await
}

/// A browser sends no fragment, so the token reaches no log on its way to the page.
fn console_link(demo: &Demo) -> String {
    format!("{}/#token={}", demo.url, demo.token)
}

async fn demo_greeting(demo: &Demo, is_findable: bool) -> Result<String> {
    let hosts: Vec<Host> = demo.client().get(&["hosts"]).read_all().await?;
    let devices: Vec<Device> = demo.client().get(&["devices"]).read_all().await?;
    // Under `cargo run`, the binary is not on the path.
    let laneyard = if std::env::var_os("CARGO_MANIFEST_DIR").is_some() {
        "cargo run -q --"
    } else {
        "laneyard"
    };
    let mut steps = vec![format!("{laneyard} devices")];
    if !is_findable {
        steps.insert(0, format!("export LANEYARD_URL={} LANEYARD_TOKEN={}", demo.url, demo.token));
    }
    if let Some((host, first)) = hosts.first().zip(devices.first()) {
        let (kind, host) = (first.id.kind, &host.name);
        let count =
            devices.iter().filter(|it| it.kind == kind && it.fabric == first.fabric).count();
        steps.extend([
            format!("{laneyard} compose train --host {host} --{kind} {}", count.min(4)),
            format!("{laneyard} resize train --{kind} {count}"),
            format!("{laneyard} history --composition train"),
            format!("{laneyard} decompose train"),
            format!("{laneyard} demo fault    # lists what you can make go wrong"),
        ]);
    }
    Ok(format!(
        "A simulated site is running: {}, {}.\n\nThis link opens its console, signed in:\n  {}\n\n\
         Or, in another terminal, try:\n  {}\n\n\
         API:   {url}/api/v1, described at {url}/docs/\nToken: {}\n\nCtrl-C stops it.",
        count_of(hosts.len(), "host"),
        tally(devices.iter().map(|device| device.kind)),
        console_link(demo),
        steps.join("\n  "),
        demo.token,
        url = demo.url,
    ))
}
