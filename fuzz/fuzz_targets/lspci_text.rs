#![no_main]

use laneyard_topology::Format;
use libfuzzer_sys::{Corpus, fuzz_target};

fuzz_target!(|bytes: &[u8]| -> Corpus { laneyard_fuzz::read(bytes, Format::LspciText) });
