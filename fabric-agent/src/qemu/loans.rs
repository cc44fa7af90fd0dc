//! Lending memory. A loan is one `cxl-type3` over a span of its device's file, and its id in QEMU
//! says all that cannot be read off its port.

use std::path::PathBuf;

use laneyard_api::agent::{Loan, Sharing};
use laneyard_api::{Port, Span};
use serde_json::json;

use super::bank::{self, Bank};
use super::config::{Device, Guest};
use super::qmp::QmpError;
use super::{Qemu, add, empty_port, is_in};
use crate::CommandError;

const ACCESS: [(Sharing, &str); 3] =
    [(Sharing::Private, "own"), (Sharing::ReadWrite, "rw"), (Sharing::ReadOnly, "ro")];

/// `laneyard-SLOT.OFFSET.SIZE.ACCESS.TAG`, with the numbers of bytes in hex.
fn id_of(device: &Device, Loan { span, access, tag, .. }: &Loan) -> String {
    let access = ACCESS.iter().find(|it| it.0 == *access).map_or("", |it| it.1);
    let tag = tag.map(|tag| tag.to_string()).unwrap_or_default();
    format!("{}.{:x}.{:x}.{access}.{tag}", device.qemu_id(), span.offset, span.size)
}

impl Qemu {
    /// The loan that an id stands for, but for its slot.
    pub(super) fn loan_named(&self, id: &str, guest: &Guest) -> Option<Loan> {
        let [device, offset, size, access, tag] = id.split('.').collect::<Vec<_>>()[..] else {
            return None;
        };
        let hex = |text| u64::from_str_radix(text, 16).ok();
        Some(Loan {
            port: self.config.devices.iter().find(|it| it.qemu_id() == device)?.port(),
            span: Span { offset: hex(offset)?, size: hex(size)? },
            upstream: guest.upstream(),
            slot: None,
            tag: tag.parse().ok(),
            access: ACCESS.iter().find(|it| it.1 == access)?.0,
        })
    }

    /// The memory that a command is for, with its file, which QEMU would otherwise make too short.
    fn bank(&self, port: &Port, span: Span) -> Result<(&Bank, PathBuf), CommandError> {
        let device = self.config.devices.iter().find(|device| device.port() == *port);
        let found = device.and_then(|it| Some((it.bank()?, self.config.file_of(it))));
        let (bank, file) = (found.filter(|(bank, _)| bank.holds(span)))
            .ok_or_else(|| CommandError::Refused(format!("{port} has no {span}")))?;
        bank.power_up(&file).map_err(CommandError::Refused)?;
        Ok((bank, file))
    }

    pub(super) async fn lend(&self, loan: &Loan) -> Result<(), CommandError> {
        let (device, guest, lock) = self.find(&loan.port, &loan.upstream)?;
        let (bank, file) = self.bank(&loan.port, loan.span)?;
        let others = self.others_holdings(&loan.port, guest).await?;
        let mut here = others.iter().filter(|it| it.touches(&loan.port, loan.span));
        if let Some(rival) = here.find(|it| !loan.can_share_with(it)) {
            return Err(CommandError::Refused(format!("there is a loan of {rival}")));
        }
        let mut known = lock.lock().await;
        known.may_have.push(loan.port.clone());
        let (mut qmp, id) = (self.connect(guest).await?, id_of(device, loan));
        if is_in(&mut qmp, &id, loan.slot).await? {
            return Ok(());
        }
        let bus = empty_port(&mut qmp, guest, &guest.memory_ports, loan.slot).await?;
        // Once a device has used a backend, QEMU will neither delete it nor use it again.
        let backend = device.fresh_name();
        let object = json!({
            "qom-type": "memory-backend-file",
            "id": backend,
            "mem-path": file,
            "offset": loan.span.offset,
            "size": loan.span.size,
            "share": true,
            "readonly": loan.access == Sharing::ReadOnly,
        });
        qmp.execute("object-add", object).await?;
        let mut arguments =
            json!({"driver": "cxl-type3", "id": id, "bus": bus, "volatile-memdev": backend});
        if let Some(serial) = bank.serial {
            arguments["sn"] = serial.into();
        }
        let added = add(&mut qmp, &id, arguments).await;
        if let Err(QmpError::Refused(_)) = added {
            // The first refusal is the one that matters.
            let _ = qmp.execute("object-del", json!({"id": backend})).await;
        }
        Ok(added?)
    }

    pub(super) async fn withdraw(&self, loan: &Loan) -> Result<(), CommandError> {
        let is_it = |_: &Device, guest: &Guest, id: &str| {
            self.loan_named(id, guest).is_some_and(|found| found.is(loan))
        };
        self.unplug(&loan.port, &loan.upstream, is_it).await
    }

    pub(super) async fn sanitize(&self, port: &Port, span: Span) -> Result<(), CommandError> {
        let (bank, file) = self.bank(port, span)?;
        if !bank.can_sanitize() {
            return Err(CommandError::Refused(format!("{port} is set not to sanitize")));
        }
        let cleared = tokio::task::spawn_blocking(move || bank::clear(&file, span)).await;
        (cleared.unwrap_or_else(|panic| Err(panic.into())))
            .map_err(|why| CommandError::Refused(format!("its file could not be cleared: {why}")))
    }
}
