//! The QEMU Machine Protocol: one JSON object a line, over a Unix socket.

use std::io;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

const LINE_BYTES: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum QmpError {
    #[error("QEMU is not running")]
    Off,
    #[error("QEMU said: {0}")]
    Refused(String),
    /// The command may have run, or may yet.
    #[error("QEMU did not answer: {0}")]
    Silent(#[from] io::Error),
}

pub(super) struct Qmp {
    stream: BufReader<UnixStream>,
    patience: Duration,
}

impl Qmp {
    /// QEMU runs commands in order, so once this returns, those of earlier clients have ended.
    pub(super) async fn connect(socket: &Path, patience: Duration) -> Result<Self, QmpError> {
        let stream = UnixStream::connect(socket).await.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => QmpError::Off,
            _ => QmpError::Silent(error),
        })?;
        let mut qmp = Self { stream: BufReader::new(stream), patience };
        qmp.execute("qmp_capabilities", json!({})).await?;
        Ok(qmp)
    }

    pub(super) async fn execute(
        &mut self,
        command: &str,
        arguments: Value,
    ) -> Result<Value, QmpError> {
        let exchange = timeout(self.patience, self.exchange(command, arguments));
        let mut reply = exchange.await.map_err(io::Error::from)??;
        match reply["error"]["desc"].as_str() {
            Some(why) => Err(QmpError::Refused(why.to_owned())),
            None => Ok(reply["return"].take()),
        }
    }

    async fn exchange(&mut self, command: &str, arguments: Value) -> io::Result<Value> {
        // The id tells our reply from the greeting, from events, and from a reply that was meant
        // for a client that died.
        let id = fastrand::u32(..);
        let request = json!({"execute": command, "arguments": arguments, "id": id});
        self.stream.write_all(format!("{request}\n").as_bytes()).await?;
        loop {
            let mut line = String::new();
            if (&mut self.stream).take(LINE_BYTES).read_line(&mut line).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let message: Value = serde_json::from_str(&line)?;
            if message["id"] == id {
                return Ok(message);
            }
        }
    }

    /// One text field of each object in the list that a command returns.
    pub(super) async fn names(
        &mut self,
        command: &str,
        arguments: Value,
        field: &str,
    ) -> Result<Vec<String>, QmpError> {
        let found = self.execute(command, arguments).await?;
        // Taken for an empty list, it would say that every device had gone.
        let found = found.as_array().ok_or_else(|| io::Error::other("its reply is not a list"))?;
        Ok(found.iter().filter_map(|item| item[field].as_str()).map(str::to_owned).collect())
    }

    pub(super) async fn children(&mut self, path: &str) -> Result<Vec<String>, QmpError> {
        self.names("qom-list", json!({"path": path}), "name").await
    }

    pub(super) async fn property(&mut self, path: &str, property: &str) -> Result<Value, QmpError> {
        self.execute("qom-get", json!({"path": path, "property": property})).await
    }
}
