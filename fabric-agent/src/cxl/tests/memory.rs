use std::time::Duration;

use laneyard_api::agent::{Loan, Sharing};
use laneyard_api::{Endpoint, MemoryFacts, Span, Uuid};

use super::transports::{context, settings};
use super::{DCD, MLD, SLD, board, driver, port, wired};
use crate::CommandError::{Refused, Unknown};
use crate::cxl::Cxl;
use crate::cxl::codec::Code;
use crate::cxl::codec::message::{Call, Response, Target};
use crate::cxl::fake::{Switch, Variant, serve_message};
use crate::cxl::transport::{Deadline, Failure, Transport};
use crate::fake::{Board, CHUNK_BYTES, Grant, MEMORY_BYTES, Order, Trick};
use crate::protocol::{Change, Holder, Protocol, Reading, Role};
use crate::{Driver, MemoryCommand};

pub(super) fn chunk(index: u64) -> Span {
    Span { offset: index * CHUNK_BYTES, size: CHUNK_BYTES }
}

fn loan(device: u8, span: Span, host: u8) -> Loan {
    let (tag, access) = (Some(Uuid::of("tag")), Sharing::Private);
    Loan { port: port(device), span, upstream: port(host), slot: None, tag, access }
}

/// The fake, with some of its replies altered.
struct Altered<F>(Switch, F);

impl<F: Fn(&Call, &mut Response) + Send> Transport for Altered<F> {
    fn exchange(&mut self, call: &Call, tag: u8, _: Deadline) -> Result<Response, Failure> {
        let mut response = call.route(tag, |opcode, request| {
            let (code, payload) = self.0.answer(opcode, request).ok_or("lost".to_owned())?;
            Ok::<_, String>(Response { code: Code(code), payload })
        })?;
        self.1(call, &mut response);
        Ok(response)
    }
}

pub(super) fn altered(board: &Board, alter: impl Fn(&Call, &mut Response) + Send + 'static) -> Cxl {
    let transport = Altered(Switch::new(board, Variant::Mailbox), alter);
    Cxl::new(Box::new(transport), settings(), &context())
}

fn device(reading: &Reading, number: u8) -> (&Endpoint, &Holder) {
    match &reading.ports[&port(number)].role {
        Role::Device { endpoints, holder } => (&endpoints[0], holder),
        other => panic!("{other:?}"),
    }
}

async fn facts(cxl: &Cxl, number: u8) -> MemoryFacts {
    *device(&cxl.read().await.unwrap(), number).0.memory.clone().unwrap()
}

#[tokio::test]
async fn logical_devices_of_one_card_go_to_different_hosts() {
    let (wired, _folder) = wired(Variant::Mailbox);
    let driver = driver(&wired);
    for (ld, host) in [(2, 0), (3, 1)] {
        let lend = MemoryCommand::Lend(Loan { slot: Some(4), ..loan(MLD, chunk(ld), host) });
        assert_eq!(driver.issue_memory(&lend).await, Ok(()));
    }
    let two = Loan { slot: Some(5), ..loan(MLD, Span::between(0, 2 * CHUNK_BYTES), 0) };
    assert!(matches!(driver.issue_memory(&MemoryCommand::Lend(two)).await, Err(Refused(_))));
    let held: Vec<_> = wired.board.state().grants.iter().map(|it| (it.span, it.host)).collect();
    assert_eq!(held, [(Some(chunk(2)), 0), (Some(chunk(3)), 1)]);
}

