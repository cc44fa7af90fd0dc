//! Tokens, and the enrolment of agents. Secrets arrive here already hashed.

use std::sync::Arc;

use jiff::Timestamp;
use laneyard_api::agent::AgentId;
use laneyard_api::limits::SESSIONS_PER_TOKEN;
use laneyard_api::rest::Role;
use laneyard_api::{Code, Fingerprint, Problem, TenantName, TokenName, list};

use super::{hosts, sessions};
use crate::model::records::{Agent, Fabric, Invitation, SignIn, Token};
use crate::model::{Model, Subject, Transaction};

pub(super) fn create_token(tx: &mut Transaction, token: Token) -> Result<(), Problem> {
    let Token { tenant, name, role, .. } = &token;
    tx.tenant(tenant)?;
    // An expired one stays listed, to explain itself, unless it was one sign-in of a person.
    let is_spent = |it: &&Arc<Token>| {
        it.has_expired(tx.now) && (it.person.is_some() || (&it.tenant, &it.name) == (tenant, name))
    };
    for spent in Vec::from_iter(tx.tokens.values().filter(is_spent).map(|it| Token::clone(it))) {
        tx.delete(spent);
    }
    if tx.tokens.contains_key(&(tenant.clone(), name.clone())) {
        return Err(Code::AlreadyExists.because(format!(
            "tenant {tenant} already has a token named {name}; revoke it or choose another name"
        )));
    }
    let mut theirs = Vec::from_iter(
        tx.tokens.values().filter(|it| it.person.is_some() && it.person == token.person).cloned(),
    );
    theirs.sort_by_key(|it| it.created_at);
    let surplus = (theirs.len() + 1).saturating_sub(SESSIONS_PER_TOKEN);
    theirs.iter().take(surplus).for_each(|it| tx.delete(Token::clone(it)));

    let mut message = format!("created {role} token {tenant}/{name}");
    message.extend(token.person.iter().map(|it| format!(" for {it}")));
    let rights = list(token.rights());
    message.extend((!rights.is_empty()).then(|| format!(", with the rights {rights}")));
    tx.event("token.created", Subject::Site, message);
    tx.put(Token { created_at: tx.now, ..token });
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
    let is_lasting_admin = |it: &Token| {
        let has_all = Role::Admin.usual_rights().iter().all(|right| it.rights().contains(right));
        it.role == Role::Admin && it.expires_at.is_none() && has_all
    };
    if is_lasting_admin(&token) && tx.tokens.values().filter(|it| is_lasting_admin(it)).count() == 1
    {
        let why = "this is the last admin token that has `force` and `erase` and does not expire; \
 create another first";
        return Err(Code::Conflict.because(why));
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
    let (certificate, key) = tx.agent(&id).map(|it| (it.certificate, it.key())).unwrap_or_default();
    let invitation = Some(Invitation { secret, expires_at, used_by: None });
    tx.put(Agent { id, certificate, key, invitation });
}

/// What its host or fabric holds stays as it is, as for any agent that is away.
pub(super) fn revoke_agent(tx: &mut Transaction, id: &AgentId) -> Result<(), Problem> {
    let unknown = || Code::NotFound.because(format!("{} has never been enrolled", id.in_words()));
    let old = tx.agent(id).ok_or_else(unknown)?.clone();
    let revoked = Agent { id: id.clone(), certificate: None, key: None, invitation: None };
    if old != revoked {
        tx.session(id).into_iter().for_each(|session| sessions::disconnect(tx, id, session));
        let message = format!("revoked the certificate of {}", id.in_words());
        tx.event("agent.revoked", Subject::Agent(id), message);
        tx.put(revoked);
    }
    Ok(())
}

pub(super) fn renew_agent(
    tx: &mut Transaction,
    id: &AgentId,
    key: Fingerprint,
) -> Result<(), Problem> {
    let is_its = |it: &&Agent| it.certificate.is_some() && it.key().is_none_or(|own| own == key);
    let agent =
        tx.agent(id).filter(is_its).ok_or_else(|| refuse(id, "this key is not enrolled"))?;
    tx.put(Agent { key: Some(key), ..agent.clone() });
    let message = format!("renewed the certificate of {}", id.in_words());
    tx.event("agent.renewed", Subject::Agent(id), message);
    Ok(())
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
    tx.put(Agent { id: id.clone(), certificate: Some(certificate), key: Some(key), invitation });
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
                digest: None,
                frozen,
                frozen_at,
                maintenance,
            });
        }
    }
    Ok(())
}
