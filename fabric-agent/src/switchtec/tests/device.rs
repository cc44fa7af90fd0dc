//! The device file's back end, over a model of the kernel driver's rules.

use std::fs;
use std::io::{self, Read, Write};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use laneyard_api::document;
use rustix::io::Errno;
use tempfile::TempDir;

use super::{PATIENCE, context};
use crate::cabling::Cabling;
use crate::conformance::{self, Bench};
use crate::fake::{Board, Trick};
use crate::managed::Managed;
use crate::protocol::Protocol;
use crate::switchtec::Switchtec;
use crate::switchtec::device::{DeviceFile, Node, open_exclusively};
use crate::switchtec::fake::{Firmware, Variant};

type Reply = Option<Vec<u8>>;

/// One queue of commands for all its open files.
struct Kernel {
    board: Board,
    variant: Variant,
    queue: Sender<(Vec<u8>, Sender<Reply>)>,
    sysfs: TempDir,
    log: Arc<Mutex<Log>>,
}

#[derive(Default)]
struct Log {
    opened: usize,
    /// Writes that were refused with `EBADE`.
    out_of_turn: usize,
    /// What the next read that finds a reply fails with.
    mishap: Option<Errno>,
}

enum State {
    Idle,
    Queued(Receiver<Reply>),
    Broken,
}

struct OpenFile {
    queue: Sender<(Vec<u8>, Sender<Reply>)>,
    state: State,
    log: Arc<Mutex<Log>>,
}

impl Write for OpenFile {
    fn write(&mut self, command: &[u8]) -> io::Result<usize> {
        assert!((4..=1028).contains(&command.len()));
        if !matches!(self.state, State::Idle) {
            self.log.lock().unwrap().out_of_turn += 1;
            return Err(Errno::BADE.into());
        }
        let (sender, receiver) = mpsc::channel();
        self.queue.send((command.to_vec(), sender)).unwrap();
        self.state = State::Queued(receiver);
        Ok(command.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for OpenFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        assert!((4..=1028).contains(&buffer.len()));
        let reply = match &self.state {
            State::Idle => return Err(Errno::BADE.into()),
            State::Broken => return Err(Errno::IO.into()),
            State::Queued(reply) => match reply.try_recv() {
                Err(TryRecvError::Empty) => return Err(Errno::AGAIN.into()),
                reply => reply.unwrap(),
            },
        };
        let reply = self.log.lock().unwrap().mishap.take().map_or(reply.ok_or(Errno::IO), Err);
        self.state = if reply == Err(Errno::IO) { State::Broken } else { State::Idle };
        // As much is copied as is asked for, whatever the firmware wrote.
        buffer.fill(0xff);
        buffer.iter_mut().zip(reply?).for_each(|(to, from)| *to = from);
        Ok(buffer.len())
    }
}

impl Kernel {
    fn new(variant: Variant) -> Self {
        let (board, sysfs) = (Board::default(), tempfile::tempdir().unwrap());
        let firmware = Firmware::new(&board, variant);
        fs::create_dir(sysfs.path().join("device")).unwrap();
        let id = format!("{:#06x}\n", firmware.device_id());
        fs::write(sysfs.path().join("device/device"), id).unwrap();
        fs::write(sysfs.path().join("fw_version"), "0108006c\n").unwrap();
        let (queue, commands) = mpsc::channel::<(Vec<u8>, Sender<Reply>)>();
        std::thread::spawn(move || {
            for (command, file) in commands {
                // The file may have been closed since.
                let _ = file.send(firmware.answer(&command, 1024));
            }
        });
        Self { board, variant, queue, sysfs, log: Arc::default() }
    }

    fn driver(&self, patience: Duration) -> Switchtec {
        let (queue, log) = (self.queue.clone(), Arc::clone(&self.log));
        let attributes = self.sysfs.path().to_owned();
        let backend = DeviceFile::new(move || {
            log.lock().unwrap().opened += 1;
            let file = OpenFile { queue: queue.clone(), state: State::Idle, log: Arc::clone(&log) };
            Ok(Node { mailbox: Box::new(file), attributes: attributes.clone() })
        });
        Switchtec::new(Box::new(backend), vec![7], &context(patience))
    }
}

impl Bench for Kernel {
    type Driver = Managed;

    fn start(&self, patience: Duration) -> Managed {
        let hosts = document::read(self.variant.hosts().as_bytes()).unwrap();
        let cabling = Cabling::check(hosts, Vec::new(), Vec::new(), Vec::new(), None).unwrap();
        Managed::new("switchtec", Box::new(self.driver(patience)), cabling, &context(patience))
            .unwrap()
    }

    fn play(&self, trick: Option<Trick>) {
        self.board.play(trick);
    }

    fn grants(&self) -> usize {
        self.board.state().grants.len()
    }

    fn writes(&self) -> usize {
        self.board.state().writes.len()
    }

    fn is_busy(&self) -> bool {
        self.board.is_busy()
    }
}

#[tokio::test]
async fn a_pfx_conforms() {
    assert_eq!(conformance::check(&Kernel::new(Variant::Pfx)).await, 1);
}

#[tokio::test]
async fn a_pax_conforms_and_its_late_replies_are_drained() {
    let kernel = Kernel::new(Variant::Pax);
    assert_eq!(conformance::check(&kernel).await, 1);
    assert!(kernel.log.lock().unwrap().out_of_turn > 0);
}

#[tokio::test]
async fn the_file_is_opened_again_only_if_an_error_has_spoilt_it() {
    let kernel = Kernel::new(Variant::Psx);
    let driver = kernel.driver(PATIENCE);
    assert_eq!(kernel.log.lock().unwrap().opened, 0);
    for (mishap, opened) in [(Errno::NXIO, 1), (Errno::BADMSG, 1), (Errno::IO, 2)] {
        kernel.log.lock().unwrap().mishap = Some(mishap);
        let error = driver.read().await.unwrap_err();
        assert!(error.contains(&io::Error::from(mishap).to_string()), "{error}");
        let chip = driver.read().await.unwrap().switches.pop_first().unwrap().1;
        assert_eq!(chip.firmware.as_deref(), Some("1.08 B06C"));
        assert_eq!(kernel.log.lock().unwrap().opened, opened);
    }
}

#[test]
fn two_agents_cannot_share_a_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let first = open_exclusively(file.path()).unwrap();
    let error = open_exclusively(file.path()).unwrap_err();
    assert_eq!(error.to_string(), "another agent or probe has it");
    first.unlock().unwrap();
    open_exclusively(file.path()).unwrap();
}

#[tokio::test]
async fn a_file_that_is_no_switch_is_never_written() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let backend = Box::new(DeviceFile::at(file.path().to_owned()));
    let error = Switchtec::new(backend, Vec::new(), &context(PATIENCE)).read().await.unwrap_err();
    assert!(error.ends_with("it is not a device of the switchtec kernel driver"), "{error}");
    assert_eq!(fs::read(file.path()).unwrap(), b"");
}
