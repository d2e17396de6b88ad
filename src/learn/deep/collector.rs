//! A worker's acting: one pass through the actor for all its lanes, and a record of what came of it.

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use super::agent::Held;
use super::model::Published;
use super::team::Delivery;
use super::{Agent, Distribution, Outcome, Pass, Row, Settings, Transitions, Turn, distribution};
use crate::engine::{Rng, stream};
use crate::env::{Actor, Sight, Spaces, Step};

#[derive(Serialize, Deserialize)]
struct Lane {
    /// Among all workers' lanes. Its random stream follows from that, whichever worker it is in.
    number: u32,
    rng: Rng,
    /// Its last action, in the network's units.
    action: Vec<f32>,
    log_p: f32,
    held: Held,
    /// The rewards of its episode so far, or `None` before the first.
    earned: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Collector {
    lanes: Vec<Lane>,
    pub delivery: Delivery,
    #[serde(skip)]
    buffers: Buffers,
}

#[derive(Default)]
struct Buffers {
    observations: Vec<f32>,
    pass: Pass,
    distribution: Option<Box<dyn Distribution>>,
}

impl Collector {
    pub fn new(spaces: &Spaces, lanes: std::ops::Range<usize>, seed: u64) -> Self {
        let lane = |number: usize| Lane {
            number: number as u32,
            rng: stream(seed, "acting", number as u64),
            action: vec![0.0; spaces.actions.width()],
            log_p: 0.0,
            held: Held::default(),
            earned: None,
        };
        let delivery = Delivery { transitions: Transitions::new(spaces), returns: Vec::new() };
        Self { lanes: lanes.map(lane).collect(), delivery, buffers: Buffers::default() }
    }
}

/// A [`Collector`] with all that it needs to play.
pub(super) struct Playing<'a, A> {
    pub collector: &'a mut Collector,
    pub published: &'a Published,
    pub settings: &'a Settings,
    pub spaces: &'a Spaces,
    pub agent: PhantomData<A>,
}

impl<A: Agent> Playing<'_, A> {
    /// Leaves an action in each of the lanes from `first` on.
    fn choose(&mut self, first: usize, sights: &[Sight], expert: Option<usize>) {
        let Collector { lanes, buffers, .. } = self.collector;
        let Published { actor, scaling, steps, is_pretrained, .. } = self.published;
        buffers.observations.clear();
        sights.iter().for_each(|sight| buffers.observations.extend_from_slice(&sight.observation));
        scaling.apply(&mut buffers.observations);
        let distribution = buffers.distribution.get_or_insert_with(|| distribution(&self.spaces.actions));
        actor.predict(&buffers.observations, &mut buffers.pass, |row, outputs| {
            let Lane { rng, action, log_p, held, .. } = &mut lanes[first + row];
            let mut turn = Turn {
                outputs,
                legal: &sights[row].legal,
                expert,
                steps: *steps,
                is_warming_up: !is_pretrained && *steps < self.settings.learning_starts,
                settings: self.settings,
                actions: &self.spaces.actions,
                distribution: &mut **distribution,
                rng,
                held,
            };
            *log_p = A::act(&mut turn, action);
        });
    }
}

impl<A: Agent> Actor for Playing<'_, A> {
    fn act(&mut self, lane: usize, sight: &Sight, expert: Option<usize>, _rng: &mut Rng) -> usize {
        self.choose(lane, std::slice::from_ref(sight), expert);
        self.collector.lanes[lane].action[0] as usize
    }

    fn act_together(&mut self, first: usize, sights: &[Sight], actions: &mut Vec<f32>, _rng: &mut Rng) {
        self.choose(first, sights, None);
        for lane in &self.collector.lanes[first..][..sights.len()] {
            let start = actions.len();
            actions.extend_from_slice(&lane.action);
            self.spaces.actions.rescale(&mut actions[start..]);
        }
    }

    fn observe(&mut self, lane: usize, &Step { from, transition, to, .. }: &Step, _rng: &mut Rng) {
        let Collector { lanes, delivery, .. } = self.collector;
        let lane = &mut lanes[lane];
        let outcome = Outcome {
            lane: lane.number,
            continues: lane.earned.is_some(),
            reward: transition.reward,
            discount: if transition.has_ended { 0.0 } else { self.settings.gamma },
            log_p: lane.log_p,
            stage: transition.stage,
        };
        // The state after an episode's end has no meaning, and may hold anything.
        let to = if transition.has_ended { from } else { to };
        delivery.transitions.push(Row {
            from: &from.observation,
            legal: &from.legal,
            action: &lane.action,
            outcome,
            to: &to.observation,
            legal_after: &to.legal,
        });
        *lane.earned.get_or_insert(0.0) += f64::from(transition.reward);
        if transition.has_ended || transition.is_cut_off {
            delivery.returns.extend(lane.earned.take().map(|earned| earned as f32));
            lane.held.steps_left = 0;
        }
    }

    fn restart(&mut self) {
        for lane in &mut self.collector.lanes {
            lane.earned = None;
            lane.held.steps_left = 0;
        }
    }
}
