//! A deep learner's policy as it is stored and used.
//!
//! The tensors `layer0`, `layer1` and so on take observations as they come. The label `network` says in JSON what
//! they take and give, so that nothing else is needed to use them. Tensors whose names begin with `training.` serve
//! only a run that starts from this policy.

use serde::{Deserialize, Serialize};

use super::{Mlp, Moments, Pass, Scaling, argmax};
use crate::engine::Weights;
use crate::env::{ActionSpace, Sight, Spaces};
use crate::{Error, Result};

const LABEL: &str = "network";
const CENTER: &str = "training.input_center";
const SCALE: &str = "training.input_scale";
const MOMENTS: &str = "training.input_moments";

#[derive(Serialize, Deserialize)]
struct Description {
    #[serde(flatten)]
    spaces: Spaces,
    layers: usize,
    outputs: usize,
    /// Whether an action in a box is the tanh of an output.
    squashes: bool,
}

/// The outputs from which the greedy action follows.
pub(super) fn action_outputs(actions: &ActionSpace) -> usize {
    if matches!(actions, ActionSpace::Box { .. }) { actions.width() } else { actions.options() }
}

/// Adds an actor for scaled observations to `model`.
pub(super) fn export(actor: &Mlp, scaling: &Scaling, spaces: &Spaces, squashes: bool, model: Weights) -> Weights {
    let mut folded = actor.clone();
    scaling.fold_into(&mut folded);
    let description =
        Description { spaces: spaces.clone(), layers: actor.layers(), outputs: actor.outputs(), squashes };
    folded
        .export("", model)
        .with(CENTER, &[spaces.inputs], &scaling.center)
        .with(SCALE, &[spaces.inputs], &scaling.scale)
        .with_label(LABEL, &description)
}

/// Adds the moments behind the scaling, so that a run which starts from this policy can go on measuring.
pub(super) fn with_moments(policy: Weights, inputs: Option<&[Moments]>) -> Weights {
    inputs.into_iter().fold(policy, |policy, inputs| Moments::export(inputs, MOMENTS, policy))
}

/// Replaces an untrained actor, its scaling and the moments of its inputs by those of a stored policy.
pub(super) fn start_from(
    stored: &Weights,
    spaces: &Spaces,
    squashes: bool,
    actor: &mut Mlp,
    scaling: &mut Scaling,
    moments: &mut Option<Vec<Moments>>,
) -> Result<()> {
    let Greedy { mut net, squashes: squashed, .. } = Greedy::fitting(stored, spaces)?;
    if net.hidden() != actor.hidden() {
        return Err(Error::Input(format!(
            "its hidden layers are {:?}, and this run's {:?}",
            net.hidden(),
            actor.hidden()
        )));
    }
    // The actor fits only its own scaling, which may go on changing if its moments are known.
    let of_inputs = |name| stored.values::<f32>(name).ok().filter(|values| values.len() == spaces.inputs);
    let own_scaling = of_inputs(CENTER).zip(of_inputs(SCALE)).map(|(center, scale)| Scaling { center, scale });
    *scaling = own_scaling.unwrap_or_else(|| Scaling::identity(spaces.inputs));
    *moments = moments.take().and(Moments::import(MOMENTS, stored).filter(|moments| moments.len() == spaces.inputs));
    scaling.unfold_from(&mut net);
    // Another learner's outputs beyond the actions have another meaning.
    let is_alike = net.outputs() == actor.outputs() && squashed == squashes;
    actor.copy_from(&net, if is_alike { net.outputs() } else { action_outputs(&spaces.actions) });
    Ok(())
}

/// The policy of any deep learner: the legal option with the largest output in each choice, or the mean in a box.
#[derive(Clone)]
pub struct Greedy {
    net: Mlp,
    spaces: Spaces,
    squashes: bool,
    pass: Pass,
}

impl Greedy {
    /// Refuses a model for another [`shape`](crate::env::Mdp::shape).
    pub fn new(model: &Weights, (inputs, actions): (usize, usize)) -> Result<Self> {
        Self::fitting(model, &Spaces { inputs, actions: ActionSpace::Discrete(actions) })
    }

    /// Refuses a model for other spaces. Only the bounds of a box may differ, and the actions then follow them.
    pub fn fitting(model: &Weights, spaces: &Spaces) -> Result<Self> {
        let net = Mlp::import("", model)?;
        let needed = action_outputs(&spaces.actions);
        let description: Option<Description> = model.described(LABEL)?;
        let fits = match &description {
            Some(Description { spaces: own, layers, outputs, .. }) => {
                if (net.inputs(), net.layers(), net.outputs()) != (own.inputs, *layers, *outputs) {
                    return Err(Error::input("the policy's layers do not have the shape that it says they have"));
                }
                own.actions.is_like(&spaces.actions) && needed <= *outputs
            }
            // Format 1 had no description, and one choice. Its DQN has one more output, for the state's value.
            None => {
                matches!(spaces.actions, ActionSpace::Discrete(_)) && (needed..=needed + 1).contains(&net.outputs())
            }
        };
        if !fits || net.inputs() != spaces.inputs {
            let own = description.map_or(format!("{} outputs", net.outputs()), |own| own.spaces.actions.to_string());
            return Err(Error::Input(format!(
                "this policy's network fits only a problem of the size that it was trained on: \
                 it has {} inputs and {own}, and this problem has {} inputs and {}",
                net.inputs(),
                spaces.inputs,
                spaces.actions
            )));
        }
        let squashes = description.is_some_and(|description| description.squashes);
        Ok(Self { net, spaces: spaces.clone(), squashes, pass: Pass::default() })
    }

    /// For the spaces that the model itself names.
    pub fn load(model: &Weights) -> Result<Self> {
        let description: Description =
            model.described(LABEL)?.ok_or_else(|| Error::input("the policy does not name its spaces"))?;
        Self::fitting(model, &description.spaces)
    }

    /// What it takes and gives.
    pub fn spaces(&self) -> &Spaces {
        &self.spaces
    }

    /// The action, where that is one choice.
    pub fn choose(&mut self, sight: &Sight) -> usize {
        argmax(self.net.forward(&sight.observation, &mut self.pass), &sight.legal)
    }

    /// Appends the action, in the environment's units.
    pub fn act(&mut self, sight: &Sight, action: &mut Vec<f32>) {
        let outputs = self.net.forward(&sight.observation, &mut self.pass);
        greedy_action(outputs, &sight.legal, &self.spaces.actions, self.squashes, action);
    }
}

/// Appends the action that these outputs stand for, in the environment's units.
pub(super) fn greedy_action(
    outputs: &[f32],
    legal: &[bool],
    actions: &ActionSpace,
    squashes: bool,
    action: &mut Vec<f32>,
) {
    if let ActionSpace::Box { low, .. } = actions {
        let start = action.len();
        action.extend(outputs[..low.len()].iter().map(|&mean| if squashes { mean.tanh() } else { mean }));
        actions.rescale(&mut action[start..]);
    }
    for options in actions.choices() {
        action.push(argmax(&outputs[options.clone()], &legal[options]) as f32);
    }
}
