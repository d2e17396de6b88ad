//! The settings of every deep learner.

use super::td::{ALPHA, GAMMA};
use crate::Result;
use crate::learn::deep::Settings;
use crate::run::Config;
use crate::run::keys::{EPISODES, Key, ROUNDS, STEPS, TIME_LIMIT};

pub(super) const HIDDEN: Key = Key::new("hidden", "N,N", "Widths of a deep network's hidden layers");
pub(super) const BATCH: Key = Key::new("batch", "N", "Transitions in a batch or a rollout");
pub(super) const BUFFER: Key = Key::new("buffer", "N", "Transitions in all workers' replay buffers");
pub(super) const UPDATE_EVERY: Key =
    Key::new("update-every", "N", "A worker's steps between updates from its replay buffer");

/// The capacity and the exploring steps of `defaults` are shared out among the workers.
pub(super) fn read(config: &mut Config, defaults: Settings, replays: bool, workers: usize) -> Result<Settings> {
    let hidden = config.get_or(&HIDDEN, Vec::from_iter(defaults.hidden.iter().map(|&width| width as u64)))?;
    if hidden.len() > 16 || !hidden.iter().all(|width| (1..=4096).contains(width)) {
        return Err(config.fault(&HIDDEN, "give up to 16 widths from 1 to 4096"));
    }
    let mut settings = Settings {
        hidden: hidden.into_iter().map(|width| width as usize).collect(),
        alpha: config.within_or(&ALPHA, 0.0..=f32::MAX, defaults.alpha)?,
        gamma: config.within_or(&GAMMA, 0.0..=1.0, defaults.gamma)?,
        batch: config.within_or(&BATCH, 1..=1 << 20, defaults.batch as u64)? as usize,
        exploring_steps: defaults.exploring_steps.div_ceil(workers as u64),
        ..defaults
    };
    if replays {
        settings.capacity =
            (config.within_or(&BUFFER, 1..=1 << 32, settings.capacity as u64)? as usize).div_ceil(workers);
        settings.update_every = config.within_or(&UPDATE_EVERY, 1..=1 << 32, settings.update_every)?;
    }
    Ok(settings)
}

/// The memory that a worker needs. Notes a budget that is too small for a single update.
pub(super) fn bytes_per_worker(
    config: &mut Config,
    settings: &Settings,
    (inputs, actions): (usize, usize),
    replays: bool,
    default_steps: u64,
    workers: usize,
) -> Result<usize> {
    let has_other_end = config.given_keys().any(|key| key.is_among(&[EPISODES, ROUNDS, TIME_LIMIT]));
    let own_steps =
        (config.get(&STEPS)?.unwrap_or(if has_other_end { u64::MAX } else { default_steps }) / workers as u64) as usize;
    let before_an_update = if replays { settings.update_every as usize } else { settings.batch };
    if own_steps < before_an_update {
        config
            .note(format!("each worker makes {own_steps} steps, and its first update comes after {before_an_update}"));
    }
    let transitions = 2 * settings.batch + if replays { settings.capacity.min(own_steps) } else { 0 };
    let widest = settings.hidden.iter().copied().max().unwrap_or(0);
    Ok(transitions * (8 * inputs + 2 * actions + 16)
        + 64 * widest * (inputs + actions + settings.hidden.iter().sum::<usize>()))
}
