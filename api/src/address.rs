//! PCI addresses.

use std::fmt;
use std::str::FromStr;

use crate::Invalid;

/// Where a function is on one host just now, such as `0000:19:00.0`. Never its identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    /// Wider than 16 bits behind Intel VMD.
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl Address {
    fn parse(text: &str) -> Option<Self> {
        let (domain, rest) = text.split_once(':')?;
        let (bus, rest) = rest.split_once(':')?;
        let (device, function) = rest.split_once('.')?;
        let byte = |digits| u8::from_str_radix(digits, 16).ok();
        Some(Self {
            domain: u32::from_str_radix(domain, 16).ok()?,
            bus: byte(bus)?,
            device: byte(device).filter(|device| *device < 32)?,
            function: byte(function).filter(|function| *function < 8)?,
        })
    }
}

impl FromStr for Address {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::parse(text)
            .ok_or_else(|| Invalid(format!("{text:?} is not a PCI address, such as 0000:19:00.0")))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, device, function } = self;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

serde_as_text!(Address);
schema_as_text!(Address, "0000:19:00.0");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_back_as_printed() {
        for text in ["0000:19:00.0", "10000:e1:1f.7"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        for text in ["pci0000:00", "0000:19:20.0", "0000:19:00.8", "0000:00:02.0:pcie001"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
