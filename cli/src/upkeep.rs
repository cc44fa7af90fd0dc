//! An administrator's commands: adopting, withholding, erasing and reclaiming.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use laneyard_api::rest::{Adoption, Device, DeviceState, Host, Reclamation};
use laneyard_api::{ByteSize, ChassisName, DeviceId, FabricName, HostName, Period, count_of, list};
use laneyard_client::{Method, Request};
use serde_json::{Value, json};

use crate::args::{How, Maintenance, Waiting};
use crate::inventory::{self, device_table, owner};
use crate::output::{DRY_RUN, confirm, decode, sections};
use crate::{Context, progress};

fn post<'a>(cx: &'a Context, path: &[&str]) -> Request<'a> {
    cx.client.request(Method::POST, path)
}

pub(crate) async fn quarantine(cx: &Context, id: &str, reason: Option<String>) -> Result<()> {
    inventory::device(cx, post(cx, &["devices", id, "quarantine"]).json(&json!({"reason": reason})))
        .await
}

pub(crate) async fn admit(cx: &Context, id: &str, as_is: bool, has_agreed: bool) -> Result<()> {
    confirm(
        has_agreed || !as_is,
        &format!("The next user of {id} will be able to read whatever is on it."),
        id,
    )?;
    inventory::device(cx, post(cx, &["devices", id, "admit"]).flag("as_is", as_is)).await
}

pub(crate) async fn erase(cx: &Context, ids: &[String], has_agreed: bool, how: &How) -> Result<()> {
    let ask = async |dry_run| {
        let mut devices = Vec::new();
        for id in ids {
            devices.push(
                post(cx, &["devices", id, "erase"]).flag("dry_run", dry_run).send().await?.json,
            );
        }
        Result::<_>::Ok(devices)
    };
    // All are tried first, so that a mistake in the last erases none.
    let mut devices = ask(true).await?;
    let named: Vec<Device> = decode(&devices.clone().into())?;
    let names = list(named.iter().map(|it| match it.memory {
        Some(_) => {
            format!("the dirty chunks of {} (and, after a restore, its idle regions)", it.id)
        }
        None => format!("{} ({})", it.id, it.serial.as_deref().unwrap_or(&it.model)),
    }));
    if how.dry_run {
        return cx
            .out
            .show(&page(devices), |_: Value| format!("{names} would be cleaned. {DRY_RUN}"));
    }
    let word = if let [only] = &named[..] { only.id.to_string() } else { "erase".to_owned() };
    confirm(has_agreed, &format!("Everything on {names} will be lost for good."), &word)?;
    devices = ask(false).await?;
    for (device, Device { id, .. }) in
        devices.iter_mut().zip(&named).filter(|_| !how.waiting.no_wait)
    {
        *device = await_cleaning(cx, *id, how.waiting.timeout).await?;
    }
    let ended: Vec<Device> = decode(&devices.clone().into())?;
    let failed = list(ended.iter().filter(|it| it.quarantine.is_some()).map(|it| it.id));
    cx.out.show(&page(devices), |_: Value| device_table(ended))?;
    ensure!(failed.is_empty(), "{failed} could not be cleaned");
    Ok(())
}

/// Returns the device once it is clean, or nothing more will be done about that.
pub(crate) async fn await_cleaning(
    cx: &Context,
    id: DeviceId,
    timeout: Option<Period>,
) -> Result<Value> {
    let pending = |it: &Device| {
        if let Some(memory) = &it.memory {
            let dirty =
                memory.pieces.iter().find_map(|piece| Some((piece.span, piece.reason.as_ref()?)));
            let (span, reason) = dirty.filter(|_| it.quarantine.is_none())?;
            return Some(format!("{span} of {id} is dirty: {reason}"));
        }
        let has_owner = it.composition.is_some() || it.volume.is_some();
        let is_waiting = it.needs_cleaning && it.quarantine.is_none() && !has_owner;
        let reason = it.reason.as_deref().unwrap_or_default();
        (is_waiting || it.state.is(DeviceState::Dirty))
            .then(|| format!("{id} is {}: {reason}", it.state))
    };
    progress::poll(cx, &["devices", &id.to_string()], timeout, pending).await
}

