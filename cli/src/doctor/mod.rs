//! `laneyard doctor`: the GPUDirect readiness of this machine or of a capture.

mod tree;
mod view;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use laneyard_api::doctor::VerifiedPath;
use laneyard_api::limits::PROBE_BYTES;
use laneyard_api::machine::{Fact, Machine};
use laneyard_api::{Address, ByteSize};
use laneyard_host_agent::LiveFiles;
use laneyard_topology::{CAPTURE_BYTES, Reading, read_captures, read_cufile_json, read_machine};
use serde_json::Value;

use crate::args::Doctor;
use crate::output::{self, Output};

pub(crate) fn doctor(flags: Doctor, out: Output) -> Result<()> {
    let reading =
        if flags.files.is_empty() { this_machine(&flags)? } else { captured(&flags.files)? };
    let machine = &reading.machine;
    let mut gpus = flags.gpu.clone();
    gpus.sort();
    gpus.dedup();
    for gpu in &gpus {
        ensure!(machine.functions.contains_key(gpu), "there is no PCI function at {gpu}");
    }
    if gpus.is_empty() {
        gpus = laneyard_topology::gpus(machine);
    }
    let mut report = reading.report(&gpus);
    report.verification =
        flags.verify.as_ref().map(|dir| verify(machine, &gpus, dir, &flags)).transpose()?;

    let mut json = serde_json::to_value(report)?;
    make_printable(&mut json);
    output::print(if out.is_json {
        format!("{json:#}")
    } else {
        view::render(&serde_json::from_value(json)?)
    });
    Ok(())
}

fn this_machine(flags: &Doctor) -> Result<Reading> {
    let (files, sys) = (LiveFiles::new(&flags.root), flags.root.join("sys"));
    ensure!(sys.is_dir(), "{} is not there; name a capture to read instead", sys.display());
    if let Some(path) = &flags.capture {
        let archive = laneyard_topology::write_capture(&files)?;
        let name = path.display();
        ensure!(
            !path.exists(),
            "{name} exists; choose another name. To read it: laneyard doctor {name}"
        );
        fs::write(path, archive)
            .with_context(|| format!("{} cannot be written", path.display()))?;
        output::note(format!(
            "Saved {0}. Read it anywhere with: laneyard doctor {0}",
            path.display()
        ));
    }
    let mut machine = read_machine(&files);
    // As libcufile would, for a program started from this shell.
    if let Some(path) = std::env::var_os("CUFILE_ENV_PATH_JSON") {
        machine.cufile = fs::read(path).ok().map(|bytes| read_cufile_json(&bytes)).into();
    }
    if std::env::var("CUFILE_FORCE_COMPAT_MODE").is_ok_and(|it| it.eq_ignore_ascii_case("true")) {
        let mut settings = machine.cufile.present().cloned().unwrap_or_default();
        settings.force_compat_mode = true;
        machine.cufile = Fact::Present(settings);
    }
    let is_empty = machine.functions.is_empty();
    let warnings =
        Vec::from_iter(is_empty.then(|| format!("{} shows no PCI functions", sys.display())));
    Ok(Reading { machine, formats: Vec::new(), warnings })
}

fn captured(paths: &[PathBuf]) -> Result<Reading> {
    let (mut captures, mut room) = (Vec::new(), CAPTURE_BYTES as u64);
    for path in paths {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "standard input".to_owned() } else { path.display().to_string() };
        let mut bytes = Vec::new();
        let read = match is_stdin {
            true => io::stdin().take(room + 1).read_to_end(&mut bytes),
            false => File::open(path).and_then(|file| file.take(room + 1).read_to_end(&mut bytes)),
        };
        let size = read.with_context(|| format!("{name} cannot be read"))? as u64;
        ensure!(
            size <= room,
            "{name} is past the limit of {} for captures",
            ByteSize(CAPTURE_BYTES as u64)
        );
        room -= size;
        captures.push((name, bytes));
    }
    let captures: Vec<_> =
        captures.iter().map(|(name, bytes)| (name.as_str(), &bytes[..])).collect();
    let names = laneyard_api::list(captures.iter().map(|(name, _)| name));
    read_captures(&captures).with_context(|| format!("{names} cannot be read"))
}

fn verify(machine: &Machine, gpus: &[Address], dir: &Path, flags: &Doctor) -> Result<VerifiedPath> {
    ensure!(flags.size.0 <= PROBE_BYTES, "--size is past the limit of {}", ByteSize(PROBE_BYTES));
    let real = dir.canonicalize().with_context(|| format!("{} cannot be used", dir.display()))?;
    ensure!(real.is_dir(), "{} is not a folder", dir.display());
    let directory = real.display().to_string();
    let predicted = laneyard_topology::best_path_to(machine, gpus, &directory);
    let gpu = predicted.as_ref().map(|path| path.from).or(flags.gpu.first().copied());
    output::note(format!("Measuring with a scratch file in {directory}..."));
    let reader = gpu.map_or(laneyard_host_agent::Gpu::First, laneyard_host_agent::Gpu::At);
    let measured = laneyard_host_agent::verify(&real, reader, flags.size, flags.timeout.0, None);
    Ok(VerifiedPath { directory, predicted, measured })
}

/// A capture is a stranger's text, and must neither command the terminal nor forge a line.
fn make_printable(json: &mut Value) {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    match json {
        Value::String(text) if text.contains(is_unsafe) => {
            *text = text.replace(is_unsafe, "\u{fffd}")
        }
        Value::Array(items) => items.iter_mut().for_each(make_printable),
        Value::Object(fields) => fields.values_mut().for_each(make_printable),
        _ => {}
    }
}
