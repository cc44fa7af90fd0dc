//! Finding the director: flags, then the environment, then the saved login, then a running demo.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use laneyard_agent::{user_dir, write_private};
use laneyard_api::rest::Token;
use laneyard_client::tls::Trust;
use laneyard_client::{Client, Url};
use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};
use serde::{Deserialize, Serialize};

use crate::args::Connection;
use crate::output::Output;

#[derive(Serialize, Deserialize)]
struct Login {
    url: Url,
    token: String,
    ca: Option<String>,
}

fn login_file() -> PathBuf {
    user_dir("XDG_CONFIG_HOME", ".config").join("login.json")
}

pub(crate) fn demo_file() -> PathBuf {
    user_dir("XDG_STATE_HOME", ".local/state").join("demo.json")
}

pub(crate) fn has_saved_login() -> bool {
    login_file().exists()
}

fn read(path: &Path) -> Result<Option<Login>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => Ok(Some(laneyard_api::document::read(&bytes?)?)),
    }
}

/// A demo that was killed leaves its file behind.
fn running_demo() -> Option<Login> {
    let demo = read(&demo_file()).ok()??;
    TcpStream::connect(&*demo.url.socket_addrs(|| None).ok()?).is_ok().then_some(demo)
}

/// An empty variable counts as not set.
fn given(value: Option<String>) -> Option<String> {
    value.filter(|value| !value.trim().is_empty())
}

fn parse_url(text: Option<String>) -> Result<Option<Url>> {
    let parse = |text: String| {
        text.parse().with_context(|| format!("`{text}` is not a URL like https://director:7443"))
    };
    given(text).map(parse).transpose()
}

impl Login {
    fn client(&self) -> Result<Client> {
        let trust = self.ca.as_deref().map(Trust::from_setting).transpose()?;
        Ok(Client::new(self.url.clone(), &self.token, &trust.unwrap_or(Trust::System))?)
    }
}

pub(crate) fn connect(Connection { url, token, ca, tenant }: Connection) -> Result<Client> {
    let url = parse_url(url)?;
    let damaged =
        || format!("cannot read {}; `laneyard login` replaces it", login_file().display());
    // A saved token goes only to the director that it was saved for.
    let is_wanted = |known: &Login| url.as_ref().is_none_or(|url| *url == known.url);
    let known = read(&login_file()).with_context(damaged)?.filter(is_wanted);
    let login = match (known.or_else(|| running_demo().filter(is_wanted)), url, given(token)) {
        (Some(known), _, token) => Login {
            token: token.unwrap_or(known.token),
            ca: given(ca).or(known.ca),
            url: known.url,
        },
        (None, Some(url), Some(token)) => Login { url, token, ca: given(ca) },
        (None, Some(url), None) => {
            bail!("there is no token for {url}; pass --token, or run `laneyard login`")
        }
        (None, None, _) => {
            bail!("no director is known; run `laneyard login URL`, or start `laneyard demo`")
        }
    };
    Ok(login.client()?.in_tenant(tenant))
}

pub(crate) async fn login(director: Option<Url>, flags: Connection, out: Output) -> Result<()> {
    let url =
        director.or(parse_url(flags.url)?).context("say which director: `laneyard login URL`")?;
    let token = given(flags.token).map_or_else(ask_for_token, Ok)?.trim().to_owned();
    let ca = match given(flags.ca) {
        Some(file) if !file.starts_with("sha256:") => {
            Some(std::path::absolute(file)?.display().to_string())
        }
        other => other,
    };
    let login = Login { url, token, ca };
    let me = login.client()?.get(&["whoami"]).send().await?.json;

    let path = login_file();
    let save = || {
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        write_private(&path, &serde_json::to_vec_pretty(&login)?)
    };
    save().with_context(|| format!("cannot write {}", path.display()))?;
    out.show(&me, |me: Token| {
        format!("Signed in to {} as {}/{} ({}).", login.url, me.tenant, me.name, me.role)
    })
}

fn ask_for_token() -> Result<String> {
    let (input, mut token) = (io::stdin(), String::new());
    let usual = input.is_terminal().then(|| tcgetattr(&input)).transpose()?;
    if let Some(usual) = &usual {
        let mut hidden = usual.clone();
        hidden.local_flags.remove(LocalFlags::ECHO);
        hidden.local_flags.insert(LocalFlags::ECHONL);
        tcsetattr(&input, SetArg::TCSANOW, &hidden)?;
        write!(io::stderr(), "Token: ")?;
    }
    let read = input.read_line(&mut token);
    usual.map(|usual| tcsetattr(&input, SetArg::TCSANOW, &usual)).transpose()?;
    read?;
    Ok(token)
}

pub(crate) fn logout(out: Output) -> Result<()> {
    match fs::remove_file(login_file()) {
        Ok(()) => out.say("Signed out. The token works until it is revoked."),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            out.say("There is no saved login.")
        }
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
