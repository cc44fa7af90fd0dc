//! The three state machines together over fake hardware, one story at a time. The site's judge
//! checks the promises after every event of each.

mod cleaning;
mod compositions;
mod fencing;
mod hosts;
mod hot_plug;
mod identity;
mod mounts;
mod paths;
mod placement;
mod racks;
mod recovery;
mod reports;
mod room;
mod seeds;
mod volumes;
