//! The network between a host and the store. It counts, stalls and spoils what passes.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use laneyard_lab::eventually;

pub(super) struct Wire {
    address: SocketAddr,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
struct State {
    bytes: usize,
    limit: Option<usize>,
    /// Pairs of the same length.
    swaps: Vec<(&'static str, &'static str)>,
}

fn carry(mut from: TcpStream, mut to: TcpStream, (state, moved): &(Mutex<State>, Condvar)) {
    let mut buffer = vec![0; 256 << 10];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let is_stalled = |it: &mut State| it.limit.is_some_and(|limit| it.bytes >= limit);
        let mut state = moved.wait_while(state.lock().unwrap(), is_stalled).unwrap();
        state.bytes += count;
        for (old, new) in &state.swaps {
            for at in 0..count {
                if buffer[at..count].starts_with(old.as_bytes()) {
                    buffer[at..at + old.len()].copy_from_slice(new.as_bytes());
                }
            }
        }
        drop(state);
        if to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}

impl Wire {
    pub(super) fn to(store: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let wire = Self { address: listener.local_addr().unwrap(), shared: Arc::default() };
        let shared = Arc::clone(&wire.shared);
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(&store) else { continue };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (from, to, shared) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), Arc::clone(&shared));
                    let _ = to.set_nodelay(true);
                    thread::spawn(move || carry(from, to, &shared));
                }
            }
        });
        wire
    }

    pub(super) fn bucket(&self) -> String {
        format!("http://{}/lake", self.address)
    }

    pub(super) fn bytes(&self) -> usize {
        self.shared.0.lock().unwrap().bytes
    }

    /// Lets so many more bytes pass, or any number.
    pub(super) fn allow(&self, bytes: Option<usize>) {
        let mut state = self.shared.0.lock().unwrap();
        state.limit = bytes.map(|more| state.bytes + more);
        self.shared.1.notify_all();
    }

    pub(super) fn await_stall(&self) {
        eventually("the wire to stall", || {
            let state = self.shared.0.lock().unwrap();
            (state.bytes >= state.limit?).then_some(())
        });
    }

    pub(super) fn swap(&self, swaps: &[(&'static str, &'static str)]) {
        self.shared.0.lock().unwrap().swaps = swaps.to_vec();
    }
}
