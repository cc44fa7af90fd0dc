//! Numbers, sizes and periods, read the ways that people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::DECODER_BYTES;
use crate::text::{Invalid, Parse, quote};

/// A whole number from `MIN` to `MAX`, with or without quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Number<const MIN: u32, const MAX: u32>(u32);

impl<const MIN: u32, const MAX: u32> Number<MIN, MAX> {
    pub fn get(self) -> u32 {
        self.0
    }
}

impl<const MIN: u32, const MAX: u32> FromStr for Number<MIN, MAX> {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // Some languages' JSON writers know only floats, and send 4.0.
        let digits = text.trim().strip_suffix(".0").unwrap_or(text.trim());
        match digits.parse() {
            Ok(number) if (MIN..=MAX).contains(&number) => Ok(Self(number)),
            _ => Err(Invalid(format!("{} is not a whole number from {MIN} to {MAX}", quote(text)))),
        }
    }
}

impl<'de, const MIN: u32, const MAX: u32> Deserialize<'de> for Number<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Parse::new())
    }
}

/// A number of bytes. Every unit is binary: `512G`, `512 GB` and `0.5TiB` are equal.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, ToSchema,
)]
pub struct ByteSize(pub u64);

/// A capacity or throughput below this is a number whose unit was forgotten.
const LEAST: u64 = 1_000_000;

/// `kilobyte` is what `kB` means. `K` and `KiB` are always 1024.
fn bytes(text: &str, kilobyte: u128) -> Option<u64> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (prefix, base) = match unit.to_ascii_lowercase().as_bytes() {
        [] | [b'b'] => (b' ', 1),
        [prefix, b'b'] => (*prefix, kilobyte),
        [prefix] | [prefix, b'i'] | [prefix, b'i', b'b'] => (*prefix, 1024),
        _ => return None,
    };
    let power = b" kmgtp".iter().position(|known| *known == prefix)?.try_into().ok()?;
    let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
    let digits: u64 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    (u128::from(digits) * base.pow(power) / divisor).try_into().ok()
}

fn write_bytes(f: &mut fmt::Formatter<'_>, bytes: u64, base: u64, units: &[&str]) -> fmt::Result {
    let (scale, unit) = (std::iter::successors(Some(1), |scale: &u64| scale.checked_mul(base))
        .zip(units.iter().copied()))
    .take_while(|(scale, _)| *scale <= bytes)
    .last()
    .unwrap_or((1, units[0]));
    let amount = format!("{:.2}", bytes as f64 / scale as f64);
    write!(f, "{} {unit}", amount.trim_end_matches('0').trim_end_matches('.'))
}

impl FromStr for ByteSize {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        bytes(text, 1024)
            .map(Self)
            .ok_or_else(|| Invalid(format!("{} is not a size, such as 512GiB", quote(text))))
    }
}

impl<'de> Deserialize<'de> for ByteSize {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Parse::or_from_number(Self))
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Two places of a TiB would show 20 TiB less one chunk as 20 TiB.
        let is_in_chunks =
            self.0.is_multiple_of(DECODER_BYTES) && !self.0.is_multiple_of(256 << 30);
        let units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
        write_bytes(f, self.0, 1024, if is_in_chunks { &units[..4] } else { &units })
    }
}

/// Bytes on drives, which are sold in powers of ten: `7.68TB` is decimal, and `7TiB` binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
pub struct Capacity(pub u64);

impl FromStr for Capacity {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        (bytes(text, 1000).filter(|bytes| *bytes >= LEAST).map(Self))
            .ok_or_else(|| Invalid(format!("{} is not a size, such as 10TB or 8TiB", quote(text))))
    }
}

impl<'de> Deserialize<'de> for Capacity {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Parse::new())
    }
}

impl fmt::Display for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_bytes(f, self.0, 1000, &["B", "kB", "MB", "GB", "TB", "PB"])
    }
}

/// Bytes a second, such as `20GB/s` (decimal) or `20GiB/s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
pub struct Throughput(pub u64);

