//! Fake switches and hosts, under the real director and agents.

mod demo;
mod hardware;
mod rack;

pub use demo::{Demo, Error, Options};
pub use rack::Rack;
