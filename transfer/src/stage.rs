//! Stage-in: a folder of the store, or this host's share of it, copied onto the mount.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use laneyard_api::Fetching;
use laneyard_api::agent::{Rank, Staging};

use crate::fetch::{Fetcher, Object};
use crate::tree::{is_path, parent, record};
use crate::{About, Error, Result, checksum};

/// How often it starts again because an object has changed since it was listed.
const LISTINGS: u32 = 3;

/// The listing, on the mount rather than in memory, which millions of keys would fill.
struct Spool(File);

/// Each line has one of these. A folder that is only another host's is made too, so that every
/// host sees the same ones.
#[derive(serde::Serialize, serde::Deserialize)]
enum Line {
    Folder(String),
    Object(Object),
}

impl Spool {
    fn lines(&self) -> Result<impl Iterator<Item = Result<Line>>> {
        (&self.0).rewind().about("the listing")?;
        let parse = |line: io::Result<String>| Ok(serde_json::from_str(&line?)?);
        Ok(BufReader::new(&self.0).lines().map(move |line| parse(line).about("the listing")))
    }

    fn objects(&self) -> Result<impl Iterator<Item = Result<Object>>> {
        Ok(self.lines()?.filter_map(|line| match line {
            Ok(Line::Folder(_)) => None,
            Ok(Line::Object(object)) => Some(Ok(object)),
            Err(error) => Some(Err(error)),
        }))
    }
}

/// By its name in the folder alone, so that other objects' coming and going never moves it.
fn is_ours(name: &str, Rank { index, of, .. }: &Rank) -> bool {
    checksum::number(name).checked_rem((*of).into()) == Some((*index).into())
}

pub(crate) async fn stage(fetcher: &Fetcher<'_>, staging: &Staging) -> Result<()> {
    for _ in 1..LISTINGS {
        match stage_once(fetcher, staging).await {
            Err(Error::Refused { status: 404 | 412, .. }) => {}
            other => return other,
        }
    }
    stage_once(fetcher, staging).await
}

async fn stage_once(fetcher: &Fetcher<'_>, staging: &Staging) -> Result<()> {
    fetcher.board.fetching(|it| *it = Fetching::default());
    let spool = list(fetcher, staging).await?;
    fetcher.board.fetching(|it| it.is_listed = true);
    fetcher.check_room(spool.objects()?)?;
    // Folders first, so that `a/b` always wins over `a`.
    for line in spool.lines()? {
        if let Line::Folder(folder) = line?
            && let Err(error) = fetcher.tree.make_folder(&folder)
            // What is in the way of a folder makes its objects skipped.
            && error.kind() != io::ErrorKind::AlreadyExists
        {
            return Err(error).about(&folder);
        }
    }
    fetcher.fetch_all(spool.objects()?).await
}

async fn list(fetcher: &Fetcher<'_>, Staging { request, rank, .. }: &Staging) -> Result<Spool> {
    let (Fetcher { store, tree, board, .. }, path) = (fetcher, record("listing"));
    let file = tree.create(&path).about(&path)?;
    tree.top.remove_file(&path).about(&path)?;
    let (prefix, mut spool) = (store.key(&request.from.prefix, ""), BufWriter::new(&file));
    let mut write = |line: Line| {
        serde_json::to_writer(&mut spool, &line)
            .map_err(io::Error::from)
            .and_then(|()| writeln!(spool))
    };
    let (mut token, mut last_folder, mut is_empty) = (None, String::new(), true);
    loop {
        let page = store.list(&prefix, token.as_deref()).await?;
        for found in page.contents {
            let (name, size) =
                (found.key.strip_prefix(&prefix).unwrap_or("/"), found.size.unwrap_or(0));
            let is_wanted = !request.shard || is_ours(name, rank);
            // Consoles make a folder as an empty object whose key ends in a slash.
            let is_folder = size == 0 && found.key.ends_with('/');
            if is_folder && name.is_empty() {
                continue;
            }
            is_empty = false;
            let path =
                request.into.join(name.strip_suffix('/').filter(|_| is_folder).unwrap_or(name));
            if !is_path(&path) {
                is_wanted.then(|| fetcher.skip(&found.key));
                continue;
            }
            let folder = if is_folder { &path } else { parent(&path) };
            if folder != last_folder {
                folder.clone_into(&mut last_folder);
                write(Line::Folder(last_folder.clone())).about("the listing")?;
            }
            if is_folder || !is_wanted {
                continue;
            }
            board.fetching(|it| {
                it.total_objects += 1;
                it.total_bytes = it.total_bytes.saturating_add(size);
            });
            let modified = found.last_modified.and_then(|it| it.parse::<jiff::Timestamp>().ok());
            write(Line::Object(Object {
                key: found.key,
                path,
                size,
                etag: found.etag.unwrap_or_default().trim_matches('"').to_owned(),
                modified: modified.and_then(|it| it.as_second().try_into().ok()).unwrap_or(0),
                mode: 0o644,
                part_bytes: None,
            }))
            .about("the listing")?;
        }
        token = page.next_continuation_token;
        if token.is_none() {
            break;
        }
    }
    spool.flush().about("the listing")?;
    drop(spool);
    if is_empty {
        return Err(Error::Unable(format!("there is nothing in {}", request.from)));
    }
    Ok(Spool(file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_object_has_one_host_and_the_manual_says_which() {
        let hosts_of = |name: &str| {
            Vec::from_iter(
                (0..4).filter(|&index| is_ours(name, &Rank { index, of: 4, run: String::new() })),
            )
        };
        // The MD5 of "abc" starts with 900150983cd24fb0, and that of "a" with 0cc175b9c0f1b6a8.
        assert_eq!([hosts_of("abc"), hosts_of("a")], [[0], [0]]);
        assert_eq!(hosts_of("message digest"), [1], "f96b697d7cb7938d");
        let mut shares = [0; 4];
        for number in 0..4000 {
            let [only] = hosts_of(&format!("train/{number:05}.tar"))[..] else {
                panic!("{number}")
            };
            shares[only as usize] += 1;
        }
        assert!(shares.iter().all(|share| (900..1100).contains(share)), "{shares:?}");
    }
}
