//! Passes a job's output on as it is written, from a rank that cannot write to the master's folder.

use std::io::Result;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::process::Child;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{ioctl_fionread, read, retry_on_intr};
use wait4::{ResUse, Wait4};

/// How often a job is looked at while its pipes are open and silent, slower the longer it has run. A process in
/// the background can outlast it.
const PATIENCE: Range<Duration> = Duration::from_millis(2)..Duration::from_millis(100);

/// The open ones of standard output (0) and error (1).
type Pipes = Vec<(usize, OwnedFd)>;

static LINGERING: AtomicUsize = AtomicUsize::new(0);

/// The most pipes that can be open for what ended jobs have left in the background.
pub(super) fn lingering_pipes() -> usize {
    2 * LINGERING.load(Ordering::Relaxed)
}

/// Waits for `child`, and returns once `send` has had all that it wrote to pipes. What it leaves in the
/// background is passed on later.
pub(super) fn wait(mut child: Child, send: impl Fn(usize, Vec<u8>) + Send + 'static) -> Result<ResUse> {
    let ends = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    let mut pipes: Pipes = (0..).zip(ends).filter_map(|(stream, end)| Some((stream, end?))).collect();
    let began = Instant::now();
    while !pipes.is_empty() {
        let patience = (began.elapsed() / 8).clamp(PATIENCE.start, PATIENCE.end);
        pass_on(&mut pipes, Timespec::try_from(patience).ok().as_ref(), &send)?;
        if let Some(used) = child.try_wait4()? {
            pass_on(&mut pipes, Some(&Timespec::default()), &send)?;
            if !pipes.is_empty() {
                LINGERING.fetch_add(1, Ordering::Relaxed);
                std::thread::Builder::new().spawn(move || {
                    while !pipes.is_empty() && pass_on(&mut pipes, None, &send).is_ok() {}
                    LINGERING.fetch_sub(1, Ordering::Relaxed);
                })?;
            }
            return Ok(used);
        }
    }
    child.wait4()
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
