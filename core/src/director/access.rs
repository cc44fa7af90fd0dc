//! Tenants, tokens and the enrolment of agents. Secrets arrive here already hashed.

use jiff::Timestamp;
use laneyard_api::agent::AgentId;
use laneyard_api::limits::SESSIONS_PER_TOKEN;
use laneyard_api::rest::Role;
use laneyard_api::{Code, Fingerprint, Problem, TenantName, TokenName};

use super::{hosts, sessions};
use crate::model::records::{Agent, Fabric, Invitation, SignIn, Tenant, Token};
use crate::model::{Model, Subject, Transaction};

pub(super) fn create_tenant(tx: &mut Transaction, name: TenantName) {
    if !tx.tenants.contains_key(&name) {
        tx.event("tenant.created", Subject::Tenant(&name), format!("created tenant {name}"));
        tx.put(Tenant { name, created_at: tx.now });
    }
}

pub(super) fn create_token(
    tx: &mut Transaction,
    tenant: TenantName,
    name: TokenName,
    role: Role,
    hash: Fingerprint,
) -> Result<(), Problem> {
    tx.tenant(&tenant)?;
    if tx.tokens.contains_key(&(tenant.clone(), name.clone())) {
        return Err(Code::AlreadyExists.because(format!(
            "tenant {tenant} already has a token named {name}; revoke it or choose another name"
        )));
    }
    tx.event("token.created", Subject::Site, format!("created {role} token {tenant}/{name}"));
    tx.put(Token { tenant, name, role, hash, created_at: tx.now, sign_ins: Vec::new() });
    Ok(())
}

fn token(tx: &Transaction, hash: Fingerprint) -> Result<Token, Problem> {
    tx.token(hash)
        .cloned()
        .ok_or_else(|| Code::Unauthenticated.because("the token has been revoked"))
}

pub(super) fn sign_in(tx: &mut Transaction, hash: Fingerprint, new: SignIn) -> Result<(), Problem> {
    let mut token = token(tx, hash)?;
    token.sign_ins.retain(|it| tx.now < it.expires_at);
    token.sign_ins.push(new);
    token.sign_ins.drain(..token.sign_ins.len().saturating_sub(SESSIONS_PER_TOKEN));
    let message = format!("signed in with token {}/{}", token.tenant, token.name);
    tx.event("token.signed_in", Subject::Site, message);
    tx.put(token);
    Ok(())
}

pub(super) fn sign_out(
    tx: &mut Transaction,
    hash: Fingerprint,
    session: Fingerprint,
) -> Result<(), Problem> {
    let mut token = token(tx, hash)?;
    token.sign_ins.retain(|it| it.session != session);
    tx.put(token);
    Ok(())
}

pub(super) fn revoke_token(
    tx: &mut Transaction,
    tenant: TenantName,
    name: TokenName,
) -> Result<(), Problem> {
    // A mistyped name must not pass for a revocation.
    let missing = Code::NotFound.because(format!("tenant {tenant} has no token named {name}"));
    let message = format!("revoked token {tenant}/{name}");
    let token = Token::clone(tx.tokens.get(&(tenant, name)).ok_or(missing)?);
    let admins = || tx.tokens.values().filter(|token| token.role == Role::Admin).count();
    if token.role == Role::Admin && admins() == 1 {
        return Err(Code::Conflict.because("this is the last admin token; create another first"));
    }
    tx.event("token.revoked", Subject::Site, message);
    tx.delete(token);
    Ok(())
}

/// The agent's present certificate works until the invitation is used.
pub(super) fn invite(
    tx: &mut Transaction,
    id: AgentId,
    secret: Fingerprint,
    expires_at: Timestamp,
) {
    let message = format!("made an enrolment token for {} {}", id.kind(), id.name());
    tx.event("agent.invited", Subject::Agent(&id), message);
    let certificate = tx.agent(&id).and_then(|agent| agent.certificate);
    let invitation = Some(Invitation { secret, expires_at, used_by: None });
    tx.put(Agent { id, certificate, invitation });
}

fn refuse(id: &AgentId, why: &str) -> Problem {
    let (kind, name) = (id.kind(), id.name());
    Code::Unauthenticated.because(format!("{why}; make one with `laneyard {kind}s enrol {name}`"))
}

impl Model {
    /// An agent's invitation, if this is its secret.
    pub fn invitation(&self, id: &AgentId, secret: Fingerprint) -> Result<&Invitation, Problem> {
        (self.agent(id).and_then(|agent| agent.invitation.as_ref()))
            .filter(|invitation| invitation.secret == secret)
            .ok_or_else(|| refuse(id, "this is not the current enrolment token for that name"))
    }
}

pub(super) fn enrol(
    tx: &mut Transaction,
    id: &AgentId,
    secret: Fingerprint,
    key: Fingerprint,
    certificate: Fingerprint,
) -> Result<(), Problem> {
    let invitation = tx.invitation(id, secret)?.clone();
    if invitation.used_by.is_some_and(|user| user != key) {
        return Err(refuse(id, "this enrolment token has been used"));
    }
    if tx.now > invitation.expires_at {
        return Err(refuse(id, "this enrolment token has expired"));
    }
    if let Some(session) = tx.session(id) {
        sessions::disconnect(tx, id, session);
    }
    let invitation = Some(Invitation { used_by: Some(key), ..invitation });
    tx.put(Agent { id: id.clone(), certificate: Some(certificate), invitation });
    tx.event("agent.enrolled", Subject::Agent(id), format!("{} {} enrolled", id.kind(), id.name()));
    match id {
        AgentId::Host(name) => hosts::learn_of(tx, name),
        AgentId::Fabric(name) if tx.fabrics.contains_key(name) => {}
        AgentId::Fabric(name) => {
            let (adopted, frozen, frozen_at, maintenance) = Default::default();
            tx.put(Fabric {
                name: name.clone(),
                adopted,
                inventory: None,
                frozen,
                frozen_at,
                maintenance,
            });
        }
    }
    Ok(())
}
