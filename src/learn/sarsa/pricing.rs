//! Learned pricing: for each call for proposals, a network values a ladder of markups.
//!
//! The reward is what the seller signs for until its next call, less what is cancelled or fails.

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::{Rollout, Sarsa};
use crate::engine::{Rng, Work};
use crate::env::below;
use crate::env::market::{Selling, Situation};
use crate::learn::Td;
use crate::learn::net::{MAX_HIDDEN, Net};
use crate::{Error, Result};

/// The actions: factors on the list price.
pub const MARKUPS: [f64; 14] = [0.5, 0.58, 0.66, 0.74, 0.82, 0.9, 1.0, 1.12, 1.3, 1.6, 2.0, 2.5, 3.2, 4.0];
const INPUTS: usize = 13;

fn features(situation: &Situation) -> [f32; INPUTS] {
    // From −1 to 1, and 0 at `middle`. A NaN, as of a budget and a price of 0, counts as −1.
    let bounded = |x: f64, middle: f64| ((x - middle) / (x + middle)).max(-1.0);
    let features = [
        4.0 * bounded(situation.generosity, 0.8),
        2.0 * bounded(situation.reach, 0.6),
        2.0 * bounded(situation.length, 1.0),
        3.0 * situation.booked - 1.0,
        3.0 * situation.utilisation - 1.5,
        2.0 * bounded(situation.calls[0], 2.0),
        2.0 * bounded(situation.calls[1], 8.0),
        3.0 * situation.wins - 1.5,
        4.0 * bounded(situation.going_markup, 0.8),
        4.0 * situation.haste - 2.0,
        2.0 * bounded(situation.typed_share, 0.1),
        if situation.typed_share > 0.0 { 1.0 } else { -1.0 },
        2.0 * f64::from(situation.is_repeat),
    ];
    features.map(|feature| feature as f32)
}

fn greedy(net: &Net, input: &[f32]) -> usize {
    let hidden = net.hidden(input);
    let values = (0..MARKUPS.len()).map(|action| (action, net.output(&hidden, action)));
    values.reduce(|best, other| if other.1 > best.1 { other } else { best }).map_or(0, |(action, _)| action)
}

/// Training. Give it to [`Parallel`](super::Parallel).
pub struct Training<'e, E>(pub &'e E);

/// The last action, whose update waits for the value of the next.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Acted {
    value: f32,
    /// Divides the step, so that α is the share of the error that one update removes at most.
    normaliser: f32,
    sales: f64,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct State<Episode> {
    episode: Episode,
    acted: Option<Acted>,
    #[serde(skip)]
    reward: f64,
}

impl<E: Selling> Rollout for Training<'_, E> {
    type State = State<E::Episode>;

    fn untrained(&self, rng: &mut Rng) -> Sarsa {
        Sarsa::new(Net::new(INPUTS, MAX_HIDDEN, MARKUPS.len(), rng), 1)
    }

    fn begin(&self, rng: &mut Rng) -> Self::State {
        State { episode: self.0.begin(rng), acted: None, reward: 0.0 }
    }

    fn play(&self, state: &mut Self::State, sarsa: &mut Sarsa, td: &Td, rng: &mut Rng, steps: u64) -> Work {
        for step in 0..steps {
            // Orders only stop coming, so an episode is cut off, and its last action has no target.
            let Some(situation) = self.0.advance(&mut state.episode) else {
                // An episode without a call still counts a step, so that every budget is used up.
                return Work { steps: step.max(state.acted.is_none().into()), episodes: 1 };
            };
            let (input, sales) = (features(&situation), self.0.sales(&state.episode));
            let explores = rng.random::<f32>() < td.epsilon;
            let action = if explores { below(rng, MARKUPS.len()) } else { greedy(&sarsa.net, &input) };
            if let Some(acted) = state.acted {
                let next_value = sarsa.net.output(&sarsa.net.hidden(&input), action);
                state.reward += sales - acted.sales;
                let error = (sales - acted.sales) as f32 + td.gamma * next_value - acted.value;
                sarsa.update(0, td.alpha * error / acted.normaliser, td.gamma * td.lambda);
            }
            let hidden = sarsa.net.hidden(&input);
            let normaliser = 1.0 + sarsa.take_action(0, &input, &hidden, action, td.traces);
            state.acted = Some(Acted { value: sarsa.net.output(&hidden, action), normaliser, sales });
            self.0.quote(&mut state.episode, MARKUPS[action]);
        }
        Work { steps, episodes: 0 }
    }

    fn take_reward(&self, state: &mut Self::State) -> f64 {
        std::mem::take(&mut state.reward)
    }
}

/// The greedy policy of a trained network.
pub struct Policy(Net);

impl Policy {
    /// Refuses a network of another learner.
    pub fn new(net: Net) -> Result<Self> {
        let fits = net.shape() == (INPUTS, MARKUPS.len());
        fits.then_some(Self(net)).ok_or_else(|| Error::input("the policy's network has the wrong shape"))
    }

    /// The factor on the list price.
    pub fn markup(&self, situation: &Situation) -> f64 {
        MARKUPS[greedy(&self.0, &features(situation))]
    }
}
