//! A place for one job at a time: a thread that starts it and waits for it, and a process group that holds it.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use wait4::Wait4;

use super::agent::Setup;
use crate::engine::leave_launcher;

/// A job that is asked to stop has this long before it is killed.
const GRACE: Duration = Duration::from_secs(2);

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
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_bytes: u64,
}

/// The leader of a process group: see `guard.sh`.
struct Guard(Child);

impl Guard {
    fn start() -> std::io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", include_str!("guard.sh")])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        leave_launcher(&mut command).process_group(0).spawn().map(Self)
    }

    /// A guard that has died needs no telling.
    fn tell(&mut self, line: &str) {
        self.0.stdin.iter_mut().for_each(|input| drop(input.write_all(line.as_bytes())));
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.0.wait();
    }
}

pub(super) struct Running {
    pub line: usize,
    /// Where its output waits, on a rank that cannot write to the master's folder.
    pub spool: Option<[File; 2]>,
    started: Instant,
    stopping: Option<(Outcome, Instant)>,
}

type Opener = Box<dyn FnOnce() -> std::io::Result<[File; 2]> + Send>;

pub(super) struct Slot {
    jobs: Sender<(Job, u32, Opener)>,
    process: Arc<AtomicU32>,
    guard: Option<Guard>,
    pub running: Option<Running>,
}

impl Slot {
    /// The slot's thread calls `ended` after each job.
    pub fn new(
        setup: &Setup,
        agent: usize,
        ended: impl Fn(Result<Attempt, String>) + Send + 'static,
    ) -> std::io::Result<Self> {
        let ((jobs, inbox), process) = (channel::<(Job, u32, Opener)>(), Arc::new(AtomicU32::new(0)));
        let (shell, folder, running) = (setup.shell.clone(), setup.folder.clone(), Arc::clone(&process));
        let run = move |(job, group, open): (Job, u32, Opener)| {
            let [out, err] = open().map_err(|cause| format!("cannot keep the output of job {}: {cause}", job.line))?;
            let mut command = Command::new(&shell);
            leave_launcher(&mut command)
                .args(["-c", "--", &job.command])
                .current_dir(&folder)
                .process_group(group as i32);
            let numbers =
                [("DIVIDEND_JOB", job.line), ("DIVIDEND_AGENT", agent), ("DIVIDEND_ATTEMPT", job.attempt as usize)];
            command.envs(numbers.map(|(name, number)| (name, number.to_string())));
            let cannot_run = |cause| format!("cannot run {} in {}: {cause}", shell.display(), folder.display());
            let (began, child) = (Instant::now(), command.stdin(Stdio::null()).stdout(out).stderr(err).spawn());
            let child = child.map_err(cannot_run)?;
            drop(command);
            running.store(child.id(), Ordering::Relaxed);
            let used = child.wait4().map_err(cannot_run)?;
            running.store(0, Ordering::Relaxed);
            Ok(Attempt {
                index: job.index,
                outcome: if used.status.success() { Outcome::Done } else { Outcome::Failed },
                status: used.status.code().unwrap_or(128 + used.status.signal().unwrap_or(0)),
                seconds: began.elapsed().as_secs_f64(),
                cpu_seconds: (used.rusage.utime + used.rusage.stime).as_secs_f64(),
                peak_bytes: used.rusage.maxrss,
            })
        };
        std::thread::Builder::new().spawn(move || inbox.into_iter().map(run).for_each(ended))?;
        Ok(Self { jobs, process, guard: None, running: None })
    }

    /// The running job's shell.
    pub fn process(&self) -> Option<u32> {
        Some(self.process.load(Ordering::Relaxed)).filter(|&id| id != 0)
    }

    /// `open` gives the files for standard output and error.
    pub fn start(&mut self, job: Job, spool: Option<[File; 2]>, open: Opener) -> std::io::Result<()> {
        let alive = self.guard.take().and_then(|mut guard| matches!(guard.0.try_wait(), Ok(None)).then_some(guard));
        let group = self.guard.insert(alive.map_or_else(Guard::start, Ok)?).0.id();
        self.running = Some(Running { line: job.line, spool, started: Instant::now(), stopping: None });
        self.jobs.send((job, group, open)).map_err(|_| std::io::Error::other("its thread has ended"))
    }

    /// Asks the job to stop, which then has `outcome` whatever its exit status.
    pub fn stop(&mut self, outcome: Outcome) {
        if let Some(Running { stopping: stopping @ None, .. }) = &mut self.running {
            *stopping = Some((outcome, Instant::now()));
            self.guard.iter_mut().for_each(|guard| guard.tell("\n"));
        }
    }

    pub fn enforce(&mut self, timeout: Option<Duration>) {
        match &self.running {
            Some(Running { stopping: Some((_, since)), .. }) if since.elapsed() > GRACE => self.guard = None,
            Some(running) if timeout.is_some_and(|timeout| running.started.elapsed() > timeout) => {
                self.stop(Outcome::TimedOut)
            }
            _ => {}
        }
    }

    /// Frees the slot after `attempt`, if the job could be run at all.
    pub fn finish(&mut self, attempt: Option<&mut Attempt>) -> Option<Running> {
        let running = self.running.take()?;
        if let Some((outcome, _)) = running.stopping {
            self.guard = None;
            attempt.into_iter().for_each(|attempt| attempt.outcome = outcome);
        }
        Some(running)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.guard.iter_mut().filter(|_| self.running.is_none()).for_each(|guard| guard.tell("idle\n"));
    }
}
