//! The director's state machine: `step` takes the model and one input to the next model.
//!
//! A request only records intent, as goals on allocations and aims on mounts and banks. `claims`,
//! `mounts` and `memory` alone move towards those, and `progress` alone says what that means for a
//! composition.

mod access;
mod admission;
mod adoption;
mod batch;
mod claims;
mod cleaning;
mod compose;
mod copies;
mod desired;
mod health;
mod hosts;
mod input;
mod inventory;
mod leases;
mod memory;
mod mounts;
mod power;
mod precondition;
mod progress;
mod queue;
mod respec;
mod sessions;
mod sketch;
mod sources;
mod tenants;
mod transfer;
mod usage;
mod volumes;
mod withholding;

use jiff::Timestamp;
use laneyard_api::{Code, Problem};

pub use self::batch::{Batch, Effect};
pub(crate) use self::cleaning::cleaner;
pub use self::desired::desired;
pub use self::input::{Action, Input};
pub(crate) use self::memory::waste::{answer as sanitize_answer, zeroer};
pub use self::precondition::Precondition;
pub use self::sketch::Sketch;
pub use self::withholding::Target;
use crate::checker;
use crate::model::{Model, Step, Transaction};

/// A refused input changes nothing. A dry run is a step whose result is not stored.
pub fn step(model: &Model, input: Input, now: Timestamp) -> Result<Step, Problem> {
    let mut tx = Transaction::begin(model, input.actor(), now);
    match input {
        Input::Takeover(term) => sessions::take_over(&mut tx, term),
        Input::Tick => {
            sessions::notice_silence(&mut tx);
            health::forget_old_errors(&mut tx);
            tx.waste_to_dispatch = tx.waste().map(|device| device.id).collect();
            tx.memory_to_tend = tx.dirty_memory().collect();
            usage::forget_old(&mut tx);
            leases::tick(&mut tx);
            for key in queue::due(&tx) {
                settle(&mut tx);
                queue::look_at(&mut tx, &key);
            }
        }
        Input::Request { action, .. } => act(&mut tx, action)?,
        Input::Enrol { agent, secret, key, certificate } => {
            access::enrol(&mut tx, &agent, secret, key, certificate)?;
        }
        Input::Connected { agent, session, certificate, hello } => {
            sessions::connect(&mut tx, &agent, session, certificate, hello)?;
        }
        Input::Message { agent, session, message } => {
            sessions::receive(&mut tx, &agent, session, message)?;
        }
        Input::Disconnected { agent, session } => sessions::disconnect(&mut tx, &agent, session),
    }
    settle(&mut tx);
    match checker::check_devices(&tx, &tx.touched).first() {
        Some(violation) => Err(Code::Internal.because(format!("nothing was changed: {violation}"))),
        None => Ok(tx.finish()),
    }
}

