//! What is done to a site's database while no director runs.

use std::fs::File;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use laneyard_api::TermId;
use laneyard_core::{Action, Input, step};

use crate::seat::{Folder, MOVED};
use crate::store::{Database, Line, Store};
use crate::{Config, Error, secret};

/// Puts a backup in the place of the database, with every fabric frozen until it is adopted again.
/// Returns where what was there before has been kept.
pub async fn restore(
    data_dir: &Path,
    config: &Config,
    backup: &Path,
) -> Result<Option<PathBuf>, Error> {
    let folder = Folder::open(data_dir)?;
    let scratch = tempfile::TempDir::with_prefix_in(".unfinished-", data_dir);
    let scratch = scratch.map_err(|error| Error::file(data_dir, error))?;
    let (working, ready) = (scratch.path().join("working"), scratch.path().join("ready"));
    let copy = Database::sqlite(&working)?;
    // A database that was set aside, unlike a backup, has its latest changes in a side file.
    for suffix in ["", "-wal"] {
        let [from, to] = [backup, &working].map(|it| with_suffix(it, suffix));
        let fill = || std::io::copy(&mut File::open(&from)?, &mut File::create(to)?);
        if suffix.is_empty() || from.exists() {
            fill().map_err(|error| Error::file(&from, error))?;
        }
    }
    let is_whole =
        copy.check_integrity().await.is_ok() && copy.authority().await.is_ok_and(|it| it.is_some());
    if !is_whole {
        return Err(Error::file(backup, "it is damaged, or is not a backup of Laneyard's"));
    }
    copy.upgrade(scratch.path()).await?;
    freeze(&copy).await?;

    let kept = data_dir
        .join(format!("before-restore-{}.db", Timestamp::now().strftime("%Y%m%d-%H%M%S%.3f")));
    if config.database.is_none() {
        copy.back_up(&ready).await?;
        // Renamed rather than copied, since it may be too damaged to read.
        let was_there = set_aside(&folder.sqlite(), &kept)?;
        std::fs::rename(&ready, folder.sqlite()).map_err(|error| Error::file(data_dir, error))?;
        return Ok(was_there.then_some(kept));
    }
    let database = folder.database(config)?;
    let was_there = is_used(&database).await?;
    if was_there {
        refuse_if_led(&database, config).await?;
        database.back_up(&kept).await?;
    }
    database.upgrade(data_dir).await?;
    database.replace_with(&copy).await?;
    Ok(was_there.then_some(kept))
}

async fn freeze(database: &Database) -> Result<(), Error> {
    let mut store = Store::take(database, "").await?;
    let mut model = store.load().await?;
    let freeze = Input::Request { actor: "director".into(), action: Action::Freeze };
    for input in [Input::Takeover(TermId(secret::number())), freeze] {
        let next = step(&model, input, Timestamp::now()).map_err(Box::new)?;
        store.commit((&model, &next.model), &next.changes, &next.events).await?;
        model = next.model;
    }
    Ok(())
}

/// Copies the folder's SQLite database into the empty one of the configuration. Agents see no
/// difference. Returns where the old one has been kept.
pub async fn move_to_postgres(data_dir: &Path, config: &Config) -> Result<PathBuf, Error> {
    let folder = Folder::open(data_dir)?;
    let refuse = |why: String| Err(Error::Setup(why));
    if config.database.is_none() {
        return refuse("first set `database` in the configuration to PostgreSQL's URL".into());
    }
    if !folder.sqlite().exists() {
        return refuse(match data_dir.join(MOVED).exists() {
            true => "this site has moved already".into(),
            false => format!("there is no {}", folder.sqlite().display()),
        });
    }
    let (source, target) = (Database::sqlite(&folder.sqlite())?, folder.database(config)?);
    if is_used(&target).await? {
        return refuse(format!("{} holds a site already; give an empty database", target.name()));
    }
    source.upgrade(data_dir).await?;
    target.upgrade(data_dir).await?;
    target.replace_with(&source).await?;
    source.close().await;
    let kept = data_dir.join(MOVED);
    set_aside(&folder.sqlite(), &kept).map(|_| kept)
}

async fn is_used(database: &Database) -> Result<bool, Error> {
    Ok(database.version().await? > 0 && database.authority().await?.is_some())
}

/// A standby would take over within the same time, so this finds those too.
async fn refuse_if_led(database: &Database, config: &Config) -> Result<(), Error> {
    let mut line = Line::to(database);
    let before = line.lead().await?;
    tokio::time::sleep(config.failover_after() * 3 / 2).await;
    match line.lead().await? {
        same if same == before => Ok(()),
        lead => Err(Error::Setup(format!(
            "the director at {} is running; stop them all first",
            lead.url.unwrap_or_default()
        ))),
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Renames a SQLite database with its side files. Returns whether there was one.
fn set_aside(from: &Path, to: &Path) -> Result<bool, Error> {
    let was_there = from.exists();
    for suffix in ["-wal", "-shm", ""] {
        let [from, to] = [from, to].map(|it| with_suffix(it, suffix));
        if from.exists() {
            std::fs::rename(&from, to).map_err(|error| Error::file(&from, error))?;
        }
    }
    Ok(was_there)
}
