//! The transports that the fake's configurations do not use, each against a stand-in.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use socket2::SockAddr;

use super::{PATIENCE, board, port};
use crate::Context;
use crate::cxl::Cxl;
use crate::cxl::codec::Code;
use crate::cxl::codec::component::GetEvents;
use crate::cxl::codec::message::{Call, Response, Target};
use crate::cxl::codec::switch::Removal;
use crate::cxl::config::Settings;
use crate::cxl::fake::{Switch, Variant, serve_message};
use crate::cxl::link::Link;
use crate::cxl::transport::ioctl::Ioctl;
use crate::cxl::transport::mailbox::{Bar, Mailbox};
use crate::cxl::transport::mctp::Mctp;
use crate::cxl::transport::{Deadline, Failure, Transport};
use crate::fake::Grant;
use crate::protocol::{Change, Protocol};

pub(super) fn context() -> Context {
    Context { tape: Arc::default(), state_dir: None, patience: PATIENCE }
}

pub(super) fn settings() -> Settings {
    Settings {
        switch: crate::name("cxl"),
        removal: Removal::Surprise,
        force_after: Duration::MAX,
        memory_sizes: BTreeMap::new(),
    }
}

pub(super) fn link(transport: impl Transport + 'static) -> Link {
    Link::new(Box::new(transport), &context())
}

fn call() -> Call {
    Call::new(Target::Switch, &GetEvents { log: 3 })
}

#[tokio::test]
async fn datagrams_go_by_message_type_and_late_ones_are_passed_over() {
    let (board, folder) = (board(), tempfile::tempdir().unwrap());
    let (switch, path) = (Switch::new(&board, Variant::Mailbox), folder.path().to_owned());
    let mctp = Mctp::over(move |message_type| {
        let name = |end| path.join(format!("{end}-{message_type}"));
        let (server, switch) = (UnixDatagram::bind(name("switch"))?, switch.clone());
        thread::spawn(move || {
            let (mut request, mut last) = ([0; 512], None);
            while let Ok((length, from)) = server.recv_from(&mut request) {
                assert_eq!(message_type, if request[4] < 0x51 { 8 } else { 7 });
                let reply = serve_message(&request[..length], |it, input| switch.answer(it, input));
                for datagram in last.iter().chain(&reply) {
                    server.send_to_addr(datagram.as_slice(), &from).unwrap();
                }
                last = reply;
            }
        });
        Ok((UnixDatagram::bind(name("manager"))?.into(), SockAddr::unix(name("switch"))?))
    });
    let cxl = Cxl::new(Box::new(mctp), settings(), &context());
    let bind = Change::Bind { port: port(4), upstream: port(1), place: Some(2) };
    assert_eq!(cxl.apply(&bind).await, Ok(()));
    assert_eq!(board.state().grants, [Grant::of(4, 1, 2)]);
    assert_eq!(cxl.read().await.unwrap().taken_places(&port(1)), [2]);
}

#[test]
fn the_ioctl_on_an_ordinary_file_sends_nothing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let result = Ioctl::new(file.path().into()).exchange(&call(), 0, Deadline::after(PATIENCE));
    assert_eq!(
        result,
        Err(Failure::Unsent(format!("{} is no CXL mailbox", file.path().display())))
    );
}

#[test]
fn a_mapped_file_is_worked_as_a_mailbox() {
    const BLOCK: u64 = 0x100;
    const MAILBOX: u64 = BLOCK + 0x40;
    let named = tempfile::NamedTempFile::new().unwrap();
    let file: &File = named.as_file();
    let put = |at, bytes: &[u8]| file.write_all_at(bytes, at).unwrap();
    let get = |at| {
        let mut bytes = [0; 4];
        file.read_exact_at(&mut bytes, at).map(|()| bytes).unwrap()
    };
    let mut mailbox = Mailbox(Bar { file: named.path().into(), offset: BLOCK });
    let mut exchange = |patience| mailbox.exchange(&call(), 0, Deadline::after(patience));
    let is_unsent = |result| matches!(result, Err(Failure::Unsent(_)));

    put(0, &[0xff; 4096]);
    assert!(is_unsent(exchange(PATIENCE)), "a device that is off");
    put(0, &[0; 4096]);
    put(BLOCK + 4, &[1]);
    put(BLOCK + 16, &[2, 0, 0, 0, 0x40]);
    put(MAILBOX, &[8]);
    file.lock().unwrap();
    assert!(is_unsent(exchange(Duration::ZERO)), "another process has it");
    file.unlock().unwrap();

    let response = thread::scope(|scope| {
        scope.spawn(|| {
            let began = Instant::now();
            while get(MAILBOX + 4)[0] == 0 {
                assert!(began.elapsed() < PATIENCE);
                thread::yield_now();
            }
            assert_eq!((get(MAILBOX + 8), get(MAILBOX + 32)), ([0, 1, 1, 0], [3, 0, 0, 0]));
            put(MAILBOX + 32, b"eleven long");
            put(MAILBOX + 10, &[11]);
            put(MAILBOX + 4, &[0]);
        });
        exchange(PATIENCE)
    });
    assert_eq!(response, Ok(Response { code: Code::SUCCESS, payload: b"eleven long".to_vec() }));
    assert!(matches!(exchange(Duration::ZERO), Err(Failure::Unanswered(_))), "rung in vain");
    assert!(is_unsent(exchange(Duration::ZERO)), "the last command still has it");
}
