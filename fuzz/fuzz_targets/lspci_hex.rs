#![no_main]

use laneyard_topology::Format;
use libfuzzer_sys::{Corpus, fuzz_target};

// Changing text seldom gives a valid row, so input that starts with a zero is configuration space,
// to be dumped as lspci would: 512 bytes for each function, on one bus after another.
fuzz_target!(|bytes: &[u8]| -> Corpus {
    let Some(spaces) = bytes.strip_prefix(&[0]) else {
        return laneyard_fuzz::read(bytes, Format::LspciHex);
    };
    let mut text = String::new();
    for (bus, config) in spaces.chunks(512).take(8).enumerate() {
        text += &format!("{bus:02x}:00.0 0000: 0000:0000\n");
        for (number, row) in config.chunks(16).enumerate() {
            text += &format!("{:02x}:", number * 16);
            text.extend(row.iter().map(|byte| format!(" {byte:02x}")));
            text += "\n";
        }
        text += "\n";
    }
    laneyard_fuzz::read(text.as_bytes(), Format::LspciHex)
});
