//! A folder of JSON files that one process owns, each replaced whole or not at all.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;

const VERSION: u32 = 1;
/// Starts the name of a file until it is whole. A kill can leave one behind.
const UNFINISHED: &str = ".laneyard-unfinished-";

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    content: T,
}

pub struct StateDir {
    path: PathBuf,
    _lock: File,
}

fn trouble(path: &Path, cause: impl ToString) -> Error {
    Error::File { path: path.to_owned(), cause: cause.to_string() }
}

impl StateDir {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
        let lock = created.and_then(|()| File::open(path)).map_err(|error| trouble(path, error))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked(path.to_owned()),
            TryLockError::Error(error) => trouble(path, error),
        })?;
        for file in fs::read_dir(path).map_err(|error| trouble(path, error))?.flatten() {
            if file.file_name().to_string_lossy().starts_with(UNFINISHED) {
                fs::remove_file(file.path()).map_err(|error| trouble(&file.path(), error))?;
            }
        }
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A file that is missing or damaged is `None`. One from a later version is an error.
    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        let path = self.path.join(name);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.map_err(|error| trouble(&path, error))?,
        };
        let content = match serde_json::from_slice::<Versioned<serde_json::Value>>(&bytes) {
            Ok(file) if file.version > VERSION => {
                return Err(trouble(&path, "a later version of Laneyard wrote it"));
            }
            file => file.and_then(|file| serde_json::from_value(file.content)),
        };
        Ok(content
            .inspect_err(|error| tracing::error!("{} is damaged: {error}", path.display()))
            .ok())
    }

    /// Returns once the file would survive a power cut.
    pub fn write<T: Serialize>(
        &self,
        name: &str,
        content: &T,
    ) -> impl Future<Output = Result<(), Error>> + use<T> {
        let path = self.path.join(name);
        let bytes = serde_json::to_vec(&Versioned { version: VERSION, content });
        async move {
            let target = path.clone();
            let written =
                tokio::task::spawn_blocking(move || write_private(&target, &bytes?)).await;
            written.map_err(io::Error::from).flatten().map_err(|error| trouble(&path, error))
        }
    }
}

/// Replaces a file durably with one that only its owner can read.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::with_prefix_in(UNFINISHED, folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_folder_has_one_owner_and_refuses_later_formats() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(format!("{UNFINISHED}x")), "").unwrap();
        let state = StateDir::open(folder.path()).unwrap();
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
        assert!(matches!(StateDir::open(folder.path()), Err(Error::Locked(_))));

        assert_eq!(state.read::<u32>("it").unwrap(), None);
        state.write("it", &7).await.unwrap();
        assert_eq!(state.read::<u32>("it").unwrap(), Some(7));
        fs::write(folder.path().join("it"), r#"{"version":1,"cont"#).unwrap();
        assert_eq!(state.read::<u32>("it").unwrap(), None);
        fs::write(folder.path().join("it"), r#"{"version":2,"content":7}"#).unwrap();
        assert!(state.read::<u32>("it").unwrap_err().to_string().contains("later version"));
    }
}
