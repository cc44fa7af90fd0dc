//! Carries out the core's steps. It decides nothing: the core has looked just before.

use std::fs;

use laneyard_api::Gate;
use laneyard_api::agent::{Attachment, DeviceItem, EntryId};
use laneyard_core::agent::host::{Setback, Signal, Step, StepResult};

use super::child::{DEADLINE, Runner, UNSTOPPABLE, unable};
use super::look::{Device, locate};
use super::sysfs::{Function, text};
use super::{Host, gate, nvidia};

impl Host {
    pub(super) fn perform(&self, id: &EntryId, item: &DeviceItem, step: Step) -> StepResult {
        if step == Step::Retract {
            let known = Attachment {
                serial: item.serial.clone(),
                uuid: item.uuid.clone(),
                ..Attachment::default()
            };
            return self.hook(self.hooks.after_release.as_deref(), id, item, || known);
        }
        let (port, device) = locate(&self.root, item).map_err(Setback::Unable)?;
        let runner = self.tools.runner(Some(id))?;
        let rescan = || runner.write_one(port.as_ref().and_then(Function::rescan_file));
        if step == Step::Rescan {
            return rescan().map(|()| None);
        }
        let device = device.ok_or_else(|| unable("it has gone"))?;
        let is_nvidia = nvidia::drives(&device.main);
        match step {
            Step::Open => {
                self.unblock(id, &device, &runner)?;
                self.open(&runner, &device)?;
            }
            Step::Prove if is_nvidia => {
                nvidia::prove(&runner, &device.main)?;
                self.load_nvidia_fs(&runner);
            }
            Step::Announce => {
                return self.hook(self.hooks.after_attach.as_deref(), id, item, || {
                    self.attachment(&device.main)
                });
            }
            Step::Block => self.block(id, &device, &runner)?,
            Step::Erase => return self.erase(&runner, &device, item).map(Some),
            Step::Close => {
                // NVIDIA's tool refuses a GPU in use where sysfs would hang, and the gate takes it back.
                let is_gated = self.facts.gate == Gate::Armed
                    && port.as_ref().is_some_and(|it| self.gates(it));
                if is_nvidia && is_gated && nvidia::remove(&runner, &device.main)? {
                    rescan()?;
                } else {
                    self.run_gate(&runner, "close", device.endpoints().rev())?;
                }
                self.discard_block(id, &device);
            }
            Step::Reset => return reset(&runner, &device.main).map(Some),
            Step::Remove => {
                if is_nvidia {
                    nvidia::remove(&runner, &device.main)?;
                }
                let files = device.parts.iter().rev().map(|part| part.path.join("remove"));
                runner.write_one(files.filter(|file| file.exists()))?;
                self.discard_block(id, &device);
            }
            Step::Prove | Step::Rescan | Step::Retract | Step::Mount(_) | Step::Memory(_) => {}
        }
        Ok(None)
    }

    fn gates(&self, port: &Function) -> bool {
        self.facts.ports.iter().any(|it| it.gated && it.address == port.address.to_string())
    }

    /// The agent carries its own copy of the gate's script, so it works where none is installed.
    pub(super) fn run_gate<'a>(
        &self,
        runner: &Runner,
        verb: &str,
        parts: impl Iterator<Item = &'a Function>,
    ) -> Result<(), Setback> {
        let folders: Vec<_> = parts.map(|part| &part.path).collect();
        if folders.is_empty() {
            return Ok(());
        }
        let mut script = runner.shell(gate::SCRIPT, [verb]);
        runner.run(script.args(folders).env("LANEYARD_ROOT", &self.root), UNSTOPPABLE).map(drop)
    }

    fn open(&self, runner: &Runner, device: &Device) -> Result<(), Setback> {
        let has_none = |part: &&Function| part.driver().is_none() || part.is_gated();
        self.run_gate(runner, "open", device.endpoints().filter(has_none))?;
        let needs_one = device.main.pci_id().is_none_or(|id| !self.driverless.contains(&id));
        // NVIDIA's module will not load while every GPU is gated, so udev may have given up on it.
        let alias = text(device.main.path.join("modalias"))
            .filter(|_| needs_one && has_none(&&device.main));
        match alias.filter(|_| self.tools.has("modprobe")) {
            Some(alias) => runner
                .run(runner.command("modprobe").args(["-b", "--", &alias]), UNSTOPPABLE)
                .map(drop),
            None => Ok(()),
        }
    }

    /// It needs NVIDIA's driver, so it could not load at boot while every GPU was gated. The GPU
    /// works without it, and its paths will say if it is missing.
    fn load_nvidia_fs(&self, runner: &Runner) {
        let release = self.facts.kernel.as_deref().unwrap_or_default();
        let installed = text(self.root.join("lib/modules").join(release).join("modules.dep"));
        if installed.is_some_and(|modules| modules.contains("/nvidia-fs.ko"))
            && !self.root.join("sys/module/nvidia_fs").exists()
            && let Err(why) =
                runner.run(runner.command("modprobe").args(["-b", "nvidia_fs"]), DEADLINE)
        {
            tracing::warn!("nvidia_fs would not load: {why}");
        }
    }

    fn hook(
        &self,
        command: Option<&str>,
        id: &EntryId,
        item: &DeviceItem,
        found: impl FnOnce() -> Attachment,
    ) -> StepResult {
        let Some(command) = command else { return Ok(None) };
        let (runner, found) = (self.tools.runner(None)?, found());
        let facts = [
            ("LANEYARD_DEVICE", id.to_string()),
            ("LANEYARD_KIND", item.kind.to_string()),
            ("LANEYARD_ADDRESS", found.address),
            ("LANEYARD_DEVICE_PATH", found.device_path.unwrap_or_default()),
            ("LANEYARD_SERIAL", found.serial.unwrap_or_default()),
            ("LANEYARD_UUID", found.uuid.unwrap_or_default()),
        ];
        runner.run(runner.shell(command, [""; 0]).envs(facts), DEADLINE)?;
        Ok(Some("the hook has run".to_owned()))
    }

    /// A service that is no longer configured has nobody to start it, so that counts as done.
    pub(super) fn signal(&self, name: &str, signal: Signal) -> Result<(), String> {
        let Some(service) = self.services.iter().find(|it| it.name == name) else { return Ok(()) };
        let command = if signal == Signal::Stop { &service.stop } else { &service.start };
        let run = |runner: Runner| {
            runner.run(runner.shell(command, [""; 0]).env("LANEYARD_SERVICE", name), DEADLINE)
        };
        self.tools.runner(None).and_then(run).map(drop).map_err(|why| why.to_string())
    }
}

fn reset(runner: &Runner, function: &Function) -> Result<String, Setback> {
    let file = function.path.join("reset");
    if !fs::exists(&file).map_err(unable)? {
        return Err(Setback::Failed("the kernel knows no way to reset it".to_owned()));
    }
    runner.write_one([file])?;
    if let Some(why) = function.breakage() {
        return Err(Setback::Failed(format!("after its reset, {why}")));
    }
    let methods = text(function.path.join("reset_method")).map(|it| format!(" ({it})"));
    Ok(format!("reset by the kernel{}", methods.unwrap_or_default()))
}
