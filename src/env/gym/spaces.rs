//! An environment's spaces as the child describes them. A policy file holds the same description.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::env::ActionSpace;

/// What an environment takes and gives.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Spaces {
    /// The number of observations, if they can be counted.
    pub states: Option<u64>,
    /// The parts of a counted observation, highest digit first: a JSON pointer, the first value and the count.
    pub digits: Vec<(String, i64, u64)>,
    /// The name and the length of each part of an observation as a vector.
    pub parts: Vec<(String, usize)>,
    /// The length of an observation as a vector.
    pub inputs: usize,
    /// The observation space in Gymnasium's words.
    pub space: String,
    /// The actions.
    pub actions: ActionSpace,
    /// How the environment writes them.
    pub action_form: ActionForm,
}

/// What turns a row of numbers into an action as the environment takes it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ActionForm {
    /// What it calls option 0 of each choice.
    pub starts: Vec<i64>,
    /// The shape of the array. A single choice has none.
    pub shape: Vec<usize>,
    /// Whether the numbers are integers.
    pub is_whole: bool,
}

impl Spaces {
    /// The state of an observation in the form that the environment gives it.
    pub fn state_of(&self, observation: &Value) -> Option<u64> {
        self.digits.iter().try_fold(0u64, |state, (pointer, first, count)| {
            let value = observation.pointer(pointer)?;
            let whole = value.as_i64().or(value.as_bool().map(i64::from))?;
            let digit = u64::try_from(whole.checked_sub(*first)?).ok().filter(|digit| digit < count)?;
            state.checked_mul(*count)?.checked_add(digit)
        })
    }

    /// Where an entry of the vector is in the observation.
    pub(super) fn name_of(&self, mut input: usize) -> String {
        for (name, length) in &self.parts {
            if input < *length {
                return format!("entry {input} of the {name}");
            }
            input -= length;
        }
        "the observation".to_owned()
    }

    /// What a network sees of them.
    pub fn of_network(&self) -> crate::env::Spaces {
        crate::env::Spaces { inputs: self.inputs, actions: self.actions.clone() }
    }
}

impl ActionForm {
    /// An action as a number, or as lists of them in the space's shape.
    pub fn to_json(&self, action: &[f32]) -> Value {
        let number = |(index, &value): (usize, &f32)| match self.is_whole {
            true => Value::from(self.starts.get(index).unwrap_or(&0).saturating_add(value.round() as i64)),
            // With the digits of an `f32`: 0.1, not 0.10000000149.
            false => value.to_string().parse::<f64>().map_or(Value::Null, Value::from),
        };
        let mut values: Vec<Value> = action.iter().enumerate().map(number).collect();
        for &length in self.shape.iter().rev() {
            values = values.chunks(length.max(1)).map(Value::from).collect();
        }
        values.pop().unwrap_or_default()
    }
}
