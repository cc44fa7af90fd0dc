//! Randomness from the operating system.

use ring::rand::{SystemRandom, generate};

fn random<const N: usize>() -> [u8; N] {
    generate(&SystemRandom::new()).expect("the system has a random source").expose()
}

pub(crate) fn number() -> u64 {
    u64::from_le_bytes(random())
}

/// 256 bits, which is why a plain hash is enough to store one.
pub(crate) fn hex() -> String {
    hex::encode(random::<32>())
}

/// The prefix lets secret scanners recognise one.
pub(crate) fn token() -> String {
    format!("ly_{}", hex())
}