#[tokio::test]
async fn uneven_logical_devices_are_a_fault_but_their_loans_can_end() {
    let board = board();
    board.submit(Order::Give(Grant { span: Some(chunk(1)), ..Grant::of(MLD, 0, 4) }));
    let cxl = altered(&board, |call, reply| {
        if call.opcode == 0x5401 {
            reply.payload[4] = 1;
        }
    });
    let fault = facts(&cxl, MLD).await.fault.unwrap();
    assert!(fault.contains("from 512 MiB to 1 GiB") && fault.contains("power of two"), "{fault}");
    let [(found, place)] = cxl.read().await.unwrap().loans.try_into().unwrap();
    assert_eq!(found.span, Span { offset: CHUNK_BYTES / 2, size: CHUNK_BYTES });
    assert_eq!(cxl.apply(&Change::Withdraw(found.clone(), place)).await, Ok(()));
    assert_eq!(cxl.apply(&Change::Lend(found, place)).await, Err(Refused(fault)));
    assert_eq!(board.state().grants, []);
}

#[tokio::test]
async fn a_device_clears_exactly_the_piece_or_refuses() {
    let (board, all) = (board(), Span::between(0, MEMORY_BYTES));
    let cxl = altered(&board, |_, _| {});
    for (device, span, can, does) in [
        (MLD, chunk(2), true, true),
        (SLD, all, true, true),
        (SLD, chunk(0), true, false),
        (MLD, all, true, false),
        (DCD, chunk(0), false, false),
    ] {
        assert_eq!(facts(&cxl, device).await.can_sanitize, can);
        assert_eq!(cxl.apply(&Change::Sanitize(port(device), span)).await.is_ok(), does);
    }
    assert_eq!(board.state().sanitized, [(MLD, chunk(2)), (SLD, all)]);
}

#[tokio::test]
async fn clearing_succeeds_only_on_the_devices_word() {
    let (board, change) = (board(), Change::Sanitize(port(MLD), chunk(0)));
    let with_status = |at: usize| {
        altered(&board, move |call, reply| {
            if call.opcode == 0x0002 {
                reply.payload[at] = 4;
            }
        })
    };
    assert!(matches!(with_status(4).apply(&change).await, Err(Refused(_))), "it failed");
    assert!(matches!(with_status(2).apply(&change).await, Err(Unknown(_))), "another's status");

    let cxl = altered(&board, |_, _| {});
    board.play(Some(Trick::Slow));
    board.submit(Order::Sanitize(MLD, chunk(0)));
    assert!(cxl.conclude(&change, false).await.unwrap_err().contains("40% done"));
    board.play(None);
    assert_eq!(cxl.conclude(&change, false).await, Ok(()));
}

#[tokio::test]
async fn poison_and_health_reach_the_facts() {
    let cxl = altered(&board(), |call, reply| match (call.opcode, call.target) {
        (0x4300, Target::Logical { ld: 2, .. }) => {
            reply.payload[10] = 1;
            reply.payload.extend([0x1003_u64, 2].map(u64::to_le_bytes).concat());
        }
        (0x4200, Target::Device { port: SLD }) => reply.payload[0] = 4,
        _ => {}
    });
    let poisoned = Span { offset: 2 * CHUNK_BYTES + 0x1000, size: 128 };
    assert_eq!(facts(&cxl, MLD).await.poisoned, [poisoned]);
    assert_eq!(facts(&cxl, SLD).await.fault.unwrap(), "it says that it needs replacing");

    let endless = altered(&board(), |call, reply| {
        if call.opcode == 0x4300 && reply.code == Code::SUCCESS {
            reply.payload[0] = 1;
        }
    });
    assert!(facts(&endless, MLD).await.fault.unwrap().contains("more poisoned addresses"));
}

#[tokio::test]
async fn a_device_that_stops_answering_stays_itself_and_hides_no_other() {
    let board = board();
    let watched = board.clone();
    let cxl = altered(&board, move |call, reply| {
        if call.target == (Target::Device { port: MLD }) && !watched.state().grants.is_empty() {
            reply.code = Code(4);
        }
    });
    let before = cxl.read().await.unwrap();
    board.submit(Order::Give(Grant::of(4, 0, 1)));
    let after = cxl.read().await.unwrap();
    assert_eq!(device(&after, MLD), (device(&before, MLD).0, &Holder::Unknown));
    assert_eq!(device(&after, DCD), device(&before, DCD));
}

