//! Running a director, and what is done to its database while it is stopped.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::Result;
use laneyard_agent::default_state_dir;
use laneyard_director::{Config, Seat, listen};
use serde_json::json;

use crate::args::{self, Offline};
use crate::output::{Output, confirm, note, print};
use crate::services::{read, serve, usual_path};

const PORT: u16 = 7443;

pub(crate) async fn director(flags: args::Director, out: Output) -> Result<()> {
    let path =
        flags.file.config.or_else(|| Some(usual_path("director")).filter(|path| path.exists()));
    // A file with nothing but comments in it is a configuration too.
    let config: Config =
        path.as_deref().map(read::<Option<Config>>).transpose()?.flatten().unwrap_or_default();
    let address = flags.listen.or(config.listen).unwrap_or((Ipv4Addr::LOCALHOST, PORT).into());
    let data_dir =
        flags.data_dir.or(config.data_dir.clone()).unwrap_or_else(|| default_state_dir("director"));
    match flags.action {
        None => {
            serve("info,sqlx=warn", run(config, address, &data_dir, flags.new_admin_token, out))
                .await
        }
        Some(Offline::Restore { file, yes }) => {
            let loss = "This takes the director back to the backup: later tokens, tenants and \
                        history are lost, and tokens and agents revoked since work again.";
            confirm(yes, loss, "restore")?;
            let kept = laneyard_director::restore(&data_dir, &config, &file).await?;
            kept.iter().for_each(|it| note(format!("What was there is now in {}.", it.display())));
            out.say(
                "Restored. Start the director. Its fabrics are frozen, and nothing on them changes, \
                 until each is adopted: see `laneyard fabrics adopt NAME --dry-run`.",
            );
            Ok(())
        }
        Some(Offline::MoveToPostgres) => {
            let kept = laneyard_director::move_to_postgres(&data_dir, &config).await?;
            out.say(format!(
                "Moved. Start the director. The old database is now {}.",
                kept.display()
            ));
            Ok(())
        }
    }
}

/// Leads when it can, and stands by when another does.
async fn run(
    config: Config,
    address: SocketAddr,
    data_dir: &Path,
    mut wants_token: bool,
    out: Output,
) -> Result<()> {
    let (listener, address) = listen(address).await?;
    let listener = listener.into_std()?;
    let listener = || tokio::net::TcpListener::from_std(listener.try_clone()?);
    let (url, pins) =
        (format!("https://{}", public_name(address, &config.names)), config.tls.is_none());
    let seat = Seat::open(data_dir, config, url.clone()).await?;
    let greet = |token: Option<String>| {
        let ca = pins.then(|| seat.authority().to_string());
        match out.is_json {
            true => print(json!({"url": url, "ca": ca, "token": token})),
            false => print(greeting(&url, address, seat.database_name(), ca, token)),
        }
    };
    let mut first = seat.lead_now().await?;
    let mut has_greeted = first.is_none();
    has_greeted.then(|| greet(None));
    loop {
        let mut director = match first.take() {
            Some(director) => director,
            None => seat.stand_by(listener()?).await?,
        };
        director.serve_tls(listener()?)?;
        if std::mem::take(&mut wants_token) || !director.has_tokens() {
            greet(Some(director.create_admin_token().await?));
        } else if !has_greeted {
            greet(None);
        }
        has_greeted = true;
        let error = director.failure().await;
        if !error.is_deposed() {
            return Err(error.into());
        }
    }
}

fn public_name(address: SocketAddr, names: &[String]) -> String {
    let hostname = || nix::unistd::gethostname().ok()?.into_string().ok();
    match names.first().cloned().or_else(|| hostname().filter(|_| address.ip().is_unspecified())) {
        Some(name) if name.contains(':') => format!("[{name}]:{}", address.port()),
        Some(name) => format!("{name}:{}", address.port()),
        None => address.to_string(),
    }
}

fn greeting(
    url: &str,
    address: SocketAddr,
    database: &str,
    ca: Option<String>,
    token: Option<String>,
) -> String {
    let mut text = format!("The director is at {url}, with its data in {database}.\n");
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
