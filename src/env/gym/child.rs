//! A Python process that holds environments.
//!
//! Its standard input is a socket, so nothing that it prints can get among the messages. Its messages are
//! a kind, a length and a body. It first describes the spaces in JSON, and then answers each [`Request`].
//! A list of [`Order`]s is followed by a row of numbers for each one's action, or by none if the lanes are
//! only to begin episodes. Its answer has, for each: the reward, how the episode stands and the next sight, if it
//! acted; and the first sight of a new episode, if one began.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use serde::de::DeserializeOwned;

use super::process::{self, Closing};
use super::{Description, Setup, Spaces, Trial};
use crate::engine::wire;
use crate::env::{Sight, Transition};

/// How often a silent child is checked for life.
const PATIENCE: Duration = Duration::from_millis(500);

/// Kinds of request.
const STEP: u16 = 0;
const TRIAL: u16 = 1;
const DRAWS: u16 = 2;
const CODE: u16 = 3;

/// Kinds of message from the child.
const ANSWER: u32 = 0;
const SIGN_OF_LIFE: u32 = 2;

/// How an episode stands after a step, unless it goes on.
const ENDED: u8 = 1;
const CUT_OFF: u8 = 2;
const RESTARTED: u8 = 3;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Request {
    kind: u16,
    is_numbered: u8,
    is_evaluation: u8,
    unused: u32,
    /// The bytes of the orders that follow, and of their actions.
    lengths: [u32; 2],
    step_cap: u64,
}

/// How orders are to be carried out.
#[derive(Clone, Copy)]
pub(super) struct Manner {
    /// Whether an observation is the one number of its state.
    pub is_numbered: bool,
    /// Whether rewards are taken from under a `NormalizeReward`, as the environment paid them.
    pub is_evaluation: bool,
    pub step_cap: u64,
}

pub(super) type Outcome<T> = Result<T, String>;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Order {
    pub lane: u32,
    unused: u32,
    /// For the episode that begins, if one does. Below 0, the lane's generator carries on.
    pub seed: i64,
}

impl Order {
    pub fn new(lane: usize, seed: Option<i64>) -> Self {
        Self { lane: lane as u32, unused: 0, seed: seed.unwrap_or(-1) }
    }
}

pub(super) struct Child {
    /// `None` once it has been waited for.
    process: Option<std::process::Child>,
    closing: Arc<Closing>,
    socket: UnixStream,
    timeout: Duration,
    message: Vec<u8>,
}

/// An answer, read from its start.
pub(super) struct Answer<'a> {
    bytes: &'a [u8],
    spaces: &'a Spaces,
    is_numbered: bool,
}

impl Child {
    pub fn start(setup: &Setup, closing: &Arc<Closing>) -> Outcome<(Self, Description)> {
        let cannot_run =
            |cause| format!("cannot run {}: {cause}; install Python, or give --python", setup.python.display());
        let (socket, theirs) = UnixStream::pair().map_err(cannot_run)?;
        socket.set_read_timeout(Some(PATIENCE)).map_err(cannot_run)?;
        let process = Some(process::spawn(setup, theirs).map_err(cannot_run)?);
        let mut child = Self { process, closing: closing.clone(), socket, timeout: setup.timeout, message: Vec::new() };
        let description = child.receive_json()?;
        Ok((child, description))
    }

    /// Does not wait for the [`answer`](Self::answer).
    pub fn order(&mut self, orders: &[Order], actions: &[f32], manner: Manner) -> Outcome<()> {
        let request = Request {
            kind: STEP,
            is_numbered: manner.is_numbered.into(),
            is_evaluation: manner.is_evaluation.into(),
            lengths: [size_of_val(orders) as u32, size_of_val(actions) as u32],
            step_cap: manner.step_cap,
            ..Request::default()
        };
        self.send(request, orders, actions)
    }

    pub fn answer<'a>(&'a mut self, manner: Manner, spaces: &'a Spaces) -> Outcome<Answer<'a>> {
        // The order may have gone out while another stopwatch ran.
        self.process.iter().for_each(|process| crate::engine::attend_to_child(process.id()));
        self.receive()?;
        Ok(Answer { bytes: &self.message, spaces, is_numbered: manner.is_numbered })
    }

    pub fn hold_trial(&mut self, step_cap: u64) -> Outcome<Trial> {
        self.send(Request { kind: TRIAL, step_cap, ..Request::default() }, &[], &[])?;
        self.receive_json()
    }

    /// A hash of the modules that it has imported.
    pub fn fingerprint(&mut self) -> Outcome<String> {
        self.send(Request { kind: CODE, ..Request::default() }, &[], &[])?;
        self.receive_json()
    }

