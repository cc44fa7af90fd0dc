//! NVIDIA's driver, through `nvidia-smi`. A GPU is always named by its address as it is now,
//! because indices shift whenever one leaves.

use std::fs;
use std::path::Path;

use laneyard_core::agent::host::Setback;

use super::child::{DEADLINE, Runner, unable};
use super::sysfs::{Function, text};

/// As the kernel shortens it.
pub(super) const PERSISTENCE_DAEMON: &str = "nvidia-persiste";
// Each is written before the change that it tells of, so that a crash cannot hide one.
const WAS_PERSISTENT: &str = ".was-persistent";
const DRAINED: &str = ".drained";

pub(super) fn drives(function: &Function) -> bool {
    function.driver().as_deref() == Some("nvidia")
}

/// With mode setting on, this module keeps every GPU open and no process shows it.
pub(super) fn kernel_user(root: &Path, function: &Function) -> Option<String> {
    let is_on =
        drives(function) && text(root.join("sys/module/nvidia_drm/parameters/modeset"))? == "Y";
    is_on.then(|| "the nvidia_drm module has it, because `modeset` is on".to_owned())
}

fn smi(runner: &Runner, arguments: &[&str]) -> Result<String, Setback> {
    let printed = runner.run(runner.command("nvidia-smi").args(arguments), DEADLINE).map_err(
        |why| match why {
            Setback::Failed(why) => {
                Setback::Failed(format!("`nvidia-smi {}` failed: {why}", arguments.join(" ")))
            }
            unable => unable,
        },
    )?;
    Ok(String::from_utf8_lossy(&printed).trim().to_owned())
}

fn query(runner: &Runner, gpu: &Function, field: &str) -> Result<String, Setback> {
    smi(
        runner,
        &["-i", &gpu.address.to_string(), &format!("--query-gpu={field}"), "--format=csv,noheader"],
    )
}

fn is_unsupported(setback: &Setback) -> bool {
    let said = setback.to_string().to_lowercase();
    said.contains("not supported") || said.contains("unsupported")
}

/// It also starts the GPU, which gives it a UUID and a node.
pub(super) fn prove(runner: &Runner, gpu: &Function) -> Result<(), Setback> {
    match query(runner, gpu, "uuid")? {
        uuid if uuid.starts_with("GPU-") => Ok(()),
        other => Err(Setback::Failed(format!("nvidia-smi gives `{other:.80}` for its UUID"))),
    }
}

pub(super) fn is_drained(notes: &Path) -> bool {
    notes.join(DRAINED).exists()
}

/// Persistence is a user that has no file open, so unless it is known to be off, the GPU is busy.
pub(super) fn drain(runner: &Runner, gpu: &Function, notes: &Path) -> Result<(), Setback> {
    let address = gpu.address.to_string();
    // A drained GPU answers no query, and could not have been drained while persistent.
    if !is_drained(notes) {
        let unknown = |why| Setback::Failed(format!("its persistence mode is unknown: {why}"));
        let mode = || query(runner, gpu, "persistence_mode").map_err(unknown);
        if mode()? == "Enabled" {
            fs::write(notes.join(WAS_PERSISTENT), "").map_err(unable)?;
            smi(runner, &["-i", &address, "-pm", "0"])?;
        }
        let mode = mode()?;
        if mode != "Disabled" {
            return Err(Setback::Failed(format!("its persistence mode is `{mode:.40}`")));
        }
    }
    fs::write(notes.join(DRAINED), "").map_err(unable)?;
    match smi(runner, &["drain", "-p", &address, "-m", "1"]) {
        // Then hiding its node is all that keeps users out.
        Err(why) if is_unsupported(&why) => fs::remove_file(notes.join(DRAINED)).map_err(unable),
        other => other.map(drop),
    }
}

pub(super) fn undrain(runner: &Runner, gpu: &Function, notes: &Path) -> Result<(), Setback> {
    let address = gpu.address.to_string();
    if is_drained(notes) {
        smi(runner, &["drain", "-p", &address, "-m", "0"])?;
        fs::remove_file(notes.join(DRAINED)).map_err(unable)?;
    }
    if notes.join(WAS_PERSISTENT).exists() {
        smi(runner, &["-i", &address, "-pm", "1"])?;
    }
    Ok(())
}

/// Returns whether the GPU has gone. Where the tool cannot remove it, as in a VM, sysfs must.
pub(super) fn remove(runner: &Runner, gpu: &Function) -> Result<bool, Setback> {
    match smi(runner, &["drain", "-p", &gpu.address.to_string(), "-r"]) {
        Err(why) if !is_unsupported(&why) => Err(why),
        _ => Ok(!gpu.path.exists()),
    }
}
