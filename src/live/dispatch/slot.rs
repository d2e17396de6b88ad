//! A place for one job at a time: a thread that starts it and waits for it, and a process group that holds it.

use std::fs::File;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use wait4::Wait4;

use super::agent::Setup;
use crate::engine::leave_launcher;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Job {
    /// Its place among the commands.
    pub index: usize,
    pub line: usize,
    pub attempt: u32,
    pub command: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Outcome {
    Done,
    Failed,
    TimedOut,
    /// The dispatch was stopped while it ran.
    Stopped,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Attempt {
    pub index: usize,
    pub outcome: Outcome,
    /// As a shell gives it: 128 and the number, for a signal.
    pub status: i32,
    /// From when it was handed to its slot.
    ended_after: Duration,
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_bytes: u64,
}

/// The leader of a process group: see `guard.sh`.
struct Guard {
    process: Child,
    /// Closing it ends the group. A job that is being started holds it open, so as not to be missed.
    input: Option<Arc<ChildStdin>>,
}

impl Guard {
    fn start() -> std::io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", include_str!("guard.sh")])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut process = leave_launcher(&mut command).process_group(0).spawn()?;
        Ok(Self { input: process.stdin.take().map(Arc::new), process })
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.input = None;
        let _ = self.process.wait();
    }
}

pub(super) struct Running {
    pub line: usize,
    /// Where its output waits, on a rank that cannot write to the master's folder.
    pub spool: Option<[File; 2]>,
    started: Instant,
    /// The outcome that it is being stopped with, and after how long.
    stopping: Option<(Outcome, Duration)>,
}

type Opener = Box<dyn FnOnce() -> std::io::Result<[File; 2]> + Send>;

struct Launch {
    job: Job,
    open: Opener,
    started: Instant,
    group: u32,
    held: Option<Arc<ChildStdin>>,
}

pub(super) struct Slot {
    jobs: Sender<Launch>,
    process: Arc<AtomicU32>,
    /// The one in service is the last. Any others are still ending their groups.
    guards: Vec<Guard>,
    pub running: Option<Running>,
}

impl Slot {
    /// The slot's thread calls `ended` after each job.
    pub fn new(
        setup: &Setup,
        agent: usize,
        ended: impl Fn(Result<Attempt, String>) + Send + 'static,
    ) -> std::io::Result<Self> {
        let ((jobs, inbox), process) = (channel::<Launch>(), Arc::new(AtomicU32::new(0)));
        let (shell, folder, running) = (setup.shell.clone(), setup.folder.clone(), Arc::clone(&process));
        let run = move |Launch { job, open, started, group, held }| {
            let [out, err] = open().map_err(|cause| format!("cannot keep the output of job {}: {cause}", job.line))?;
            let mut command = Command::new(&shell);
            leave_launcher(&mut command)
                .args(["-c", "--", &job.command])
                .current_dir(&folder)
                .process_group(group as i32);
            let numbers = [
                ("DIVIDEND_JOB", job.line),
                ("DIVIDEND_AGENT", agent),
                ("DIVIDEND_GUARD", group as usize),
                ("DIVIDEND_ATTEMPT", job.attempt as usize),
            ];
            command.envs(numbers.map(|(name, number)| (name, number.to_string())));
            let cannot_run = |cause| format!("cannot run {} in {}: {cause}", shell.display(), folder.display());
            let (began, child) = (Instant::now(), command.stdin(Stdio::null()).stdout(out).stderr(err).spawn());
            let child = child.map_err(cannot_run)?;
            drop((command, held));
            running.store(child.id(), Ordering::Relaxed);
            let used = child.wait4().map_err(cannot_run)?;
            running.store(0, Ordering::Relaxed);
            Ok(Attempt {
                index: job.index,
                outcome: if used.status.success() { Outcome::Done } else { Outcome::Failed },
                status: used.status.code().unwrap_or(128 + used.status.signal().unwrap_or(0)),
                ended_after: started.elapsed(),
                seconds: began.elapsed().as_secs_f64(),
                cpu_seconds: (used.rusage.utime + used.rusage.stime).as_secs_f64(),
                peak_bytes: used.rusage.maxrss,
            })
        };
        std::thread::Builder::new().spawn(move || inbox.into_iter().map(run).for_each(ended))?;
        Ok(Self { jobs, process, guards: Vec::new(), running: None })
    }

    /// The running job's shell.
    pub fn process(&self) -> Option<u32> {
        Some(self.process.load(Ordering::Relaxed)).filter(|&id| id != 0)
    }

    /// `open` gives the files for standard output and error.
    pub fn start(&mut self, job: Job, spool: Option<[File; 2]>, open: Opener) -> std::io::Result<()> {
        self.guards.retain_mut(|guard| matches!(guard.process.try_wait(), Ok(None)));
        if self.guards.last().is_none_or(|guard| guard.input.is_none()) {
            self.guards.push(Guard::start()?);
        }
        let guard = &self.guards[self.guards.len() - 1];
        let started = Instant::now();
        self.running = Some(Running { line: job.line, spool, started, stopping: None });
        let launch = Launch { job, open, started, group: guard.process.id(), held: guard.input.clone() };
        self.jobs.send(launch).map_err(|_| std::io::Error::other("its thread has ended"))
    }

    /// Ends all that the slot has started. A job that is still running has `outcome` whatever its exit status.
    pub fn stop(&mut self, outcome: Outcome) {
        self.guards.iter_mut().for_each(|guard| guard.input = None);
        if let Some(running) = &mut self.running {
            running.stopping.get_or_insert((outcome, running.started.elapsed()));
        }
    }

    pub fn enforce(&mut self, timeout: Option<Duration>) {
        if self.running.as_ref().zip(timeout).is_some_and(|(running, timeout)| running.started.elapsed() > timeout) {
            self.stop(Outcome::TimedOut);
        }
    }

    /// Frees the slot after `attempt`, if the job could be run at all.
    pub fn finish(&mut self, attempt: Option<&mut Attempt>) -> Option<Running> {
        let running = self.running.take()?;
        if let Some((attempt, (outcome, after))) = attempt.zip(running.stopping) {
            // It may have ended while the news of that waited.
            attempt.outcome = if attempt.ended_after >= after { outcome } else { attempt.outcome };
        }
        Some(running)
    }
}