/// One device as it is, and several as a list.
fn page(mut devices: Vec<Value>) -> Value {
    if devices.len() == 1 { devices.remove(0) } else { json!({"items": devices, "next": null}) }
}

pub(crate) fn maintain<'a>(cx: &'a Context, path: &[&str], how: Maintenance) -> Request<'a> {
    let path = [path, &["maintenance"]].concat();
    match how.end {
        true => cx.client.request(Method::DELETE, &path),
        false => cx.client.request(Method::PUT, &path).json(&json!({"reason": how.reason})),
    }
}

/// Maintenance takes nothing away, so whoever begins it needs to know who is still there.
async fn report_maintenance(
    cx: &Context,
    name: &str,
    has_ended: bool,
    reply: Value,
    filters: &[(&str, &str)],
) -> Result<()> {
    let request =
        filters.iter().fold(cx.client.get(&["devices"]), |it, (key, value)| it.query(key, [value]));
    let devices: Vec<Device> = decode(&request.query("state", ["claimed"]).all().await?.into())?;
    let owners: BTreeSet<_> = devices.iter().map(owner).collect();
    cx.out.show(&reply, |_: Value| match devices.len() {
        _ if has_ended => format!("{name} is back from maintenance."),
        0 => format!("{name} is in maintenance, and no composition has a device there."),
        count => format!(
            "{name} is in maintenance, but {} there stay with {}.",
            count_of(count, "device"),
            list(owners)
        ),
    })
}

pub(crate) async fn maintain_host(cx: &Context, name: &HostName, how: Maintenance) -> Result<()> {
    let (name, has_ended) = (name.as_str(), how.end);
    let reply = maintain(cx, &["hosts", name], how).send().await?.json;
    report_maintenance(cx, name, has_ended, reply, &[("host", name)]).await
}

pub(crate) async fn maintain_chassis(
    cx: &Context,
    fabric: &FabricName,
    chassis: &ChassisName,
    how: Maintenance,
) -> Result<()> {
    let (fabric, name, has_ended) = (fabric.as_str(), chassis.as_str(), how.end);
    let reply = maintain(cx, &["fabrics", fabric, "chassis", name], how).send().await?.json;
    report_maintenance(cx, name, has_ended, reply, &[("fabric", fabric), ("chassis", name)]).await
}

pub(crate) async fn set_host(
    cx: &Context,
    name: &HostName,
    cleaning: Option<bool>,
    agentless: Option<bool>,
) -> Result<()> {
    let request = cx.client.request(Method::PATCH, &["hosts", name.as_str()]);
    cx.out.show(
        &request.json(&json!({"cleaning": cleaning, "agentless": agentless})).send().await?.json,
        |it: Host| match it {
            Host { cleaning: true, .. } => {
                format!("{name} is a cleaning host. No other host on its fabrics cleans now.")
            }
            Host { agentless: true, .. } => format!(
                "{name} runs no agent. It changes only while off, and nothing on it is confirmed."
            ),
            Host { .. } => format!("{name} is an ordinary host."),
        },
    )
}

pub(crate) async fn off(cx: &Context, name: &HostName, how: &Waiting) -> Result<()> {
    let reply = cx.client.request(Method::PUT, &["hosts", name.as_str(), "off"]).send().await?;
    let keep_off =
        |it: &Host| it.keep_off.then(|| format!("Keep {name} off: the switch has not finished."));
    let json = match reply.json {
        json if how.no_wait || !reply.in_progress => json,
        _ => progress::poll(cx, &["hosts", name.as_str()], how.timeout, keep_off).await?,
    };
    cx.out.show(&json, |it: Host| {
        keep_off(&it)
            .unwrap_or(format!("Nothing waits for {name} to be off now, so it may be started."))
    })
}

pub(crate) async fn on(cx: &Context, name: &HostName) -> Result<()> {
    let reply = cx.client.request(Method::DELETE, &["hosts", name.as_str(), "off"]).send().await?;
    cx.out.show(&reply.json, |_: Value| {
        format!(
            "{name} is no longer taken to be off. What the switch was told before may still happen."
        )
    })
}

