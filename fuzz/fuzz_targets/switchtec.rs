#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| laneyard_fabric_agent::switchtec::fuzz(data));
