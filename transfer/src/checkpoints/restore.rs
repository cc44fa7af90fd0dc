//! Before a job starts: proof that its checkpoints can be sent, and the newest that earlier jobs left.

use std::collections::{BTreeMap, BTreeSet};
use std::time::UNIX_EPOCH;

use laneyard_api::agent::Tiering;
use laneyard_api::count_of;

use super::shelf::{Shelf, fingerprint};
use super::upload::Uploader;
use super::{Content, Entry, Keys, MANIFESTS, Manifest, Part, VERSION};
use crate::fetch::{Fetcher, Object};
use crate::store::Store;
use crate::tree::{is_path, record, unless_gone};
use crate::{About, Error, Result, checksum};

/// How many of the newest manifests are tried, in case a store's rules have expired their parts.
const CANDIDATES: usize = 16;
/// It is put together here, and moved into place whole.
const RESTORING: &str = "restoring";

pub(crate) async fn restore(fetcher: &Fetcher<'_>, tiering: &Tiering) -> Result<()> {
    let (Fetcher { store, tree, board, .. }, Tiering { request, rank, source }) =
        (fetcher, tiering);
    let shelf = Shelf { tree, tiering };
    shelf.open()?;
    if !source.spec.read_only {
        // It needs the same permission and storage class as a checkpoint, and leaves nothing.
        let (uploader, key) =
            (Uploader::new(store, board, request), store.key(&request.to.prefix, "probe"));
        uploader.abort(&key, &uploader.begin(&key).await?).await;
    }
    if !request.restore {
        return Ok(());
    }
    let mut newest = newest(store, tiering).await?;
    // Another job may finish one meanwhile, so the first host to choose does so for all.
    if rank.of > 1 && !source.spec.read_only {
        let key = store.key(&request.to.prefix, &format!("restores/{}.json", rank.run));
        store.write(&key, &newest, true).await?;
        newest = store.read(&key).await?;
    }
    let Some(manifest) = newest else { return Ok(()) };
    let name = &manifest.name;
    board.fetching(|it| it.checkpoint = Some(name.clone()));
    if !is_path(name) || name.contains('/') {
        return Err(Error::Unable(format!("{name:?} cannot be a checkpoint's name")));
    }
    // A volume may have kept it, or one of the same name that is newer still.
    if shelf
        .find(name)?
        .is_some_and(|kept| kept.finished >= manifest.finished || kept.rank.run == manifest.run)
    {
        return Ok(());
    }
    fetch(fetcher, &shelf, &manifest).await.map_err(|why| Error::Unable(format!("{name}: {why}")))
}

fn keys<'a>(store: &'a Store, tiering: &'a Tiering, manifest: &'a Manifest) -> Keys<'a> {
    Keys { store, prefix: &tiering.request.to.prefix, name: &manifest.name, run: &manifest.run }
}

async fn newest(store: &Store, tiering: &Tiering) -> Result<Option<Manifest>> {
    let (prefix, mut newest, mut token) =
        (store.key(&tiering.request.to.prefix, MANIFESTS), BTreeSet::new(), None);
    loop {
        let page = store.list(&prefix, token.as_deref()).await?;
        newest.extend(
            page.contents.into_iter().map(|it| it.key).filter(|key| key.ends_with(".json")),
        );
        newest = newest.into_iter().rev().take(CANDIDATES).collect();
        token = page.next_continuation_token;
        if token.is_none() {
            break;
        }
    }
    'candidates: for key in newest.iter().rev() {
        let Some(manifest) = store.read::<Manifest>(key).await? else { continue };
        if manifest.version != VERSION {
            return Err(Error::Unable(format!("{key:?} was written by a later release")));
        }
        for host in 0..manifest.hosts {
            match store.head(&keys(store, tiering, &manifest).part(host), None).await {
                Err(Error::Refused { status: 404, .. }) => continue 'candidates,
                other => drop(other?),
            }
        }
        return Ok(Some(manifest));
    }
    // Starting from nothing would pass for there having been none.
    match newest.last() {
        Some(key) => {
            Err(Error::Unable(format!("the store has lost parts of {key:?} and those before it")))
        }
        None => Ok(None),
    }
}