pub(crate) async fn reclaim(
    cx: &Context,
    name: &HostName,
    has_agreed: bool,
    how: &How,
) -> Result<()> {
    let ask =
        |dry_run| post(cx, &["hosts", name.as_str(), "reclaim"]).flag("dry_run", dry_run).send();
    let preview = ask(true).await?.json;
    let Reclamation { devices, erases, .. } = decode(&preview)?;
    let erased = if erases.is_empty() { "nothing".to_owned() } else { list(erases) };
    let (memory, devices): (Vec<_>, Vec<_>) =
        devices.into_iter().partition(|it| it.memory.is_some());
    let pieces = memory.iter().flat_map(|it| &it.memory).flat_map(|memory| &memory.pieces);
    let own = pieces.filter(|piece| piece.hosts.contains(name) && piece.region.is_none());
    let mut count = count_of(devices.len(), "device");
    if let bytes @ 1.. = own.map(|piece| piece.span.size).sum() {
        count += &format!(" and {} of memory, which is cleared,", ByteSize(bytes));
    }
    let loss = format!(
        "That takes {count} from {name} and erases {erased}. If {name} is in fact running, it may crash."
    );
    if how.dry_run {
        return cx.out.show(&preview, |_: Value| {
            sections([device_table(devices), format!("{loss} {DRY_RUN}")])
        });
    }
    confirm(has_agreed, &loss, name.as_str())?;
    let mut json = ask(false).await?.json;
    if !how.waiting.no_wait {
        let pending = |it: &Host| {
            (!it.devices.is_empty()).then(|| format!("{name} still has {}", list(&it.devices)))
        };
        json["host"] =
            progress::poll(cx, &["hosts", name.as_str()], how.waiting.timeout, pending).await?;
    }
    cx.out.show(&json, |it: Reclamation| match it.host.devices.len() {
        0 => format!("Took {count} from {name}. To be erased on another host: {erased}."),
        _ => format!("Taking {count} from {name}."),
    })
}

/// To `erase_drives`, says whether the user has agreed already.
pub(crate) async fn adopt(
    cx: &Context,
    name: &FabricName,
    dry_run: bool,
    erase_drives: Option<bool>,
) -> Result<()> {
    let ask = |dry_run| {
        post(cx, &["fabrics", name.as_str(), "adopt"])
            .flag("erase_drives", erase_drives.is_some())
            .flag("dry_run", dry_run)
            .send()
    };
    if erase_drives == Some(false) && !dry_run {
        let Adoption { erases, .. } = decode(&ask(true).await?.json)?;
        confirm(
            erases.is_empty(),
            &format!("Everything on {} will be lost for good.", list(&erases)),
            name.as_str(),
        )?;
    }
    cx.out.show(&ask(dry_run).await?.json, |Adoption { devices, erases, .. }| {
        let count = |state| devices.iter().filter(|it| it.state.is(state)).count();
        let (free, held, foreign) = (count_of(count(DeviceState::Free), "free device"), count(DeviceState::Quarantined), count(DeviceState::Foreign));
        let mut lines = vec![match dry_run {
            true => format!("Adopting {name} would give the pool {free}. {DRY_RUN}"),
            false => format!("{name} is adopted, with {free}."),
        }];
        lines.extend((!erases.is_empty()).then(|| format!("To be erased, and then freed: {}.", list(&erases))));
        let memory = |state| devices.iter().filter(|it| it.memory.is_some() && it.state.is(state)).count();
        let (foreign, lent) = (foreign - memory(DeviceState::Foreign), memory(DeviceState::Foreign));
        lines.extend((lent > 0).then(|| format!("With foreign chunks: {lent}. Those come back once whoever lent them ends the loan.")));
        lines.extend((held > 0).then(|| format!("Quarantined: {held}. `laneyard devices erase ID` erases and frees a drive or unlent memory, and --erase-drives all of them.")));
        lines.extend((foreign > 0).then(|| format!("Foreign: {foreign}. `laneyard devices adopt ID --to NAME` takes one over as it is.")));
        sections([device_table(devices), lines.join("\n")])
    })
}
