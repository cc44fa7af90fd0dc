//! Putting a mount's stage-in and checkpoints into words.

use laneyard_api::rest::{Composition, Mount};
use laneyard_api::{Capacity, Fetching, Sending, count_of};

use crate::output::{table, time};

fn joined(
    first: String,
    more: impl IntoIterator<Item = Option<String>>,
    is_simulated: bool,
) -> String {
    let all = Vec::from_iter([first].into_iter().chain(more.into_iter().flatten()));
    all.join("; ") + if is_simulated { " (simulated)" } else { "" }
}

fn fetching(it: &Fetching) -> String {
    let (objects, size) = (count_of(it.total_objects, "object"), Capacity(it.total_bytes));
    let state = match (it.is_done, it.is_listed) {
        (true, _) => format!("{objects}, {size}"),
        (_, true) => format!("{} of {objects}, {} of {size}", it.objects, Capacity(it.bytes)),
        _ => format!("listing, {objects} so far"),
    };
    let more = [
        (it.reused_bytes > 0).then(|| format!("{} was there already", Capacity(it.reused_bytes))),
        (it.unchecked > 0).then(|| format!("{} had no checksum", it.unchecked)),
        (it.skipped > 0).then(|| format!("{} skipped", it.skipped)),
        it.trouble.clone(),
    ];
    joined(
        it.checkpoint.iter().fold(state, |state, name| format!("{name}: {state}")),
        more,
        it.simulated,
    )
}

fn sending(it: &Sending, mount: &Mount) -> String {
    let (sent, all) = (Capacity(it.bytes), Capacity(it.total_bytes));
    let more = [
        it.current.as_ref().map(|name| format!("sending {name}, {sent} of {all}")),
        it.newest_sent.as_ref().map(|name| format!("newest sent is {name}")),
        mount.sends_until.map(|end| format!("a volume keeps them from {}", time(end))),
        it.trouble.clone(),
    ];
    joined(format!("{} on its drives, {} unsent", it.on_drives, it.unsent), more, it.simulated)
}

/// Each copy's name and state, and whether it is under way.
fn each(mount: &Mount) -> impl Iterator<Item = (&'static str, String, bool)> {
    let copies = &mount.transfers;
    let restore =
        copies.restore.as_ref().filter(|it| it.checkpoint.is_some() || it.trouble.is_some());
    let fetches = [("stage-in", copies.stage_in.as_ref()), ("restore", restore)].into_iter();
    (fetches.filter_map(|(name, it)| Some((name, fetching(it?), !it?.is_done)))).chain(
        copies.checkpoints.iter().map(|it| ("checkpoints", sending(it, mount), it.unsent > 0)),
    )
}

pub(crate) fn under_way(mount: &Mount) -> Option<String> {
    each(mount)
        .find(|(.., is_under_way)| *is_under_way)
        .map(|(name, state, _)| format!("{name}: {state}"))
}

pub(crate) fn all(composition: &Composition) -> String {
    let rows = composition.mounts.iter().flat_map(|it| {
        each(it).map(|(name, state, _)| {
            [it.mount.to_string(), it.host.to_string(), name.to_owned(), state]
        })
    });
    table(["MOUNT", "HOST", "COPY", "STATE"], rows)
}