impl FromStr for Throughput {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let amount =
            text.trim().trim_end_matches("/s").trim_end_matches("/S").trim_end_matches("ps");
        // Networks are rated in bits, and taking those for bytes would be eight times wrong.
        let is_bits = amount.ends_with('b') && amount.contains(char::is_uppercase);
        let rate = bytes(amount, 1000).filter(|bytes| *bytes >= LEAST && !is_bits);
        rate.map(Self).ok_or_else(|| {
            Invalid(format!("{} is not a rate in bytes, such as 20GB/s", quote(text)))
        })
    }
}

impl<'de> Deserialize<'de> for Throughput {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Parse::new())
    }
}

impl fmt::Display for Throughput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/s", Capacity(self.0))
    }
}

/// A length of time, such as `30s`, `1h 30m` or `7d`. A bare number is seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = String, example = "30s")]
pub struct Period(pub Duration);

impl FromStr for Period {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if let Ok(seconds) = text.trim().parse::<u32>() {
            return Ok(Self(Duration::from_secs(seconds.into())));
        }
        let days = jiff::SpanRelativeTo::days_are_24_hours();
        (text.trim().parse::<jiff::Span>().ok())
            .and_then(|span| span.to_duration(days).ok()?.try_into().ok())
            .map(Self)
            .ok_or_else(|| Invalid(format!("{} is not a period, such as 30s or 8h", quote(text))))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const DAY: u64 = 24 * 3600;
        let days = self.0.as_secs() / DAY;
        if days > 1 && self.0 == Duration::from_secs(days * DAY) {
            return write!(f, "{days}d");
        }
        let signed = jiff::SignedDuration::try_from(self.0).unwrap_or(jiff::SignedDuration::MAX);
        write!(f, "{signed:#}")
    }
}

serde_as_text!(Period);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_however_written() {
        for text in ["512GiB", "512G", "512 GB", "512gi", "0.5TiB", ".5t", "549755813888"] {
            assert_eq!(text.parse(), Ok(ByteSize(512 << 30)), "{text}");
        }
        for text in ["", "GiB", "-1G", "1,5G", "1.2.3G", "1 XB", "99999999P", "1 GiBs"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
        assert_eq!(ByteSize(1536 << 20).to_string(), "1.5 GiB");
        assert_eq!(ByteSize((20 << 40) - (1 << 30)).to_string(), "20479 GiB");
        assert_eq!(ByteSize(1280 << 30).to_string(), "1.25 TiB");
        assert_eq!(ByteSize(100).to_string(), "100 B");
        assert_eq!(ByteSize(0).to_string(), "0 B");
    }

    #[test]
    fn drives_are_measured_as_they_are_sold() {
        assert_eq!("7.68TB".parse(), Ok(Capacity(7_680_000_000_000)));
        assert_eq!("2 TiB".parse(), Ok(Capacity(2 << 40)));
        for text in ["20GB/s", "20 gb/s", "20GBps", "20GB", "20000000000"] {
            assert_eq!(text.parse(), Ok(Throughput(20_000_000_000)), "{text}");
        }
        for text in ["20", "200Gb/s", "200Gbps", "200Gbit/s", "0GB/s"] {
            assert!(text.parse::<Throughput>().is_err(), "{text}");
        }
        assert_eq!(Capacity(u64::MAX).to_string(), "18446.74 PB");
        assert_eq!(Throughput(57_600_000_000).to_string(), "57.6 GB/s");
    }

    #[test]
    fn periods_read_back_as_printed() {
        for (text, millis) in
            [("30", 30_000), ("250ms", 250), ("1h30m", 5_400_000), ("2d", 172_800_000)]
        {
            let period: Period = text.parse().unwrap();
            assert_eq!(period.0, Duration::from_millis(millis));
            assert_eq!(period.to_string().parse(), Ok(period));
        }
        assert!("-5s".parse::<Period>().is_err());
        assert!("soon".parse::<Period>().is_err());
    }
}
