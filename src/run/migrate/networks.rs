//! The deep learners. In format 1 each worker had networks, optimisers and a memory of its own, and the master
//! averaged the weights after each round.
//!
//! So every worker's networks are the merged ones. The run goes on with the first worker's optimisers and target
//! networks, and with all workers' transitions.

use std::any::Any;

use serde::de::DeserializeOwned;
use serde::ser::SerializeTuple;
use serde::{Deserialize, Serialize, Serializer};
use toml::Value;

use super::{State, Upgrade, decode, misfit};
use crate::Result;
use crate::engine::wire::packed;
use crate::engine::{PeerLearner, Rng};
use crate::env::{ActionSpace, Spaces};
use crate::learn::deep::{Agent, Dqn, OnPolicy, Outcome, Outline, Resumed, Row, Sac, Settings, Transitions};

/// The settings that were constants, or had another default. Those of `train vms` are still the paper's.
pub(super) fn former_settings(value: impl Fn(&str) -> Option<String>) -> Vec<(&'static str, Value)> {
    let algo = value("algo").filter(|_| value("problem").as_deref() == Some("gym")).unwrap_or_default();
    let mut settings: Vec<(_, Value)> = match algo.as_str() {
        "ppo" => vec![("epochs", 4.into()), ("minibatches", 4.into()), ("entropy", 0.01.into())],
        "a2c" => vec![("entropy", 0.01.into())],
        "dqn" | "sac" => {
            vec![("learning-starts", 0.into()), ("n-step", 1.into()), ("max-repeat", 1.into()), ("tau", 0.005.into())]
        }
        _ => return Vec::new(),
    };
    if algo == "dqn" {
        settings.extend([("exploring-steps", 20_000.into()), ("epsilon", 0.01.into())]);
    }
    settings.extend([
        ("alpha-schedule", "constant".into()),
        ("max-grad-norm", 0.into()),
        ("scale-rewards", false.into()),
    ]);
    settings
}

#[derive(Serialize, Deserialize)]
struct Mlp1 {
    widths: Vec<usize>,
    #[serde(with = "packed")]
    weights: Vec<f32>,
}

#[derive(Serialize, Deserialize)]
struct Adam1 {
    #[serde(with = "packed")]
    means: Vec<f32>,
    #[serde(with = "packed")]
    squares: Vec<f32>,
    powers: [f32; 2],
}

#[derive(Serialize, Deserialize)]
struct Trained1 {
    net: Mlp1,
    adam: Adam1,
}

#[derive(Deserialize)]
struct Batch1 {
    /// The length of an observation, and the number of actions.
    shape: (usize, usize),
    #[serde(with = "packed")]
    from: Vec<f32>,
    #[serde(with = "packed")]
    to: Vec<f32>,
    /// The mask before, then the mask after.
    legal: Vec<bool>,
    rows: Vec<Row1>,
}

#[derive(Deserialize)]
struct Row1 {
    action: usize,
    reward: f32,
    has_ended: bool,
    is_cut_off: bool,
}

#[derive(Deserialize)]
struct Layer1 {
    stored: Batch1,
    added: usize,
    _rewards: Option<(f32, f32)>,
}

#[derive(Deserialize)]
struct Replay1 {
    layers: Vec<Layer1>,
    _layer_capacity: usize,
    _is_scored: bool,
    steps: u64,
}

#[derive(Deserialize)]
struct Master1 {
    #[serde(with = "packed")]
    _weights: Vec<f32>,
    loss: f32,
}

#[derive(Deserialize)]
struct OnPolicy1 {
    actor: Trained1,
    critic: Trained1,
    _epochs: usize,
    _minibatches: usize,
    rollout: Batch1,
    log_ps: Vec<f32>,
}

#[derive(Deserialize)]
struct Dqn1 {
    online: Trained1,
    target: Mlp1,
    replay: Replay1,
    _exploring_steps: u64,
}

