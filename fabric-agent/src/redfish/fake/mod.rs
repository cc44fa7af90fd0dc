//! Fake Redfish services.

mod bmc;
mod front;
mod pages;

pub use self::bmc::FakeBmc;
