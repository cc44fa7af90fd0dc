//! A memory device's media: how it is, and having the device clear a piece of it.

use laneyard_api::Span;
use laneyard_api::limits::POISONED_SPANS;

use super::codec::component::{CountCommands, GetFirmware, ListCommands};
use super::codec::memory::{
    ClearRange, GetHealth, GetPoison, ListMediaOperations, MediaOperation, Sanitize,
};
use super::codec::message::Target;
use super::codec::{Code, Command};
use super::layout::Piece;
use super::link::Link;
use crate::CommandError::{self, Refused, Unknown};

const COMMANDS_PER_PAGE: u16 = 48;
const MAX_COMMANDS: u16 = 1024;
const MAX_OPERATIONS: u16 = 64;
const MAX_POISON_PAGES: usize = 64;

/// What changes slowly, and takes many commands to find out.
#[derive(Clone, Default)]
pub(super) struct Checkup {
    pub(super) firmware: Option<String>,
    pub(super) celsius: Option<i32>,
    pub(super) fault: Option<&'static str>,
    pub(super) poisoned: Vec<Span>,
    pub(super) can_sanitize: bool,
}

impl Checkup {
    pub(super) async fn read(link: &Link, port: u8, pieces: &[Piece]) -> Result<Self, String> {
        let device = Target::Device { port };
        let health = link.try_ask(device, &GetHealth).await?;
        let mut checkup = Self {
            firmware: link.try_ask(device, &GetFirmware).await?.flatten(),
            celsius: health.as_ref().and_then(|it| it.celsius).map(i32::from),
            fault: health.and_then(|it| it.fault),
            poisoned: Vec::new(),
            can_sanitize: !pieces.is_empty(),
        };
        for piece in pieces {
            checkup.can_sanitize =
                checkup.can_sanitize && Method::find(link, port, *piece).await?.is_some();
            if !checkup.add_poison(link, port, *piece).await? {
                checkup.fault.get_or_insert("it has more poisoned addresses than can be listed");
            }
        }
        Ok(checkup)
    }

    /// Says whether that was all of it.
    async fn add_poison(&mut self, link: &Link, port: u8, piece: Piece) -> Result<bool, String> {
        // Many devices keep no list for volatile memory, and none answers while it is sanitized.
        let has_no_list = |code: Code| {
            code.is_unsupported()
                || matches!(code, Code::INVALID_INPUT | Code::BAD_ADDRESS | Code::MEDIA_DISABLED)
        };
        let (target, request) = (piece.target(port), GetPoison(piece.inside()));
        for _ in 0..MAX_POISON_PAGES {
            let Some(page) = link.ask_unless(target, &request, has_no_list).await? else {
                return Ok(true);
            };
            for span in page.spans.into_iter().filter(|it| it.overlaps(piece.inside())) {
                if self.poisoned.len() == POISONED_SPANS {
                    return Ok(false);
                }
                let size = span.size.min(piece.span.size - span.offset);
                self.poisoned
                    .push(Span { offset: piece.span.offset.saturating_add(span.offset), size });
            }
            if !page.has_more {
                return Ok(!page.has_overflowed);
            }
        }
        Ok(false)
    }
}

pub(super) async fn has_command(link: &Link, target: Target, opcode: u16) -> Result<bool, String> {
    let total = link.try_ask(target, &CountCommands).await?.unwrap_or(0);
    let total = u16::try_from(total).unwrap_or(u16::MAX).min(MAX_COMMANDS);
    for first in (0..total).step_by(COMMANDS_PER_PAGE.into()) {
        let page = ListCommands { first, count: COMMANDS_PER_PAGE.min(total - first) };
        if link.try_ask(target, &page).await?.is_some_and(|it| it.contains(&opcode)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A way to clear one piece and nothing else.
enum Method {
    Range(MediaOperation),
    WholeDevice,
}

impl Method {
    async fn find(link: &Link, port: u8, piece: Piece) -> Result<Option<Self>, String> {
        let target = piece.target(port);
        // A device may refuse to be asked for more operations than it has.
        if let Some(head) = link.try_ask(target, &ListMediaOperations { count: 0 }).await?
            && piece.span.size.is_multiple_of(head.step_bytes)
        {
            let all = ListMediaOperations { count: head.total.min(MAX_OPERATIONS) };
            let offered = link.ask(target, &all).await?.list;
            let wanted = [MediaOperation::ZERO, MediaOperation::SANITIZE];
            if let Some(operation) = wanted.into_iter().find(|it| offered.contains(it)) {
                return Ok(Some(Self::Range(operation)));
            }
        }
        // Nothing promises that Sanitize, sent to one logical device, spares the others.
        let is_safe = piece.ld.is_none() && has_command(link, target, Sanitize::OPCODE).await?;
        Ok(is_safe.then_some(Self::WholeDevice))
    }
}

pub(super) async fn clear(link: &Link, port: u8, piece: Piece) -> Result<(), CommandError> {
    let target = piece.target(port);
    match Method::find(link, port, piece).await.map_err(Refused)? {
        Some(Method::Range(how)) => vouched(link, target, &ClearRange(how, piece.inside())).await,
        Some(Method::WholeDevice) => vouched(link, target, &Sanitize).await,
        None => Err(Refused(format!("{target} has no command that clears just itself"))),
    }
}

async fn vouched<C: Command>(link: &Link, target: Target, command: &C) -> Result<(), CommandError> {
    if link.start(target, command).await? && !link.finish::<C>(target).await? {
        return Err(Unknown(format!("{target} does not say how {} ended", C::NAME)));
    }
    Ok(())
}

pub(super) async fn check_cleared(link: &Link, port: u8, piece: Piece) -> Result<(), String> {
    link.check_idle(piece.target(port), &[ClearRange::OPCODE, Sanitize::OPCODE]).await
}
