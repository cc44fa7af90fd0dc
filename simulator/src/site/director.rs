//! The director's shell, faked: a store, and the ways that a director stops and starts.

use jiff::Timestamp;
use laneyard_api::agent::{AgentId, DirectorMessage};
use laneyard_api::{Code, Problem, TermId};
use laneyard_core::records::Record;
use laneyard_core::{Batch, Effect, Input, Model, desired};

use super::judge::Judge;
use super::{DIRECTOR, Pending, Site};

#[derive(Clone)]
pub struct Backup {
    model: Model,
    judge: Judge,
}

impl Site {
    pub fn time(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + self.now
    }

    /// # Panics
    /// If the director finds a fault in itself.
    pub fn input(&mut self, input: Input) -> Result<(), Problem> {
        let request = match &input {
            Input::Request { action, .. } => Some(action.clone()),
            _ => None,
        };
        let mut batch = Batch::new(&self.model);
        let result = batch.step(input, self.time()).map(drop);
        result.inspect_err(|problem| assert!(problem.status < 500, "{problem}"))?;
        let mut effects = batch.finish();
        let is_commit = |effect: &Effect| matches!(effect, Effect::Store { changes, .. } if !changes.is_empty());
        let doom = self.doom.take_if(|(who, _)| *who == DIRECTOR && effects.iter().any(is_commit));
        effects.truncate(doom.map_or(usize::MAX, |(_, done)| done));
        self.crashes.extend(doom.map(|_| (DIRECTOR, effects.iter().any(is_commit))));
        for effect in effects {
            match effect {
                Effect::Store { model, changes, events } => {
                    self.judge.note_commit(&self.stored, &model, &changes, request.as_ref());
                    self.judge.note_expiries(&self.stored, &changes, self.time());
                    if let Some(action) = &request
                        && self.memory_judge.note_request(
                            action,
                            &self.stored,
                            &model,
                            &self.hardware,
                        )
                    {
                        self.unfinished.iter_mut().for_each(|command| command.is_waived = true);
                    }
                    self.memory_judge.note_changes(&model, &changes);
                    self.rows_written += changes.len();
                    self.history
                        .extend(events.into_iter().map(|event| (event.kind, event.message)));
                    self.stored = model;
                }
                Effect::Publish(model) => self.model = model,
                Effect::Send(agent, orders) => self.send(&agent, orders),
            }
        }
        if doom.is_some() {
            self.restart_director();
            return Err(Code::Unavailable.because("the director has crashed"));
        }
        Ok(())
    }

    fn send(&mut self, to: &AgentId, orders: Option<DirectorMessage>) {
        let agent = self.agents().into_iter().find(|agent| self.id(*agent) == *to);
        self.queue.extend(agent.zip(orders).map(|(agent, orders)| Pending::Orders(agent, orders)));
    }

    /// What it had sent is still on its way, and its agents notice only when they reconnect.
    pub fn restart_director(&mut self) {
        let stored = &self.stored;
        self.model = Model::load(stored.generation(), stored.sequence(), stored.records());
        self.counter += 1;
        let _ = self.input(Input::Takeover(TermId(self.counter)));
        self.queue.extend(self.agents().into_iter().map(Pending::Connect));
    }

    /// Restarts the director on records that no request could make.
    pub fn edit_database(&mut self, edit: impl FnMut(&mut Record)) {
        let mut records = Vec::from_iter(self.stored.records());
        records.iter_mut().for_each(edit);
        self.stored = Model::load(self.stored.generation(), self.stored.sequence(), records);
        self.restart_director();
    }

    /// Another director takes over from one that has only paused. Returns the orders that the old
    /// one will send when it wakes; the database refuses it anything more.
    pub fn depose_director(&mut self) -> Vec<Pending> {
        let orders = |agent| Some(Pending::Orders(agent, desired(&self.model, &self.id(agent))?));
        let unsent = self.agents().into_iter().filter_map(orders).collect();
        self.restart_director();
        unsent
    }

    pub fn back_up(&self) -> Backup {
        Backup { model: self.stored.clone(), judge: self.judge.clone() }
    }

    /// Nothing that the lost director sent outlives it.
    pub fn restore(&mut self, backup: Backup) {
        self.queue.retain(|it| !matches!(it, Pending::Orders(..)));
        self.agents().into_iter().for_each(|agent| _ = self.hang_up(agent));
        self.outstanding.iter_mut().for_each(|command| command.is_lost = true);
        self.judge.note_restore(backup.judge, &backup.model, &mut self.hardware);
        self.unfinished.iter_mut().for_each(|command| command.is_waived = true);
        self.memory_judge.note_restore(&self.stored, &backup.model, &self.hardware);
        self.stored = backup.model;
        self.restart_director();
    }
}
