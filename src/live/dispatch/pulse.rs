//! Notices a rank that no longer answers.

use std::time::{Duration, Instant};

/// A rank that has been silent for this long gets no more jobs.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// A longer gap between two looks means that the listener itself was suspended, as all ranks are by `scontrol suspend`.
const LONGEST_GAP: Duration = Duration::from_secs(2);

/// The time for which one has listened in vain.
#[derive(Clone)]
pub(super) struct Silence {
    length: Duration,
    looked: Instant,
}

impl Silence {
    pub fn new() -> Self {
        Self { length: Duration::ZERO, looked: Instant::now() }
    }

    /// Adds the time since the last call, and returns the length.
    pub fn grow(&mut self) -> Duration {
        self.length += std::mem::replace(&mut self.looked, Instant::now()).elapsed().min(LONGEST_GAP);
        self.length
    }
}

/// What the master knows of whether a rank is alive.
#[derive(Clone)]
pub(super) struct Pulse {
    silence: Silence,
    owes_answer: bool,
}

impl Pulse {
    pub fn new() -> Self {
        Self { silence: Silence::new(), owes_answer: false }
    }

    pub fn silence(&self) -> Duration {
        self.silence.length
    }

    /// One question at a time, because letters that a rank does not take would in the end block their sender.
    pub fn may_ask(&mut self) -> bool {
        !std::mem::replace(&mut self.owes_answer, true)
    }

    pub fn has_just_fallen_silent(&mut self) -> bool {
        let before = self.silence.length;
        self.silence.grow() > PATIENCE && before <= PATIENCE
    }

    /// Any letter is a sign of life. Returns whether it ends a long silence.
    pub fn hear(&mut self, is_answer: bool) -> bool {
        self.owes_answer &= !is_answer;
        std::mem::replace(&mut self.silence, Silence::new()).length > PATIENCE
    }
}
