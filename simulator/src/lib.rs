//! Fake switches and hosts under Laneyard's real code, in two ways. The demo runs the whole
//! director and agents in real time. A [`Site`] runs their state machines one event at a time, so
//! that a scenario, or a seed, decides what happens next.

#[cfg(feature = "demo")]
mod demo;
pub mod hardware;
mod rack;
pub mod replay;
pub mod seeded;
pub mod site;

#[cfg(feature = "demo")]
pub use demo::{Demo, Error, FAULTS, Fleet, Options};
pub use rack::Rack;
pub use site::Site;
