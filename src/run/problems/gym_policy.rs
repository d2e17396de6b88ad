//! A policy for a Gymnasium environment, at work. It needs the spaces, which its file holds, and no Python.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::Result;
use crate::engine::{Rng, Weights};
use crate::env::gym::Spaces;
use crate::env::{ActionSpace, Sight};
use crate::learn::{deep, table};
use crate::run::problem::{Decider, Policy, decider};

/// The label of a policy that holds its environment's [`Spaces`] as JSON.
const LABEL: &str = "spaces";
/// A state's number travels as an `f32`, which counts this far.
pub(super) const MAX_TABLE: u64 = 1 << 24;

pub(super) fn with_spaces(policy: Weights, spaces: &Spaces) -> Weights {
    policy.with_label(LABEL, spaces)
}

/// The number of states, if a table can hold them.
pub(super) fn states(spaces: &Spaces) -> Option<usize> {
    let ActionSpace::Discrete(actions) = spaces.actions else { return None };
    spaces.states.filter(|states| states.saturating_mul(actions as u64) <= MAX_TABLE).map(|states| states as usize)
}

pub(super) enum Player {
    Random(ActionSpace),
    Table(table::Greedy),
    Network(Box<deep::Greedy>),
}

impl Player {
    pub fn new(policy: Policy, spaces: &Spaces) -> Result<Self> {
        Ok(match policy {
            Policy::Heuristic(_) => Self::Random(spaces.actions.clone()),
            Policy::Learned(model) if model.shape("q").is_some() => {
                Self::Table(table::Greedy::new(model, states(spaces).unwrap_or(0), spaces.actions.options())?)
            }
            Policy::Learned(model) => Self::Network(Box::new(deep::Greedy::fitting(model, &spaces.of_network())?)),
        })
    }

    /// Whether it sees an observation as the one number of its state.
    pub fn is_numbered(&self, spaces: &Spaces) -> bool {
        !matches!(self, Self::Network(_)) && states(spaces).is_some()
    }

    /// Appends an action.
    pub fn act(&mut self, sight: &Sight, rng: &mut Rng, action: &mut Vec<f32>) {
        match self {
            Self::Random(actions) => {
                let start = action.len();
                actions.sample(&sight.legal, rng, action);
                actions.rescale(&mut action[start..]);
            }
            Self::Table(greedy) => action.push(greedy.choose(sight) as f32),
            Self::Network(greedy) => greedy.act(sight, action),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    #[serde(rename = "id")]
    _id: Option<serde::de::IgnoredAny>,
    observation: Value,
    action_mask: Option<Vec<Value>>,
}

pub(super) fn standalone_decider(policy: &Weights, rng: Rng) -> Result<Option<Decider<'static>>> {
    policy.described(LABEL)?.map(|spaces| decider_for(Policy::Learned(policy), spaces, rng)).transpose()
}

pub(super) fn decider_for(policy: Policy, spaces: Spaces, mut rng: Rng) -> Result<Decider<'static>> {
    let mut player = Player::new(policy, &spaces)?;
    Ok(decider(move |Request { observation, action_mask, .. }| {
        let observation = if player.is_numbered(&spaces) {
            let state = spaces.state_of(&observation).filter(|&state| Some(state) < spaces.states);
            vec![state.ok_or_else(|| format!("`observation` must be in {:.200}", spaces.space))? as f32]
        } else {
            let fits =
                |vector: &Vec<f32>| vector.len() == spaces.inputs && vector.iter().all(|value| value.is_finite());
            let vector = Vec::deserialize(observation).ok().filter(fits);
            vector.ok_or_else(|| format!("`observation` must be a list of {} numbers", spaces.inputs))?
        };
        let mut action = Vec::new();
        player.act(&Sight { observation, legal: read_mask(action_mask, &spaces.actions)? }, &mut rng, &mut action);
        Ok(json!({ "action": spaces.action_form.to_json(&action) }))
    }))
}

fn read_mask(mask: Option<Vec<Value>>, actions: &ActionSpace) -> std::result::Result<Vec<bool>, String> {
    let is_legal = |flag: &Value| *flag == true || flag.as_f64().is_some_and(|flag| flag != 0.0);
    let legal = mask.map_or(vec![true; actions.options()], |mask| mask.iter().map(is_legal).collect());
    if legal.len() != actions.options() || !actions.choices().all(|options| legal[options].contains(&true)) {
        return Err(format!("`action_mask` must have {} entries, and not all 0 for a choice", actions.options()));
    }
    Ok(legal)
}
