//! Commands about the site as a whole: its directors, a backup, and a bundle for a bug report.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, ensure};
use flate2::write::GzEncoder;
use laneyard_api::rest::{Director, Tenant};
use laneyard_api::{ByteSize, count_of};
use laneyard_client::Request;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::Context;
use crate::output::time;

/// Each director that is running says so once a minute.
const SILENT_SECONDS: i64 = 150;
const LOG_LINES: &str = "20000";
const HISTORY_PAGES: usize = 10;
/// What tokens, enrolment tokens and webhooks' secrets start with.
const SECRETS: [&str; 3] = ["ly_", "lye_", "whsec_"];

pub(crate) async fn directors(cx: &Context) -> Result<()> {
    let all = cx.client.get(&["directors"]).send().await?.json["items"].take();
    let row = |it: Director| {
        let role = match jiff::Timestamp::now().duration_since(it.seen_at).as_secs() {
            _ if it.is_leader => "leader",
            ..SILENT_SECONDS => "standby",
            _ => "away",
        };
        [it.url, role.to_owned(), it.version, time(it.seen_at)]
    };
    cx.out.list(serde_json::from_value(all)?, "", ["URL", "ROLE", "VERSION", "SEEN"], row)
}

/// A file that only its owner can read, and that appears whole or not at all.
fn beside(path: &Path) -> Result<NamedTempFile> {
    ensure!(!path.is_dir(), "{} is a folder; name a file", path.display());
    ensure!(path != "-", "this is not written to standard output; name a file");
    let folder = std::path::absolute(path)?;
    let unfinished =
        NamedTempFile::with_prefix_in(".unfinished-", folder.parent().unwrap_or(&folder));
    unfinished.map_err(|error| anyhow::anyhow!("cannot write {}: {}", path.display(), error.kind()))
}

fn finish(file: NamedTempFile, path: &Path) -> Result<ByteSize> {
    file.as_file().sync_all()?;
    let file = file.persist(path).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(ByteSize(file.metadata()?.len()))
}

pub(crate) async fn backup(cx: &Context, path: &Path) -> Result<()> {
    let mut file = beside(path)?;
    cx.client.get(&["backup"]).save(&mut file).await?;
    let size = finish(file, path)?;
    cx.out.say(format!(
        "Saved {} ({size}). It has the key of the certificate authority in it, so keep it safe.",
        path.display()
    ));
    Ok(())
}

/// It goes on past whatever cannot be had, since it is wanted most when something is broken.
pub(crate) async fn support(cx: &Context, path: &Path) -> Result<()> {
    let (file, client, mut parts) = (beside(path)?, &cx.client, Vec::new());
    let pretty = |json: Value| format!("{json:#}");
    for route in ["summary", "check", "directors", "usage"] {
        parts.push((format!("{route}.json"), client.get(&[route]).read().await.map(pretty)));
    }
    let whole = async |request: Request<'_>| request.all().await.map(|it| pretty(it.into()));
    for route in ["fabrics", "hosts", "devices", "tenants"] {
        parts.push((format!("{route}.json"), whole(client.get(&[route])).await));
    }
    for Tenant { name, .. } in client.get(&["tenants"]).read_all().await.unwrap_or_default() {
        let theirs = client.clone().in_tenant(Some(name.clone()));
        for route in ["compositions", "volumes", "sources", "regions"] {
            parts.push((format!("tenants/{name}/{route}.json"), whole(theirs.get(&[route])).await));
        }
    }
    let history = client.get(&["history"]).pages(HISTORY_PAGES).await;
    parts.push(("history.json".into(), history.map(|it| pretty(it.into()))));
    let mut metrics = Vec::new();
    let read = client.get(&["metrics"]).save(&mut metrics).await;
    parts.push((
        "metrics.txt".into(),
        read.map(|()| String::from_utf8_lossy(&metrics).into_owned()),
    ));

    let missing = parts
        .iter()
        .filter_map(|(name, it)| Some((name.clone(), json!(it.as_ref().err()?.to_string()))));
    let missing = serde_json::Map::from_iter(missing);
    let lacks = missing.len();
    let about = json!({"version": env!("CARGO_PKG_VERSION"), "time": jiff::Timestamp::now(), "missing": missing});
    let mut parts =
        Vec::from_iter(parts.into_iter().filter_map(|(name, it)| Some((name, it.ok()?))));
    parts.extend([("about.json".into(), pretty(about))].into_iter().chain(journal()));

    let mut archive = tar::Builder::new(GzEncoder::new(file, Default::default()));
    for (name, text) in parts {
        let (text, mut header) = (without_secrets(&text), tar::Header::new_gnu());
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(jiff::Timestamp::now().as_second().cast_unsigned());
        archive.append_data(&mut header, format!("laneyard-support/{name}"), text.as_bytes())?;
    }
    let mut file = archive.into_inner()?.finish()?;
    file.flush()?;
    let size = finish(file, path)?;
    let lacks =
        (lacks > 0).then(|| format!(" It lacks {}; about.json says why.", count_of(lacks, "part")));
    cx.out.say(format!(
        "Saved {} ({size}). It has names, labels and serial numbers, but no tokens, keys or configuration.{}",
        path.display(),
        lacks.unwrap_or_default()
    ));
    Ok(())
}

/// The logs of whichever of Laneyard's services this machine runs.
fn journal() -> Option<(String, String)> {
    let arguments = ["--unit=laneyard-*", "--no-pager", "--output=short-iso", "--lines", LOG_LINES];
    let output = Command::new("journalctl").args(arguments).stderr(Stdio::null()).output().ok()?;
    Some(("journal.txt".into(), String::from_utf8_lossy(&output.stdout).into_owned()))
}

/// A director prints its first token, and users put all sorts of things in labels.
fn without_secrets(text: &str) -> String {
    let is_inside = |c: char| c.is_ascii_alphanumeric() || "_+/=".contains(c);
    let hide = |piece: &str| {
        let word = piece.trim_end_matches(|c| !is_inside(c));
        let start =
            SECRETS.iter().filter_map(|it| word.find(it)).min().filter(|at| word.len() - at >= 32);
        start.map_or_else(
            || piece.to_owned(),
            |at| format!("{}[removed]{}", &word[..at], &piece[word.len()..]),
        )
    };
    text.split_inclusive(|c| !is_inside(c)).map(hide).collect()
}

#[test]
fn secrets_are_removed_and_words_like_them_are_not() {
    let (token, key) = (format!("ly_{}", "a".repeat(64)), format!("whsec_{}/+==", "B".repeat(40)));
    let text = format!("--token {token}\nT={token} \"{key}\" only_é apply_now");
    assert_eq!(
        without_secrets(&text),
        "--token [removed]\nT=[removed] \"[removed]\" only_é apply_now"
    );
}