#[derive(Deserialize)]
struct Sac1 {
    actor: Trained1,
    critics: [Trained1; 2],
    targets: [Mlp1; 2],
    log_temperature: [f32; 1],
    temperature_adam: Adam1,
    replay: Replay1,
}

/// What the stored transitions are read with.
struct Reading<'a> {
    spaces: &'a Spaces,
    settings: &'a Settings,
    /// The numbers that this worker's lanes had among all workers'.
    lanes: std::ops::Range<usize>,
}

/// An agent as format 1 stored it.
trait Former: DeserializeOwned {
    type Today: Agent;

    /// Puts its networks into an agent that was built from the same settings.
    fn carry_over(&self, agent: &mut Self::Today) -> Result<()>;

    /// Appends what it remembers, and returns the steps that count for it.
    fn recall(&self, reading: &Reading, transitions: &mut Transitions) -> Result<u64>;
}

/// Replaces `today` by a network, optimiser or list of them whose encoding has not changed since format 1.
fn recode<T: Serialize + DeserializeOwned>(former: &impl Serialize, today: &mut T) -> Result<()> {
    let bytes = postcard::to_stdvec(former).map_err(misfit)?;
    if bytes.len() != postcard::to_stdvec(today).map_err(misfit)?.len() {
        return Err(misfit("a network has another size than its settings give"));
    }
    decode(&bytes).map(|decoded| *today = decoded)
}

impl Former for OnPolicy1 {
    type Today = OnPolicy;

    fn carry_over(&self, agent: &mut OnPolicy) -> Result<()> {
        recode(&self.actor, &mut agent.actor).and(recode(&self.critic, &mut agent.critic))
    }

    /// The lanes took turns in the rollout.
    fn recall(&self, reading: &Reading, transitions: &mut Transitions) -> Result<u64> {
        let (rows, lanes) = (&self.rollout.rows, reading.lanes.len());
        for (index, &log_p) in self.log_ps.iter().enumerate().take(rows.len()) {
            let continues =
                index.checked_sub(lanes).is_some_and(|last| !rows[last].has_ended && !rows[last].is_cut_off);
            let lane = (reading.lanes.start + index % lanes) as u32;
            self.rollout.recall(
                index,
                Outcome { lane, continues, log_p, ..Outcome::default() },
                reading,
                transitions,
            )?;
        }
        Ok(transitions.len() as u64)
    }
}

impl Former for Dqn1 {
    type Today = Dqn;

    fn carry_over(&self, agent: &mut Dqn) -> Result<()> {
        recode(&self.online, &mut agent.online).and(recode(&self.target, &mut agent.target))
    }

    fn recall(&self, reading: &Reading, transitions: &mut Transitions) -> Result<u64> {
        self.replay.recall(reading, transitions)
    }
}

impl Former for Sac1 {
    type Today = Sac;

    fn carry_over(&self, agent: &mut Sac) -> Result<()> {
        let networks = (&self.actor, &self.critics, &self.targets, self.log_temperature, &self.temperature_adam);
        recode(&networks, &mut agent.networks)
    }

    fn recall(&self, reading: &Reading, transitions: &mut Transitions) -> Result<u64> {
        self.replay.recall(reading, transitions)
    }
}

impl Replay1 {
    /// Layer by layer, and oldest first.
    fn recall(&self, reading: &Reading, transitions: &mut Transitions) -> Result<u64> {
        for (number, Layer1 { stored, added, .. }) in self.layers.iter().enumerate() {
            let stage = (number as f32 + 0.5) / self.layers.len() as f32;
            for age in 0..stored.rows.len() {
                let index = (added % stored.rows.len() + age) % stored.rows.len();
                stored.recall(index, Outcome { stage, ..Outcome::default() }, reading, transitions)?;
            }
        }
        Ok(self.steps)
    }
}

