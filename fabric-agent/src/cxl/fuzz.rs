//! Entry points for a fuzzer, which between them reach every decoder. They must never panic.

use std::hint::black_box;
use std::io;
use std::time::Duration;

use laneyard_api::Span;

use super::codec::capacity::{GetDcdInfo, GetExtents, GetRegions};
use super::codec::component::{
    ClearEvents, CountCommands, GetBackground, GetEvents, GetFirmware, Identify, ListCommands,
};
use super::codec::memory::{
    GetAllocations, GetCapacity, GetHealth, GetLdInfo, GetPoison, ListMediaOperations,
    SetAllocations,
};
use super::codec::message::{Call, Message, Response, Target};
use super::codec::switch::{GetPorts, GetVirtualSwitch, IdentifySwitch};
use super::codec::{Code, Command, Fields};
use super::transport::mailbox::{Mailbox, Registers, Window};
use super::transport::{Deadline, Transport, cse, opencis, qtest};

fn feed(command: impl Command, reply: &[u8]) {
    drop(black_box((command.encode(), command.decode(Fields(reply)))));
}

/// Takes three bytes to shape a request, and the rest as the reply to every command.
pub fn fuzz_messages(data: &[u8]) {
    let [id, first, limit, ref reply @ ..] = *data else { return };
    feed(Identify, reply);
    feed(GetBackground, reply);
    feed(GetFirmware, reply);
    feed(CountCommands, reply);
    feed(ListCommands { first: first.into(), count: limit.into() }, reply);
    feed(GetEvents { log: id }, reply);
    feed(ClearEvents { log: id, handles: vec![first.into()] }, reply);
    feed(IdentifySwitch, reply);
    feed(GetPorts(&[id, first]), reply);
    feed(GetVirtualSwitch { vcs: id, first, limit }, reply);
    feed(GetCapacity, reply);
    feed(GetLdInfo, reply);
    feed(GetAllocations { first, limit }, reply);
    feed(SetAllocations { first, list: vec![[limit.into(), 0]] }, reply);
    feed(GetHealth, reply);
    feed(GetPoison(Span { offset: 0, size: limit.into() }), reply);
    feed(ListMediaOperations { count: limit.into() }, reply);
    feed(GetDcdInfo, reply);
    feed(GetRegions { ld: id, first, limit }, reply);
    feed(GetExtents { ld: id, first: first.into(), limit: limit.into() }, reply);
}

/// Takes the bytes as a datagram, as each sort of stream, as a tunnel's reply and as registers.
pub fn fuzz_frames(data: &[u8]) {
    drop(black_box(Message::decode(data)));
    let lengths = [
        cse::cut(data).map(|it| it.map(|(_, length)| length)),
        opencis::cut(data).map(|it| it.map(|(_, length)| length)),
        qtest::cut(data).map(|it| it.map(|(_, length)| length)),
    ];
    for length in lengths.into_iter().flatten().flatten() {
        assert!((1..=data.len()).contains(&length), "a stream would stall or overrun");
    }
    let reply = || Response { code: Code::SUCCESS, payload: data.to_vec() };
    for target in [Target::Device { port: 0 }, Target::Logical { port: 0, ld: 0 }] {
        let call = Call::new(target, &Identify);
        drop(black_box(call.route::<String>(0, |_, _| Ok(reply()))));
        drop(black_box(cse::route(&call, |_, _| Ok(reply()))));
    }
    let call = Call::new(Target::Switch, &Identify);
    drop(black_box(Mailbox(Frozen(data)).exchange(&call, 0, Deadline::after(Duration::ZERO))));
}

/// Registers that take no notice of writes.
#[derive(Clone, Copy)]
struct Frozen<'a>(&'a [u8]);

impl Window for Frozen<'_> {
    fn open(&self, _: Deadline) -> io::Result<impl Registers> {
        Ok(*self)
    }

    fn name(&self) -> String {
        String::new()
    }
}

impl Registers for Frozen<'_> {
    fn read(&mut self, at: u64, into: &mut [u8]) -> io::Result<()> {
        let at = at.try_into().map_err(io::Error::other)?;
        into.copy_from_slice(Fields(self.0).slice(at, into.len()).map_err(io::Error::other)?);
        Ok(())
    }

    fn write(&mut self, _: u64, _: &[u8]) -> io::Result<()> {
        Ok(())
    }
}