/// On as many hosts as wrote it, each gets its own part. Otherwise each gets them all together.
async fn entries(
    keys: &Keys<'_>,
    tiering: &Tiering,
    hosts: u32,
) -> Result<BTreeMap<String, (u32, Content)>> {
    let (Tiering { rank, request, .. }, mut all) = (tiering, BTreeMap::new());
    for host in (0..hosts).filter(|host| hosts != rank.of || *host == rank.index) {
        let gone = || Error::Unable(format!("{:?} has gone", keys.part(host)));
        for Entry { path, content } in
            keys.store.read::<Part>(&keys.part(host)).await?.ok_or_else(gone)?.entries
        {
            if !is_path(&format!("checkpoint/{path}")) {
                return Err(Error::Unable(format!("{path:?} cannot be a file's name")));
            }
            let (_, first) = all.entry(path.clone()).or_insert((host, content.clone()));
            if *first != content && path != request.marker {
                let hosts = count_of(hosts, "host");
                return Err(Error::Unable(format!(
                    "its {hosts} differ over {path:?}, so restore it on {hosts}"
                )));
            }
        }
    }
    Ok(all)
}

async fn fetch(fetcher: &Fetcher<'_>, shelf: &Shelf<'_>, manifest: &Manifest) -> Result<()> {
    let (Fetcher { store, tree, board, .. }, Manifest { name, run, finished, .. }) =
        (fetcher, manifest);
    let (keys, folder) = (keys(store, shelf.tiering, manifest), record(RESTORING));
    let own = hex::encode(checksum::of(format!("{name}/{run}")));
    for other in tree.names(&folder).about(&folder)?.iter().filter(|it| **it != own) {
        tree.top.remove_dir_all(format!("{folder}/{other}")).about(&folder)?;
    }
    let (top, mut objects, mut links) = (format!("{folder}/{own}"), Vec::new(), Vec::new());
    tree.make_folder(&top).about(&top)?;
    for (inner, (host, content)) in entries(&keys, shelf.tiering, manifest.hosts).await? {
        let path = format!("{top}/{inner}");
        match content {
            Content::Folder => tree.make_folder(&path).about(&inner)?,
            Content::Link { target } => links.push((path, target)),
            Content::File { size, mode, checksum, part_bytes } => objects.push(Object {
                key: keys.data(host, &inner),
                path,
                size,
                etag: checksum,
                modified: finished.as_second().saturating_sub(1).try_into().unwrap_or(0),
                mode,
                part_bytes: Some(part_bytes),
            }),
        }
    }
    board.fetching(|it| {
        (it.is_listed, it.total_objects) = (true, objects.len() as u64);
        it.total_bytes = objects.iter().fold(0, |sum, it| sum.saturating_add(it.size));
    });
    fetcher.check_room(objects.iter().cloned().map(Ok))?;
    fetcher.fetch_all(objects.into_iter().map(Ok)).await?;
    let mut is_whole = true;
    board.fetching(|it| is_whole = it.skipped == 0);
    if !is_whole {
        return Err(Error::Unable("its list of files contradicts itself".to_owned()));
    }

    let place = shelf.path(name);
    let finish = || {
        for (path, target) in links {
            unless_gone(tree.top.remove_file(&path))?;
            tree.top.symlink_contents(target, &path)?;
        }
        // The job that wrote it may have had another marker.
        let marker = format!("{top}/{}", shelf.tiering.request.marker);
        tree.read(&marker)
            .or_else(|_| tree.create(&marker))?
            .set_modified(UNIX_EPOCH + finished.as_duration().unsigned_abs())?;
        if tree.top.symlink_metadata(&place).is_ok() {
            tree.top.rename(&place, &tree.top, format!("{place}.before-{}", &own[..8]))?;
        }
        tree.top.rename(&top, &tree.top, &place)?;
        tree.sync()
    };
    finish().about(&place)?;
    let sent = fingerprint(&shelf.list(name)?);
    shelf.find(name)?.map_or(Ok(()), |restored| shelf.keep(&restored, Some(sent)))
}
