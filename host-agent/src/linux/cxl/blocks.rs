//! Putting blocks of RAM online, and taking them offline within a deadline.

use std::path::Path;
use std::time::Instant;

use laneyard_api::agent::EntryId;
use laneyard_api::{Period, Span};
use laneyard_core::agent::host::Setback;

use super::bus::Object;
use crate::linux::child::{Runner, UNSTOPPABLE};
use crate::linux::sysfs::text;
use crate::linux::{Host, lock};

const FOLDER: &str = "sys/devices/system/memory";
/// How many blocks one child is given. All of them would not fit on its command line.
const BATCH: usize = 1024;
/// It stops at the first block that refuses.
const SET_STATE: &str =
    r#"state=$1; shift; for block; do echo "$state" >"$block/state" || exit; done"#;

pub(super) fn size(root: &Path) -> Option<u64> {
    let hex = text(root.join(FOLDER).join("block_size_bytes"))?;
    u64::from_str_radix(&hex, 16).ok().filter(|size| size.is_power_of_two())
}

pub(super) fn auto_online(root: &Path) -> Option<String> {
    text(root.join(FOLDER).join("auto_online_blocks"))
}

/// Why the kernel must not be given more RAM now.
pub(super) fn objection(root: &Path) -> Option<String> {
    match auto_online(root) {
        Some(policy) if policy == "offline" => None,
        Some(policy) => Some(format!(
            "the kernel would put it online by itself, since `auto_online_blocks` is `{policy}`; \
             boot with memhp_default_state=offline"
        )),
        None => Some(format!("/{FOLDER}/auto_online_blocks cannot be read")),
    }
}

#[derive(Clone, Debug)]
pub(super) struct Block {
    pub(super) folder: Object,
    /// One that is on its way offline still is.
    pub(super) is_online: bool,
}

/// Those that the kernel has within these addresses.
pub(super) fn within(root: &Path, addresses: Span) -> Result<Vec<Block>, String> {
    let size = size(root).ok_or("the size of the kernel's memory blocks cannot be read")?;
    let folders = (addresses.offset.div_ceil(size)..addresses.end() / size)
        .map(|number| Object(root.join(FOLDER).join(format!("memory{number}"))));
    let read = |folder: Object| match is_online(&folder) {
        Err(_) if !folder.0.exists() => None,
        state => Some(state.map(|is_online| Block { folder, is_online })),
    };
    folders.filter_map(read).collect()
}

fn is_online(block: &Object) -> Result<bool, String> {
    Ok(block.text("state")?.as_deref() != Some("offline"))
}

/// Names an online block in which the kernel may put what can never be moved out again.
pub(super) fn unmovable(blocks: &[Block]) -> Result<Option<String>, String> {
    for Block { folder, .. } in blocks.iter().filter(|it| it.is_online) {
        let zone = folder.text("valid_zones")?.unwrap_or_default();
        if zone != "Movable" && is_online(folder)? {
            return Ok(Some(format!(
                "block {} is online in zone {zone}, so it might never be given back; look for a \
                 udev rule that puts new memory online",
                folder.name()
            )));
        }
    }
    Ok(None)
}

impl Host {
    pub(super) fn put_online(&self, runner: &Runner, blocks: &[&Object]) -> Result<(), Setback> {
        for batch in blocks.chunks(BATCH) {
            let _turn = lock(&self.memory.blocks);
            let mut script = runner.shell(SET_STATE, ["online_movable"]);
            let Err(why) = runner.run(script.args(batch.iter().map(|it| &it.0)), UNSTOPPABLE)
            else {
                continue;
            };
            let refuser = batch.iter().find(|it| is_online(it) != Ok(true));
            return Err(refuser.map_or(why, |block| {
                Setback::Failed(format!("block {} would not come online", block.name()))
            }));
        }
        Ok(())
    }

    pub(super) fn take_offline(
        &self,
        entry: &EntryId,
        runner: &Runner,
        blocks: &[Block],
    ) -> Result<(), Setback> {
        let online = || blocks.iter().filter(|it| it.is_online).map(|it| &it.folder);
        let mut order: Vec<_> = online().rev().collect();
        // While that one still refuses, trying again moves no other block's pages.
        let stubborn = lock(&self.memory.stubborn).remove(entry);
        order.sort_by_key(|block| Some(block.name()) != stubborn);
        let Err((block, why)) = self.offline_in_order(runner, &order) else { return Ok(()) };
        lock(&self.memory.stubborn).insert(entry.clone(), block.name());
        let gone: Vec<_> = online().filter(|it| is_online(it) == Ok(false)).collect();
        let besides = self.put_online(runner, &gone).err().map(|why| format!("; then {why}"));
        Err(Setback::Failed(format!("block {} {why}{}", block.name(), besides.unwrap_or_default())))
    }

    /// A child that is stopped after some blocks have gone is only slow, and another takes over. So
    /// a block is blamed for hanging only when it has had the whole deadline to itself.
    fn offline_in_order<'a>(
        &self,
        runner: &Runner,
        mut left: &[&'a Object],
    ) -> Result<(), (&'a Object, String)> {
        let deadline = self.memory.offline_within;
        while let [first, ..] = *left {
            let (_turn, started) = (lock(&self.memory.blocks), Instant::now());
            // The kernel retries until it is signalled, and holds up all other hot-plug meanwhile.
            // So the signal must come even if the agent has died.
            let mut command = runner.command("timeout");
            command.arg(deadline.as_secs().to_string());
            command.args(["/bin/sh", "-c", SET_STATE, "sh", "offline"]);
            let result =
                runner.run(command.args(left.iter().take(BATCH).map(|it| &it.0)), UNSTOPPABLE);
            let gone = left.iter().take_while(|it| is_online(it) == Ok(false)).count();
            if gone == 0 {
                let why = match result {
                    Err(Setback::Unable(why)) => format!("could not be taken offline: {why}"),
                    _ if started.elapsed() >= deadline => format!(
                        "did not go offline within {}, as when some of it is pinned",
                        Period(deadline)
                    ),
                    _ => "refuses to go offline, as when the kernel itself uses it".to_owned(),
                };
                return Err((first, why));
            }
            left = &left[gone..];
        }
        Ok(())
    }
}
