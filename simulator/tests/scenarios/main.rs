//! The three state machines together over fake hardware, one story at a time. The site's judge
//! checks the promises after every event of each.

mod cleaning;
mod compositions;
mod copies;
mod drivers;
mod fencing;
mod hosts;
mod hot_plug;
mod identity;
mod leases;
mod memory;
mod memory_faults;
mod memory_pool;
mod mounts;
mod paths;
mod placement;
mod power;
mod queue;
mod racks;
mod recovery;
mod regions;
mod replay;
mod reports;
mod room;
mod seeds;
mod sources;
mod summary;
mod tenants;
mod volumes;
