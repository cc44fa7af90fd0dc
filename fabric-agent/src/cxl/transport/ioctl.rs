//! A mailbox that a Linux driver owns, reached by raw commands. The kernel keeps the time limit.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use rustix::io::Errno;

use super::{Deadline, Failure, Transport};
use crate::cxl::codec::Code;
use crate::cxl::codec::message::{Call, Response};

/// The least that a mailbox may hold, and the most that any reply here needs.
const SMALLEST_BYTES: usize = 256;
const LARGEST_BYTES: usize = 64 << 10;

pub(crate) struct Ioctl {
    path: PathBuf,
    room: usize,
}

impl Ioctl {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, room: LARGEST_BYTES }
    }

    /// The kernel refuses, before it sends, to leave more room for a reply than the mailbox has.
    fn fit(
        &mut self,
        send: impl Fn(usize) -> io::Result<(u32, Vec<u8>)>,
    ) -> Result<Response, Failure> {
        let mut room = self.room;
        loop {
            let error = match send(room) {
                Ok((code, payload)) => {
                    self.room = room;
                    return Ok(Response {
                        code: Code(code.try_into().unwrap_or(u16::MAX)),
                        payload,
                    });
                }
                Err(error) => error,
            };
            let why = match Errno::from_io_error(&error) {
                Some(Errno::INVAL) if room > SMALLEST_BYTES => {
                    room /= 2;
                    continue;
                }
                Some(Errno::INVAL) => "does not take the command",
                Some(Errno::NOTTY) => "is no CXL mailbox",
                Some(Errno::PERM) => "takes no raw commands; see CONFIG_CXL_MEM_RAW_COMMANDS",
                _ => return Err(error.into()),
            };
            return Err(Failure::Unsent(format!("{} {why}", self.path.display())));
        }
    }
}

impl Transport for Ioctl {
    fn exchange(&mut self, call: &Call, tag: u8, _: Deadline) -> Result<Response, Failure> {
        let node = (File::options().read(true).write(true).open(&self.path))
            .map_err(|error| Failure::unsent(self.path.display(), error))?;
        call.route(tag, |opcode, payload| {
            self.fit(|room| laneyard_cxl_sys::send_raw(&node, opcode, payload, room))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_room_for_a_reply_shrinks_to_the_mailbox() {
        let mut ioctl = Ioctl::new("mailbox".into());
        let kernel = |room| if room > 2048 { Err(Errno::INVAL.into()) } else { Ok((1, vec![7])) };
        assert_eq!(ioctl.fit(kernel), Ok(Response { code: Code::STARTED, payload: vec![7] }));
        assert_eq!(ioctl.room, 2048);
    }

    #[test]
    fn only_what_the_kernel_refuses_outright_counts_as_unsent() {
        let failure = |errno: Errno| Ioctl::new("mailbox".into()).fit(|_| Err(errno.into()));
        assert!(matches!(failure(Errno::INVAL), Err(Failure::Unsent(_))));
        assert!(matches!(failure(Errno::PERM), Err(Failure::Unsent(_))));
        assert!(matches!(failure(Errno::TIMEDOUT), Err(Failure::Unanswered(_))));
    }
}
