//! The three state machines together, over fake hardware and a network that cannot be trusted.

mod compositions;
mod fencing;
mod hardware;
mod identity;
mod placement;
mod walk;
mod world;
