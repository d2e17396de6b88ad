//! A Python process that holds environments.
//!
//! Its standard input is a socket, so nothing that it prints can get among the messages. A message is
//! a kind, a length and a body. The child first describes the spaces in JSON. It then answers each
//! list of [`Order`]s with, for each: the reward, how the episode stands and the next sight, if it
//! acted; and the first sight of a new episode, if one began.

use std::io::{ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};

use super::{Setup, Spaces};
use crate::engine::{leave_launcher, wire};
use crate::env::{Sight, Transition};

/// How often a silent child is checked for life, and how long one may take to close its environments.
const PATIENCE: Duration = Duration::from_millis(500);

type Outcome<T> = Result<T, String>;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Order {
    pub lane: u32,
    /// [`RESET`](Self::RESET), or an action from 0.
    pub action: i32,
    /// For the episode that begins, if one does. Below 0, the lane's generator carries on.
    pub seed: i64,
}

impl Order {
    pub const RESET: i32 = -1;
}

pub(super) struct Child {
    process: std::process::Child,
    socket: UnixStream,
    timeout: Duration,
    message: Vec<u8>,
}

/// An answer, read from its start.
pub(super) struct Answer<'a> {
    bytes: &'a [u8],
    /// The length of an observation, and the number of actions.
    sizes: (usize, usize),
}

impl Child {
    pub fn start(setup: &Setup) -> Outcome<(Self, Spaces)> {
        let cannot_run =
            |cause| format!("cannot run {}: {cause}; install Python, or give --python", setup.python.display());
        let (socket, theirs) = UnixStream::pair().map_err(cannot_run)?;
        socket.set_read_timeout(Some(PATIENCE)).map_err(cannot_run)?;
        let mut command = Command::new(&setup.python);
        command.args(["-c", include_str!("child.py"), &setup.id, &setup.arguments, &setup.step_cap.to_string()]);
        // In a group of its own, it is spared the Ctrl-C after which the run still has to finish a round.
        leave_launcher(&mut command).stdin(OwnedFd::from(theirs)).stdout(std::io::stderr()).process_group(0);
        if std::env::var_os("OMP_NUM_THREADS").is_none() {
            command.env("OMP_NUM_THREADS", "1");
        }
        let process = command.spawn().map_err(cannot_run)?;
        drop(command);
        let mut child = Self { process, socket, timeout: setup.timeout, message: Vec::new() };
        child.receive()?;
        let spaces = serde_json::from_slice(&child.message).map_err(|cause| cause.to_string())?;
        Ok((child, spaces))
    }

    /// With `is_numbered`, an observation is the one number of its state.
    pub fn ask(&mut self, orders: &[Order], is_numbered: bool, sizes: (usize, usize)) -> Outcome<Answer<'_>> {
        self.message.clear();
        wire::put(&mut self.message, [u32::from(is_numbered), size_of_val(orders) as u32]);
        wire::put_all(&mut self.message, orders);
        self.socket.write_all(&self.message).map_err(|_| self.obituary())?;
        self.receive()?;
        Ok(Answer { bytes: &self.message, sizes })
    }

    fn receive(&mut self) -> Outcome<()> {
        self.read(size_of::<[u32; 2]>())?;
        let [kind, length]: [u32; 2] = bytemuck::pod_read_unaligned(&self.message);
        self.read(length as usize)?;
        if kind == 0 { Ok(()) } else { Err(String::from_utf8_lossy(&self.message).into_owned()) }
    }

    fn read(&mut self, length: usize) -> Outcome<()> {
        let (began, mut filled) = (Instant::now(), 0);
        self.message.resize(length, 0);
        while filled < length {
            match self.socket.read(&mut self.message[filled..]).map_err(|cause| cause.kind()) {
                Ok(count @ 1..) => filled += count,
                Err(_) if began.elapsed() > self.timeout => {
                    let timeout = humantime::format_duration(self.timeout);
                    return Err(format!("Python has not answered for {timeout}; --step-timeout allows more"));
                }
                // A process that it forked can keep the socket open after its death.
                Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) if matches!(self.process.try_wait(), Ok(None)) => {}
                _ => return Err(self.obituary()),
            }
        }
        Ok(())
    }

    fn obituary(&mut self) -> String {
        self.end().map_or("Python has died".to_owned(), |status| format!("Python has died ({status})"))
    }

    fn end(&mut self) -> std::io::Result<std::process::ExitStatus> {
        let (_, began) = (self.socket.shutdown(std::net::Shutdown::Both), Instant::now());
        while self.process.try_wait()?.is_none() && began.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.process.kill().and_then(|()| self.process.wait())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

const MISFIT: &str = "an observation or an action mask has another size than its space";

impl Answer<'_> {
    pub fn transition(&mut self) -> Outcome<Transition> {
        let (reward, standing) = wire::split_last::<u8>(self.bytes.split_off(..5).ok_or(MISFIT)?);
        let reward: f32 = bytemuck::pod_read_unaligned(reward);
        let transition = Transition { reward, has_ended: standing == 1, is_cut_off: standing == 2, stage: 0.0 };
        reward.is_finite().then_some(transition).ok_or_else(|| format!("a reward is {reward}"))
    }

    pub fn sight(&mut self, sight: &mut Sight) -> Outcome<()> {
        sight.observation.clear();
        sight.observation.extend(wire::records::<f32>(self.bytes.split_off(..4 * self.sizes.0).ok_or(MISFIT)?));
        let mask = self.bytes.split_off(..self.sizes.1).ok_or(MISFIT)?;
        // The last state of an episode often has no legal action.
        let is_blank = mask.iter().all(|&legal| legal == 0);
        sight.legal.clear();
        sight.legal.extend(mask.iter().map(|&legal| legal != 0 || is_blank));
        sight
            .observation
            .iter()
            .find(|value| !value.is_finite())
            .map_or(Ok(()), |value| Err(format!("an observation holds {value}")))
    }

    pub fn finish(self) -> Outcome<()> {
        self.bytes.is_empty().then_some(()).ok_or_else(|| MISFIT.to_owned())
    }
}