#[tokio::test]
async fn extents_are_read_in_pages_as_offsets_with_their_tags() {
    let board = board();
    let cxl = altered(&board, |_, _| {});
    let loans: Vec<_> = (0..4).map(|index| (loan(DCD, chunk(index), 1), None)).collect();
    for (loan, _) in &loans {
        assert_eq!(cxl.apply(&Change::Lend(loan.clone(), None)).await, Ok(()));
    }
    assert_eq!(cxl.read().await.unwrap().loans, loans);
    assert_eq!(board.state().grants[3].span, Some(chunk(3)));
}

#[tokio::test]
async fn dynamic_capacity_that_is_not_cleared_on_release_is_not_lent() {
    let cxl = altered(&board(), |call, reply| {
        if call.opcode == 0x5601 {
            reply.payload[4 + 40 + 36] = 0;
        }
    });
    assert!(facts(&cxl, DCD).await.fault.unwrap().contains("Sanitize on Release"));
    let result = cxl.apply(&Change::Lend(loan(DCD, chunk(0), 0), None)).await;
    assert!(matches!(result, Err(Refused(_))));
}

#[tokio::test]
async fn a_silent_host_is_waited_for_and_then_loses_the_extent() {
    for is_offer in [true, false] {
        let (board, loan) = (board(), loan(DCD, chunk(1), 0));
        // With no log to read, an offer shows only in the count of spare extents.
        let mut cxl = altered(&board, |call, reply| {
            if call.opcode == 0x0100 {
                *reply = Response::UNSUPPORTED;
            }
        });
        let (span, tag) = (Some(loan.span), loan.tag);
        let grant = Grant { place: None, span, tag, ..Grant::of(DCD, 0, 0) };
        let (order, change) = if is_offer {
            (Order::Give(grant), Change::Lend(loan, None))
        } else {
            board.submit(Order::Give(grant.clone()));
            (Order::Take(grant), Change::Withdraw(loan, None))
        };
        board.play(Some(Trick::Slow));
        board.submit(order);
        assert!(cxl.conclude(&change, false).await.unwrap_err().contains("has not answered"));
        assert_eq!(board.state().writes, [""; 0]);

        cxl.settings.force_after = Duration::ZERO;
        assert_eq!(cxl.conclude(&change, false).await, Ok(()));
        board.play(None);
        assert_eq!(board.state().grants, []);
        assert_eq!(cxl.conclude(&change, false).await, Ok(()));
        assert_eq!(board.state().writes.len(), 1, "it is forced once");
    }
}

#[tokio::test]
async fn an_open_offer_elsewhere_costs_a_host_nothing_that_it_holds() {
    let board = board();
    let mut cxl = altered(&board, |_, _| {});
    cxl.settings.force_after = Duration::ZERO;
    let give =
        |at| Order::Give(Grant { place: None, span: Some(chunk(at)), ..Grant::of(DCD, 0, 0) });
    board.submit(give(0));
    board.play(Some(Trick::Slow));
    board.submit(give(1));
    assert_eq!(cxl.conclude(&Change::Lend(loan(DCD, chunk(0), 0), None), false).await, Ok(()));
    assert_eq!(board.state().writes, [""; 0]);
}

#[test]
fn a_failed_tunnel_is_not_the_devices_refusal() {
    let call = Call { target: Target::Device { port: 1 }, opcode: 0x5604, payload: Vec::new() };
    let outer = |code, payload| Ok::<_, String>(Response { code: Code(code), payload });
    assert!(call.route(0, |_, _| outer(4, Vec::new())).unwrap_err().contains("internal error"));
    let refused = call.route(0, |_, request| {
        let inner = serve_message(&request[4..], |_, _| Some((0x1e, Vec::new()))).unwrap();
        outer(0, [vec![12, 0, 0, 0], inner].concat())
    });
    assert_eq!(refused.unwrap().code, Code::BAD_EXTENTS);
}
