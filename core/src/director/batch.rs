//! Inputs that are stored together, and what may be done once they are.

use std::collections::BTreeSet;

use jiff::Timestamp;
use laneyard_api::Problem;
use laneyard_api::agent::{AgentId, DirectorMessage};
use laneyard_api::rest::Event;

use super::desired::desired;
use super::{Input, step};
use crate::model::{Change, Model};

/// To be carried out in order. If one fails, the rest are dropped and the model is loaded again.
#[derive(Clone, Debug)]
pub enum Effect {
    /// Commit these in one transaction, which leads to this model.
    Store { model: Model, changes: Vec<Change>, events: Vec<Event> },
    /// Show this model to readers, and reply to the inputs' senders.
    Publish(Model),
    /// An agent's desired state, or nothing if it is to have none.
    Send(AgentId, Option<DirectorMessage>),
}

pub struct Batch {
    model: Model,
    changes: Vec<Change>,
    events: Vec<Event>,
    notify: BTreeSet<AgentId>,
}

impl Batch {
    pub fn new(stored: &Model) -> Self {
        let (changes, events, notify) = Default::default();
        Self { model: stored.clone(), changes, events, notify }
    }

    /// Later inputs see what earlier ones did. The result is for a reply, and waits for `Publish`.
    pub fn step(&mut self, input: Input, now: Timestamp) -> Result<&Model, Problem> {
        let step = step(&self.model, input, now)?;
        self.changes.extend(step.changes);
        self.events.extend(step.events);
        self.notify.extend(step.notify);
        self.model = step.model;
        Ok(&self.model)
    }

    pub fn finish(self) -> Vec<Effect> {
        let Self { model, changes, events, notify } = self;
        let has_news = !changes.is_empty() || !events.is_empty();
        let store = has_news.then(|| Effect::Store { model: model.clone(), changes, events });
        let orders = notify.into_iter().map(|agent| {
            let orders = desired(&model, &agent);
            Effect::Send(agent, orders)
        });
        let news = [Effect::Publish(model.clone())].into_iter().chain(orders);
        // Rule 1.
        store.into_iter().chain(news).collect()
    }
}
