//! Captures of real machines, against what lspci, lstopo and nvidia-smi said of them.
//!
//! They are under `$LANEYARD_TEST_DATA/topologies`, where `expected.json` has the answers.

mod answers;
mod verdicts;

use std::fs;
use std::path::{Path, PathBuf};

use laneyard_api::Address;
use laneyard_topology::{Reading, read_captures};
use serde_json::{Map, Value};

const H100: &str = "lspci-text/hgx-h100-8gpu.lspci-vvv.txt";
const ASUS: &str = "hosts/asus-esc8000a-e12";

fn path(name: &str) -> PathBuf {
    let data = std::env::var_os("LANEYARD_TEST_DATA");
    Path::new(&data.expect("LANEYARD_TEST_DATA is not set")).join("topologies").join(name)
}

fn sorted(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    paths
}

/// A capture is one file, or a folder with one for each command.
fn files(name: &str) -> Vec<PathBuf> {
    let path = path(name);
    if path.is_dir() { sorted(&path) } else { vec![path] }
}

fn read_files(files: &[PathBuf]) -> Reading {
    let contents: Vec<_> = files.iter().map(|file| fs::read(file).unwrap()).collect();
    let names = files.iter().map(|file| file.file_name().unwrap().to_str().unwrap());
    let captures: Vec<_> = names.zip(contents.iter().map(Vec::as_slice)).collect();
    read_captures(&captures).unwrap_or_else(|error| panic!("{files:?}: {error}"))
}

fn read(name: &str) -> Reading {
    read_files(&files(name))
}

/// Each capture whose name starts so, with its answers. A capture without any is a failure.
fn expected(prefix: &str) -> Vec<(String, Value)> {
    let all: Map<_, _> = serde_json::from_slice(&fs::read(path("expected.json")).unwrap()).unwrap();
    let folders =
        sorted(&path("")).into_iter().filter(|it| it.is_dir() && !it.ends_with("licences"));
    let names = folders.flat_map(|folder| sorted(&folder));
    let names = names.map(|it| it.strip_prefix(path("")).unwrap().to_str().unwrap().to_owned());
    let answers = |name: String| {
        let own = all.get(&name).unwrap_or_else(|| panic!("expected.json lacks {name}"));
        let answers = own["same_answers_as"].as_str().map_or(own, |other| &all[other]);
        (name, answers.clone())
    };
    let found: Vec<_> = names.filter(|name| name.starts_with(prefix)).map(answers).collect();
    assert!(!found.is_empty(), "there are no captures under {prefix}");
    found
}

fn address(text: &str) -> Address {
    text.parse().unwrap()
}

fn addresses(list: &Value) -> Vec<Address> {
    list.as_array().into_iter().flatten().map(|it| address(it.as_str().unwrap())).collect()
}

/// An object's fields, which are named by addresses.
fn by_address(object: &Value) -> impl Iterator<Item = (Address, &Value)> {
    object.as_object().into_iter().flatten().map(|(key, value)| (address(key), value))
}
