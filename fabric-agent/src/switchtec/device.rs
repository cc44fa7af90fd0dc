//! `/dev/switchtecN`, which takes a command in one write and gives its reply in one read.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::BoxFuture;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::codec::{Register, Request};
use super::session::Backend;

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// Never blocks.
pub(super) trait Mailbox: Read + Write + Send {}

impl<T: Read + Write + Send> Mailbox for T {}

/// An open device.
pub(super) struct Node {
    pub(super) mailbox: Box<dyn Mailbox>,
    /// Its folder in sysfs. Reading a register by command would need `CAP_SYS_ADMIN`.
    pub(super) attributes: PathBuf,
}

pub(super) struct DeviceFile {
    open: Box<dyn Fn() -> io::Result<Node> + Send>,
    node: Option<Node>,
}

impl DeviceFile {
    pub(super) fn at(path: PathBuf) -> Self {
        Self::new(move || {
            Node::open(&path)
                .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
        })
    }

    pub(super) fn new(open: impl Fn() -> io::Result<Node> + Send + 'static) -> Self {
        Self { open: Box::new(open), node: None }
    }
}

/// The lock lasts as long as the file. The vendor's tools take none.
pub(super) fn open_exclusively(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(io::Error::other("another agent or probe has it")),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

impl Node {
    /// Looks before it opens, so that a mistyped path never has commands written to it.
    fn open(path: &Path) -> io::Result<Self> {
        let found = fs::metadata(path)?;
        let (major, minor) = (rustix::fs::major(found.rdev()), rustix::fs::minor(found.rdev()));
        let attributes = PathBuf::from(format!("/sys/dev/char/{major}:{minor}"));
        if !found.file_type().is_char_device() || !attributes.join("device/switchtec").exists() {
            return Err(io::Error::other("it is not a device of the switchtec kernel driver"));
        }
        Ok(Self { mailbox: Box::new(open_exclusively(path)?), attributes })
    }

    async fn register(&mut self, register: Register) -> io::Result<Vec<u8>> {
        let path = self.attributes.join(match register {
            Register::DeviceId => "device/device",
            Register::Firmware => "fw_version",
        });
        let named = |why: String| io::Error::other(format!("{}: {why}", path.display()));
        let text = tokio::fs::read_to_string(&path).await.map_err(|it| named(it.to_string()))?;
        let value = u32::from_str_radix(text.trim().trim_start_matches("0x"), 16);
        Ok([0, value.map_err(|it| named(it.to_string()))?].map(u32::to_le_bytes).concat())
    }

    /// Writes without waiting, since the driver never reports that it is writable.
    async fn command(&mut self, command: &[u8], output_bytes: u16) -> io::Result<Vec<u8>> {
        let written = match self.mailbox.write(command) {
            // A call that was given up still has its reply to come.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::BADE) => {
                match self.reply(0).await {
                    Err(error) if !leaves_it_idle(&error) => return Err(error),
                    _ => self.mailbox.write(command)?,
                }
            }
            written => written?,
        };
        if written != command.len() {
            return Err(io::Error::other("the kernel took only part of the command"));
        }
        self.reply(output_bytes).await
    }

    async fn reply(&mut self, output_bytes: u16) -> io::Result<Vec<u8>> {
        let (mut reply, mut pause) = (vec![0; 4 + usize::from(output_bytes)], FIRST_PAUSE);
        loop {
            match self.mailbox.read(&mut reply) {
                Ok(bytes) => return Ok(reply[..bytes].to_vec()),
                Err(error) if is_early(&error) => tokio::time::sleep(pause).await,
                Err(error) => return Err(error),
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

fn is_early(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

/// These come of a command that ended oddly. After others, such as `EIO`, the file stays unusable.
fn leaves_it_idle(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NXIO | Errno::BADMSG))
}

impl Backend for DeviceFile {
    fn prepare(&mut self) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async move {
            if self.node.is_none() {
                self.node = Some((self.open)()?);
            }
            Ok(())
        })
    }

    fn exchange<'a>(
        &'a mut self,
        request: &'a Request,
        chip: u8,
    ) -> BoxFuture<'a, io::Result<Vec<u8>>> {
        Box::pin(async move {
            let node = self.node.as_mut().ok_or(io::ErrorKind::NotConnected)?;
            let reply = match request {
                Request::Register(register) => node.register(*register).await,
                _ => node.command(&request.bytes(chip), request.output_bytes()).await,
            };
            if reply.as_ref().is_err_and(|error| !leaves_it_idle(error)) {
                self.node = None;
            }
            reply
        })
    }
}
