//! The director's state machine: `step` takes the model and one input to the next model.
//!
//! A request only records intent, as goals on allocations. `claims` alone moves claims towards
//! those goals, and `progress` alone says what that means for a composition.

mod access;
mod claims;
mod compose;
mod desired;
mod inventory;
mod progress;
mod respec;
mod sessions;
mod transfer;

use jiff::Timestamp;
use laneyard_api::agent::{AgentId, AgentMessage, Hello};
use laneyard_api::rest::Role;
use laneyard_api::{
    Code, DeviceRef, FabricName, Fingerprint, HostName, Problem, Spec, TenantName, TermId,
    TokenName,
};

pub use self::compose::Precondition;
pub use self::desired::desired;
use crate::checker;
use crate::model::records::CompositionKey;
use crate::model::{Model, SessionId, Step, Transaction};

#[derive(Clone, Debug)]
pub enum Input {
    /// The first input to a loaded model.
    Takeover(TermId),
    Tick,
    /// Something that `actor` has been found to have the right to do.
    Request {
        actor: String,
        action: Action,
    },
    Enrol {
        agent: AgentId,
        secret: Fingerprint,
        key: Fingerprint,
        certificate: Fingerprint,
    },
    Connected {
        agent: AgentId,
        session: SessionId,
        certificate: Fingerprint,
        hello: Hello,
    },
    Message {
        agent: AgentId,
        session: SessionId,
        message: AgentMessage,
    },
    Disconnected {
        agent: AgentId,
        session: SessionId,
    },
}

#[derive(Clone, Debug)]
pub enum Action {
    CreateTenant {
        name: TenantName,
        only_if: Precondition,
    },
    CreateToken {
        tenant: TenantName,
        name: TokenName,
        role: Role,
        hash: Fingerprint,
    },
    RevokeToken {
        tenant: TenantName,
        name: TokenName,
    },
    Invite {
        agent: AgentId,
        secret: Fingerprint,
        expires_at: Timestamp,
    },
    Adopt(FabricName),
    /// Ends a device's quarantine.
    Admit(DeviceRef),
    Compose {
        key: CompositionKey,
        only_if: Precondition,
        spec: Spec,
        may_resize: bool,
    },
    Decompose {
        key: CompositionKey,
        only_if: Precondition,
        host: Option<HostName>,
    },
    Move {
        key: CompositionKey,
        only_if: Precondition,
        devices: Vec<DeviceRef>,
    },
    Remove {
        key: CompositionKey,
        only_if: Precondition,
        devices: Vec<DeviceRef>,
    },
}

/// A refused input changes nothing. A dry run is a step whose result is not stored.
pub fn step(model: &Model, input: Input, now: Timestamp) -> Result<Step, Problem> {
    let mut tx = Transaction::begin(model, input.actor(), now);
    match input {
        Input::Takeover(term) => sessions::take_over(&mut tx, term),
        Input::Tick => sessions::notice_silence(&mut tx),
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
        Action::CreateTenant { name, only_if } => {
            only_if.check_tag(
                &format!("tenant {name}"),
                tx.tenants.contains_key(&name).then_some(""),
            )?;
            access::create_tenant(tx, name);
            Ok(())
        }
        Action::CreateToken { tenant, name, role, hash } => {
            access::create_token(tx, tenant, name, role, hash)
        }
        Action::RevokeToken { tenant, name } => access::revoke_token(tx, tenant, name),
        Action::Invite { agent, secret, expires_at } => {
            access::invite(tx, agent, secret, expires_at);
            Ok(())
        }
        Action::Adopt(fabric) => inventory::adopt(tx, &fabric),
        Action::Admit(device) => inventory::admit(tx, &device),
        Action::Compose { key, only_if, spec, may_resize } => {
            only_if.check(tx, &key)?;
            compose::compose(tx, &key, spec, may_resize)
        }
        Action::Decompose { key, only_if, host } => {
            only_if.check(tx, &key)?;
            compose::decompose(tx, &key, host.as_ref());
            Ok(())
        }
        Action::Move { key, only_if, devices } => {
            only_if.check(tx, &key)?;
            transfer::move_into(tx, &key, &devices)
        }
        Action::Remove { key, only_if, devices } => {
            only_if.check(tx, &key)?;
            transfer::remove(tx, &key, &devices)
        }
    }
}

/// Follows each change to its consequences, so that no work is left for a timer to find.
fn settle(tx: &mut Transaction) {
    loop {
        if let Some(port) = tx.ports_to_advance.pop_first() {
            claims::advance(tx, &port);
        } else if let Some(key) = tx.compositions_to_review.pop_first() {
            progress::review(tx, &key);
        } else {
            return;
        }
    }
}

impl Input {
    fn actor(&self) -> String {
        match self {
            Self::Takeover(_) | Self::Tick => "director".to_owned(),
            Self::Request { actor, .. } => actor.clone(),
            Self::Enrol { agent, .. }
            | Self::Connected { agent, .. }
            | Self::Message { agent, .. }
            | Self::Disconnected { agent, .. } => agent.to_string(),
        }
    }
}