    /// Whether its environments have ever drawn from Python's or NumPy's global generator.
    pub fn has_drawn_globally(&mut self) -> Outcome<bool> {
        self.send(Request { kind: DRAWS, ..Request::default() }, &[], &[])?;
        self.receive_json()
    }

    fn send(&mut self, request: Request, orders: &[Order], actions: &[f32]) -> Outcome<()> {
        self.process.iter().for_each(|process| crate::engine::attend_to_child(process.id()));
        self.message.clear();
        wire::put(&mut self.message, request);
        wire::put_all(&mut self.message, orders);
        wire::put_all(&mut self.message, actions);
        self.socket.write_all(&self.message).map_err(|_| self.obituary())
    }

    fn receive(&mut self) -> Outcome<()> {
        loop {
            self.read(size_of::<[u32; 2]>())?;
            let [kind, length]: [u32; 2] = bytemuck::pod_read_unaligned(&self.message);
            self.read(length as usize)?;
            match kind {
                ANSWER => return Ok(()),
                SIGN_OF_LIFE => {}
                _ => return Err(String::from_utf8_lossy(&self.message).into_owned()),
            }
        }
    }

    fn receive_json<T: DeserializeOwned>(&mut self) -> Outcome<T> {
        self.receive()?;
        serde_json::from_slice(&self.message).map_err(|cause| cause.to_string())
    }

    fn read(&mut self, length: usize) -> Outcome<()> {
        let (began, mut filled) = (Instant::now(), 0);
        self.message.resize(length, 0);
        while filled < length {
            match self.socket.read(&mut self.message[filled..]).map_err(|cause| cause.kind()) {
                Ok(count @ 1..) => filled += count,
                Err(_) if began.elapsed() > self.timeout => {
                    if let Some(mut process) = self.process.take() {
                        process::abandon(&mut process, self.timeout);
                    }
                    let timeout = humantime::format_duration(self.timeout);
                    return Err(format!("Python has not answered for {timeout}; --step-timeout allows more"));
                }
                // A process that it forked can keep the socket open after its death.
                Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) if self.is_alive() => {}
                _ => return Err(self.obituary()),
            }
        }
        Ok(())
    }

    fn is_alive(&mut self) -> bool {
        self.process.as_mut().is_some_and(|process| matches!(process.try_wait(), Ok(None)))
    }

    fn obituary(&mut self) -> String {
        let status = self.process.take().map(|mut process| process::reap(&mut process, Instant::now() + PATIENCE));
        status.and_then(Result::ok).map_or("Python has died".to_owned(), |status| format!("Python has died ({status})"))
    }
}

impl Drop for Child {
    /// The end of its input tells the child to close its environments.
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        if let Some(process) = self.process.take() {
            self.closing.add(process, self.timeout);
        }
    }
}

/// The child checks each observation and mask against the spaces of its own first instance.
const MISFIT: &str = "two instances of it have spaces of different sizes; expected the same spaces every time";

impl Answer<'_> {
    /// `None` if a vector environment has ignored the action, and begun a new episode instead.
    pub fn transition(&mut self) -> Outcome<Option<Transition>> {
        let (reward, standing) = wire::split_last::<u8>(self.bytes.split_off(..5).ok_or(MISFIT)?);
        let reward: f32 = bytemuck::pod_read_unaligned(reward);
        let transition =
            Transition { reward, has_ended: standing == ENDED, is_cut_off: standing == CUT_OFF, stage: 0.0 };
        Ok((standing != RESTARTED).then_some(transition))
    }

    pub fn sight(&mut self, sight: &mut Sight) -> Outcome<()> {
        let inputs = if self.is_numbered { 1 } else { self.spaces.inputs };
        sight.observation.clear();
        sight.observation.extend(wire::records::<f32>(self.bytes.split_off(..4 * inputs).ok_or(MISFIT)?));
        let mask = self.bytes.split_off(..self.spaces.actions.options()).ok_or(MISFIT)?;
        sight.legal.clear();
        sight.legal.extend(mask.iter().map(|&legal| legal != 0));
        // The last state of an episode often has no legal action.
        for options in self.spaces.actions.choices() {
            if !sight.legal[options.clone()].contains(&true) {
                sight.legal[options].fill(true);
            }
        }
        // Checked here, where it costs a fraction of what it would in Python.
        match sight.observation.iter().position(|value| !value.is_finite()) {
            Some(input) => {
                let (place, value) = (self.spaces.name_of(input), sight.observation[input]);
                Err(format!("{place} is {value}; expected a finite number that fits a float32"))
            }
            None => Ok(()),
        }
    }

    pub fn finish(self) -> Outcome<()> {
        self.bytes.is_empty().then_some(()).ok_or_else(|| MISFIT.to_owned())
    }
}