fn act(tx: &mut Transaction, action: Action) -> Result<(), Problem> {
    match action {
        Action::PutTenant { name, only_if, settings } => {
            tenants::put(tx, &name, &only_if, settings)
        }
        Action::CreateToken(token) => access::create_token(tx, token),
        Action::RevokeAgent(agent) => access::revoke_agent(tx, &agent),
        Action::RenewAgent { agent, key } => access::renew_agent(tx, &agent, key),
        Action::Freeze => {
            adoption::freeze_all(tx);
            Ok(())
        }
        Action::SignIn { token, session, expires_at } => {
            access::sign_in(tx, token, crate::records::SignIn { session, expires_at })
        }
        Action::SignOut { token, session } => access::sign_out(tx, token, session),
        Action::RevokeToken { tenant, name } => access::revoke_token(tx, tenant, name),
        Action::Invite { agent, secret, expires_at } => {
            access::invite(tx, agent, secret, expires_at);
            Ok(())
        }
        Action::AdoptFabric { name, erase_drives } => {
            adoption::adopt_fabric(tx, &name, erase_drives)
        }
        Action::AdoptDevices { key, only_if, devices } => {
            only_if.check(tx, &key)?;
            adoption::adopt_devices(tx, &key, &devices)
        }
        Action::Quarantine { device, reason } => {
            withholding::quarantine(tx, tx.device(&device)?.id, reason);
            Ok(())
        }
        Action::Admit { device, as_is } => withholding::admit(tx, &device, as_is),
        Action::Erase(device) => cleaning::erase(tx, &device),
        Action::Maintain { target, reason } => withholding::maintain(tx, target, reason),
        Action::ConfigureHost { host, settings } => hosts::configure(tx, &host, settings),
        Action::DeclareOff { host, is_off } => hosts::declare_off(tx, &host, is_off),
        Action::Reclaim(host) => hosts::reclaim(tx, &host),
        Action::Compose { key, only_if, spec, may_resize, allow_erase, queue_for } => {
            only_if.check(tx, &key)?;
            let request = queue::Request { key: &key, spec, may_resize, allow_erase, queue_for };
            queue::compose_or_queue(tx, request)
        }
        Action::Renew { key, only_if, expires_at } => {
            only_if.check(tx, &key)?;
            leases::renew(tx, &key, expires_at)
        }
        Action::Decompose { key, only_if, host, force } => {
            only_if.check(tx, &key)?;
            compose::decompose(tx, &key, host.as_ref());
            if force {
                compose::force(tx, &key, host.as_ref());
            }
            Ok(())
        }
        Action::Move { key, only_if, devices } => {
            only_if.check(tx, &key)?;
            transfer::move_into(tx, &key, &devices)
        }
        Action::Remove { key, only_if, devices, allow_erase } => {
            only_if.check(tx, &key)?;
            compose::guarding_data(tx, &key, allow_erase, |tx| transfer::remove(tx, &key, &devices))
        }
        Action::AllowRestart(key, id) => {
            power::allow_restart(tx, &key, &id);
            Ok(())
        }
        Action::Verify(key) => mounts::verify(tx, &key),
        Action::PutVolume { key, only_if, spec } => {
            only_if.check_volume(tx, &key)?;
            // An import takes nothing that the pool could have lent, and must not fail for a quota.
            match spec.import {
                true => volumes::put(tx, &key, spec),
                false => admission::admit(tx, &key.tenant, None, |tx, _| {
                    volumes::put(tx, &key, spec.clone())
                }),
            }
        }
        Action::DeleteVolume { key, only_if } => {
            only_if.check_volume(tx, &key)?;
            volumes::delete(tx, &key)
        }
        Action::PutRegion { key, only_if, spec } => {
            only_if.check_region(tx, &key)?;
            admission::admit(tx, &key.tenant, None, |tx, _| {
                memory::regions::put(tx, &key, spec.clone())
            })
        }
        Action::DeleteRegion { key, only_if } => {
            only_if.check_region(tx, &key)?;
            memory::regions::delete(tx, &key)
        }
        Action::PutSource { key, only_if, request } => {
            only_if.check_source(tx, &key)?;
            sources::put(tx, &key, request)
        }
        Action::DeleteSource { key, only_if } => {
            only_if.check_source(tx, &key)?;
            sources::delete(tx, &key)
        }
    }
}

/// Follows each change to its consequences. Only a wait for a host to clean on is left to the timer.
fn settle(tx: &mut Transaction) {
    loop {
        if let Some(port) = tx.ports_to_advance.pop_first() {
            claims::advance(tx, &port);
        } else if let Some(mount) = tx.mounts_to_advance.pop_first() {
            mounts::advance(tx, mount);
        } else if let Some(bank) = tx.banks_to_advance.pop_first() {
            memory::banks::advance(tx, bank);
        } else if let Some(device) = tx.memory_to_tend.pop_first() {
            memory::waste::tend(tx, device);
        } else if let Some(key) = tx.compositions_to_review.pop_first() {
            progress::review(tx, &key);
        } else if let Some(host) = tx.hosts_to_review.pop_first() {
            hosts::review(tx, &host);
            power::review(tx, &host);
        } else if let Some(device) = tx.waste_to_dispatch.pop_first() {
            cleaning::dispatch(tx, device);
        } else {
            return;
        }
    }
}
