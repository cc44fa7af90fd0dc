//! Every decision that Laneyard makes, as pure state machines: the director's, with its planner
//! and checker, and both agents'.
//!
//! No clock, no randomness, no I/O. A machine takes an input and says what to store and what to
//! do; its caller stores first and acts afterwards.

pub mod agent;
mod checker;
mod director;
mod model;
mod paths;
mod planner;
pub mod view;

pub use checker::{check, check_bookkeeping, check_lending};
pub use director::{Action, Batch, Effect, Input, Precondition, Sketch, Target, desired, step};
pub use model::{Change, Model, SessionId, Step, records};
pub use paths::cufile_json;
