//! Finding the director: flags, then the environment, then the saved login, then a running demo.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use laneyard_agent::{user_dir, write_private};
use laneyard_api::rest::{Director, Page, Token};
use laneyard_client::tls::Trust;
use laneyard_client::{Client, Url};
use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};
use serde::{Deserialize, Serialize};

use crate::args::Connection;
use crate::output::{Output, details, maybe, time};

#[derive(Serialize, Deserialize)]
struct Login {
    url: Url,
    /// The site's other directors.
    #[serde(default)]
    others: Vec<Url>,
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

/// The first director, and any others.
fn parse_urls(text: Option<String>) -> Result<Option<(Url, Vec<Url>)>> {
    let all = given(text).map(|text| laneyard_client::parse_urls(&text)).transpose()?;
    Ok(all.map(|mut all| (all.remove(0), all)))
}

impl Login {
    fn urls(&self) -> Vec<Url> {
        [&self.url].into_iter().chain(&self.others).cloned().collect()
    }

    fn client(&self) -> Result<Client> {
        let trust = self.ca.as_deref().map(Trust::from_setting).transpose()?;
        Ok(Client::new(&self.urls(), &self.token, &trust.unwrap_or(Trust::System))?)
    }
}

pub(crate) fn connect(Connection { url, token, ca, tenant }: Connection) -> Result<Client> {
    let url = parse_urls(url)?;
    let damaged =
        || format!("cannot read {}; `laneyard login` replaces it", login_file().display());
    // A saved token goes only to the director that it was saved for.
    let is_wanted = |known: &Login| {
        url.iter()
            .flat_map(|(url, others)| others.iter().chain([url]))
            .all(|it| known.urls().contains(it))
    };
    let known = match read(&login_file()) {
        // A service may have no home that it can read, and needs none.
        Err(_) if url.is_some() && token.is_some() => None,
        saved => saved.with_context(damaged)?.filter(is_wanted),
    };
    let login = match (known.or_else(|| running_demo().filter(is_wanted)), url, given(token)) {
        (Some(known), _, token) => {
            Login { token: token.unwrap_or(known.token), ca: given(ca).or(known.ca), ..known }
        }
        (None, Some((url, others)), Some(token)) => Login { url, others, token, ca: given(ca) },
        (None, Some((url, _)), None) => {
            bail!("there is no token for {url}; pass --token, or run `laneyard login`")
        }
        (None, None, _) => {
            bail!("no director is known; run `laneyard login URL`, or start `laneyard demo`")
        }
    };
    Ok(login.client()?.in_tenant(tenant))
}

pub(crate) async fn login(director: Option<String>, flags: Connection, out: Output) -> Result<()> {
    let (url, others) =
        parse_urls(director.or(flags.url))?.context("say which director: `laneyard login URL`")?;
    let token = given(flags.token).map_or_else(ask_for_token, Ok)?.trim().to_owned();
    let ca = match given(flags.ca) {
        Some(file) if !file.starts_with("sha256:") => {
            Some(std::path::absolute(file)?.display().to_string())
        }
        other => other,
    };
    let mut login = Login { url, others, token, ca };
    let client = login.client()?;
    let me = client.get(&["whoami"]).send().await?.json;
    // They are listed in the database, and one may be signing in to see what is wrong with that.
    let items: Vec<Director> =
        client.get(&["directors"]).read().await.map_or_else(|_| Vec::new(), |it: Page<_>| it.items);
    let known = login.urls();
    let listed = items.iter().filter(|_| items.len() > 1).filter_map(|it| it.url.parse().ok());
    login.others.extend(listed.filter(|url| !known.contains(url)));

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

pub(crate) async fn whoami(cx: &crate::Context) -> Result<()> {
    cx.out.show(&cx.client.get(&["whoami"]).send().await?.json, |me: Token| {
        details([
            ("Director", cx.client.url().origin().ascii_serialization()),
            ("Token", format!("{}/{}", me.tenant, me.name)),
            ("Person", maybe(me.person)),
            ("Role", me.role.to_string()),
            ("Rights", laneyard_api::list(me.rights)),
            ("Expires", maybe(me.expires_at.map(time))),
        ])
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
