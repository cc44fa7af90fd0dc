//! Commands that run until they are stopped: the director, the agents and the demo.

use std::fs::{self, File};
use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use laneyard_agent::default_state_dir;
use laneyard_api::rest::{Device, Host};
use laneyard_api::{count_of, document};
use laneyard_director::{Config, Director, listen};
use laneyard_simulator::{Demo, Options};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::args::{self, ConfigFile};
use crate::login;
use crate::output::{Output, print, tally};

const DIRECTOR_PORT: u16 = 7443;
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
    (tracing_subscriber::fmt().with_env_filter(filter).with_target(false))
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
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

pub(crate) async fn director(flags: args::Director, out: Output) -> Result<()> {
    let path =
        flags.file.config.or_else(|| Some(usual_path("director")).filter(|path| path.exists()));
    // A file with nothing but comments in it is a configuration too.
    let config: Config =
        path.as_deref().map(read::<Option<Config>>).transpose()?.flatten().unwrap_or_default();
    let address =
        flags.listen.or(config.listen).unwrap_or((Ipv4Addr::LOCALHOST, DIRECTOR_PORT).into());
    let data_dir =
        flags.data_dir.or(config.data_dir).unwrap_or_else(|| default_state_dir("director"));
    serve("info", async {
        let (listener, address) = listen(address).await?;
        let mut director = Director::open(&data_dir).await?;
        let names = [&config.names[..], &[address.ip().to_string()]].concat();
        director.serve_tls(listener, &names, config.tls.as_ref())?;
        let is_due = flags.new_admin_token || !director.has_tokens();
        let token = if is_due { Some(director.create_admin_token().await?) } else { None };

        let url = format!("https://{}", public_name(address, &config.names));
        let ca = config.tls.is_none().then(|| director.authority().to_string());
        if out.is_json {
            print(json!({"url": url, "ca": ca, "token": token}));
        } else {
            print(director_greeting(&url, address, &data_dir, ca, token));
        }
        Err(director.failure().await.into())
    })
    .await
}

fn public_name(address: SocketAddr, names: &[String]) -> String {
    let hostname = || nix::unistd::gethostname().ok()?.into_string().ok();
    match names.first().cloned().or_else(|| hostname().filter(|_| address.ip().is_unspecified())) {
        Some(name) => format!("{name}:{}", address.port()),
        None => address.to_string(),
    }
}

fn director_greeting(
    url: &str,
    address: SocketAddr,
    data_dir: &Path,
    ca: Option<String>,
    token: Option<String>,
) -> String {
    let mut text = format!("The director is at {url}, with its data in {}.\n", data_dir.display());
    if address.ip().is_loopback() {
        text += &format!(
            "Only this machine can reach it; `--listen 0.0.0.0:{}` opens it to others.\n",
            address.port()
        );
    }
    let ca = ca.map(|ca| format!(" \\\n    --ca {ca}")).unwrap_or_default();
    text += &match token {
        Some(token) => format!(
            "\nSign in with this admin token, which is shown only now:\n  laneyard login {url}{ca} \\\n    --token {token}\n"
        ),
        None => format!(
            "\nSign in (if every admin token is lost, start with --new-admin-token):\n  laneyard login {url}{ca}\n"
        ),
    };
    text + &format!(
        "\nThen enrol the agents. Each of the first two commands prints one's configuration:\n  \
         laneyard fabrics enrol NAME\n  laneyard hosts enrol NAME\n  laneyard fabrics adopt NAME\n\n\
         The console is at {url}/, and the API is described at {url}/docs/"
    )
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