impl Batch1 {
    /// Appends a row, with what `outcome` knows beyond it. Observations were stored after their scaling.
    fn recall(&self, index: usize, outcome: Outcome, reading: &Reading, transitions: &mut Transitions) -> Result<()> {
        let (inputs, actions) = self.shape;
        let Row1 { action, reward, has_ended, .. } = self.rows[index];
        let lengths = [self.from.len(), self.to.len(), self.legal.len()];
        if *reading.spaces != (Spaces { inputs, actions: ActionSpace::Discrete(actions) })
            || lengths != [inputs, inputs, 2 * actions].map(|width| width * self.rows.len())
            || action >= actions
        {
            return Err(misfit("its transitions are not of this problem"));
        }
        let unscaled = |column: &[f32]| {
            let mut observation = column[index * inputs..][..inputs].to_vec();
            reading.settings.scaling.iter().for_each(|scaling| scaling.undo(&mut observation));
            observation
        };
        let (legal, legal_after) = self.legal[2 * index * actions..][..2 * actions].split_at(actions);
        transitions.push(Row {
            from: &unscaled(&self.from),
            legal,
            action: &[action as f32],
            outcome: Outcome { reward, discount: if has_ended { 0.0 } else { reading.settings.gamma }, ..outcome },
            to: &unscaled(&self.to),
            legal_after,
        });
        Ok(())
    }
}

/// An environment's lanes, which are stored as they were.
struct Verbatim<'a>(&'a [u8]);

impl Serialize for Verbatim<'_> {
    /// A tuple has no length before it.
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let mut tuple = serializer.serialize_tuple(self.0.len())?;
        self.0.iter().try_for_each(|byte| tuple.serialize_element(byte))?;
        tuple.end()
    }
}

/// The upgrade of `learner`, if it is a deep one that format 1 had. `former_lanes` is how many lanes each worker had
/// then, if not as many as now.
pub(in crate::run) fn networks(learner: &impl PeerLearner, former_lanes: Option<usize>) -> Option<Upgrade<'static>> {
    fn of<F: Former>(outline: &dyn Any, former_lanes: Option<usize>, stored: &State) -> Option<Result<State>> {
        outline.downcast_ref().map(|outline| upgrade::<F>(outline, former_lanes, stored))
    }
    let outline = learner.outline()?;
    Some(Box::new(move |stored| {
        let attempts = [of::<OnPolicy1>, of::<Dqn1>, of::<Sac1>];
        let upgraded = attempts.iter().find_map(|attempt| attempt(&*outline, former_lanes, &stored));
        upgraded.unwrap_or_else(|| Err(misfit("it had no such learner")))
    }))
}

fn upgrade<F: Former>(outline: &Outline<F::Today>, former_lanes: Option<usize>, stored: &State) -> Result<State> {
    let learner = &outline.learner;
    let former_lanes = former_lanes.unwrap_or(learner.settings().lanes);
    let Master1 { loss, .. } = decode(&stored.shared)?;
    let mut agent = learner.initial_agent().clone();
    let mut workers = Vec::new();
    for (index, block) in stored.workers.iter().enumerate() {
        // A worker was its random stream, its lanes and its agent.
        let (rng, block) = postcard::take_from_bytes::<Rng>(block).map_err(misfit)?;
        let of_agent = (outline.after_lanes)(block).ok_or_else(|| misfit("its lanes are not of this problem"))?;
        let lanes = Verbatim(&block[..block.len() - of_agent.len()]);
        let former: F = decode(of_agent)?;
        if index == 0 {
            former.carry_over(&mut agent)?;
        }
        let numbers = index * former_lanes..(index + 1) * former_lanes;
        let reading = Reading { spaces: learner.spaces(), settings: learner.settings(), lanes: numbers };
        let mut transitions = Transitions::new(learner.spaces());
        let steps = former.recall(&reading, &mut transitions)?;
        workers.push(Resumed { rng, lanes, transitions, steps });
    }
    let (shared, workers) = learner.resumed(agent, loss, workers);
    Ok(State { shared: encode(&shared)?, workers: workers.iter().map(encode).collect::<Result<_>>()? })
}

fn encode(state: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(state).map_err(misfit)
}
