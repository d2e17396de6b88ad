//! Passes a job's output on as it is written, from a rank that cannot write to the master's folder.

use std::io::Result;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::process::Child;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{ioctl_fionread, read, retry_on_intr};
use wait4::{ResUse, Wait4};

/// How often a job is looked at while it is silent, slower the longer it has run.
const PATIENCE: Range<Duration> = Duration::from_millis(2)..Duration::from_millis(100);

/// The open ones of standard output (0) and error (1).
type Pipes = Vec<(usize, OwnedFd)>;

/// A job's pipes, if it has any, with where their content goes.
pub(super) struct Relay<S> {
    pipes: Pipes,
    send: S,
    began: Instant,
}

impl<S: Fn(usize, Vec<u8>)> Relay<S> {
    pub fn new(child: &mut Child, send: S) -> Self {
        let ends = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
        let pipes = (0..).zip(ends).filter_map(|(stream, end)| Some((stream, end?))).collect();
        Self { pipes, send, began: Instant::now() }
    }

    /// Whether some process may still write.
    pub fn is_open(&self) -> bool {
        !self.pipes.is_empty()
    }

    /// Waits a little for output, and passes it on.
    pub fn pause(&mut self) -> Result<()> {
        let patience = (self.began.elapsed() / 8).clamp(PATIENCE.start, PATIENCE.end);
        pass_on(&mut self.pipes, Timespec::try_from(patience).ok().as_ref(), &self.send)
    }

    /// Passes output on until `child` has ended.
    pub fn wait(&mut self, mut child: Child) -> Result<ResUse> {
        while self.is_open() {
            self.pause()?;
            if let Some(used) = child.try_wait4()? {
                pass_on(&mut self.pipes, Some(&Timespec::default()), &self.send)?;
                return Ok(used);
            }
        }
        child.wait4()
    }
}

/// Empties each pipe once, and drops those that have closed.
fn pass_on(pipes: &mut Pipes, wait: Option<&Timespec>, send: &impl Fn(usize, Vec<u8>)) -> Result<()> {
    let mut watched = Vec::from_iter(pipes.iter().map(|(_, pipe)| PollFd::new(pipe, PollFlags::IN)));
    retry_on_intr(|| poll(&mut watched, wait))?;
    let are_ready = Vec::from_iter(watched.iter().map(|pipe| !pipe.revents().is_empty()));
    for place in (0..pipes.len()).rev().filter(|&place| are_ready[place]) {
        let (stream, pipe) = &pipes[place];
        let mut bytes = vec![0; ioctl_fionread(pipe)? as usize];
        match retry_on_intr(|| read(pipe, &mut bytes))? {
            0 => drop(pipes.remove(place)),
            length => {
                bytes.truncate(length);
                send(*stream, bytes);
            }
        }
    }
    Ok(())
}
