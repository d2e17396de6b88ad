//! A place for one job at a time: a thread that starts it and waits for it, and a process group that holds it.

use std::fs::File;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde::{Deserialize, Serialize};

use super::agent::Setup;
use super::mail::{Order, Written};
use super::relay;
use super::warden::{Guard, Warden};
use crate::engine::leave_launcher;

/// A sweep kills after two seconds. A job that still runs after this has escaped it.
const LAST_RESORT: Duration = Duration::from_secs(3);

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

struct Running {
    started: Instant,
    /// The outcome that it is being stopped with, and after how long.
    stopping: Option<(Outcome, Duration)>,
    /// Once its shell has ended.
    attempt: Option<Attempt>,
}

struct Launch {
    job: Job,
    files: Option<[PathBuf; 2]>,
    started: Instant,
    group: u32,
    mark: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Group {
    InService,
    /// With the outcome of a job that this cuts short.
    Condemned(Outcome),
    BeingSwept,
}

pub(super) struct Slot {
    jobs: Sender<Launch>,
    process: Arc<AtomicU32>,
    guard: Option<Guard>,
    group: Group,
    running: Option<Running>,
}

impl Slot {
    /// The slot's thread tells of each job's end, and before that of any output that has no file.
    pub fn new(
        setup: &Setup,
        (agent, place): (usize, usize),
        tell: impl Fn(Order) + Clone + Send + 'static,
    ) -> std::io::Result<Self> {
        let ((jobs, inbox), process) = (channel::<Launch>(), Arc::new(AtomicU32::new(0)));
        let (shell, folder, running) = (setup.shell.clone(), setup.folder.clone(), Arc::clone(&process));
        let tell_output = tell.clone();
        let run = move |Launch { job, files, started, group, mark }| {
            let open = |stream: usize| {
                let file =
                    files.as_ref().map_or(Ok(Stdio::piped()), |paths| File::create(&paths[stream]).map(Stdio::from));
                file.map_err(|cause| format!("cannot keep the output of job {}: {cause}", job.line))
            };
            let (out, err) = (open(0)?, open(1)?);
            let mut command = Command::new(&shell);
            leave_launcher(&mut command)
                .args(["-c", "--", &job.command])
                .current_dir(&folder)
                .process_group(group as i32);
            let numbers =
                [("DIVIDEND_JOB", job.line), ("DIVIDEND_AGENT", agent), ("DIVIDEND_ATTEMPT", job.attempt as usize)];
            command.envs(numbers.map(|(name, number)| (name, number.to_string()))).env("DIVIDEND_GUARD", mark);
            let cannot_run = |cause| format!("cannot run {} in {}: {cause}", shell.display(), folder.display());
            let (began, child) = (Instant::now(), command.stdin(Stdio::null()).stdout(out).stderr(err).spawn());
            let child = child.map_err(cannot_run)?;
            drop(command);
            running.store(child.id(), Ordering::Relaxed);
            let (tell, Job { index, attempt, .. }) = (tell_output.clone(), job);
            let used =
                relay::wait(child, move |stream, bytes| tell(Order::Output(Written { index, attempt, stream, bytes })));
            let used = used.map_err(cannot_run)?;
            running.store(0, Ordering::Relaxed);
            Ok(Attempt {
                index,
                outcome: if used.status.success() { Outcome::Done } else { Outcome::Failed },
                status: used.status.code().unwrap_or(128 + used.status.signal().unwrap_or(0)),
                ended_after: started.elapsed(),
                seconds: began.elapsed().as_secs_f64(),
                cpu_seconds: (used.rusage.utime + used.rusage.stime).as_secs_f64(),
                peak_bytes: used.rusage.maxrss,
            })
        };
        let serve = move || inbox.into_iter().for_each(|launch| tell(Order::Ended(place, run(launch))));
        std::thread::Builder::new().spawn(serve)?;
        Ok(Self { jobs, process, guard: None, group: Group::InService, running: None })
    }

    pub fn is_busy(&self) -> bool {
        self.running.is_some()
    }

    /// The running job's shell.
    pub fn process(&self) -> Option<u32> {
        Some(self.process.load(Ordering::Relaxed)).filter(|&id| id != 0)
    }

    fn forget_dead_guard(&mut self) {
        self.guard.take_if(|guard| !matches!(guard.process.try_wait(), Ok(None)));
    }

    /// `files` are for standard output and error.
    pub fn start(&mut self, job: Job, files: Option<[PathBuf; 2]>, warden: &Warden) -> std::io::Result<()> {
        self.forget_dead_guard();
        let guard = match &mut self.guard {
            Some(guard) => guard,
            none => none.insert(warden.guard()?),
        };
        let started = Instant::now();
        (self.running, self.group) = (Some(Running { started, stopping: None, attempt: None }), Group::InService);
        let launch = Launch { job, files, started, group: guard.process.id(), mark: guard.mark.clone() };
        self.jobs.send(launch).map_err(|_| std::io::Error::other("its thread has ended"))
    }

    /// Asks for an end to all that the slot has started.
    pub fn stop(&mut self, outcome: Outcome) {
        if self.group == Group::InService {
            self.group = Group::Condemned(outcome);
        }
    }

    /// Gives a condemned group, once. From then on, a job's exit status no longer decides its outcome.
    pub fn group_to_sweep(&mut self) -> Option<u32> {
        let (Group::Condemned(outcome), shell) = (self.group, self.process()) else { return None };
        match &mut self.running {
            // A job that is being started would be missed.
            Some(Running { attempt: None, .. }) if shell.is_none() => return None,
            Some(running) => running.stopping = Some((outcome, running.started.elapsed())),
            None => {}
        }
        self.group = Group::BeingSwept;
        Some(self.guard.as_ref()?.process.id())
    }

    pub fn enforce(&mut self, timeout: Option<Duration>) {
        let Some(Running { started, stopping, .. }) = self.running else { return };
        match stopping {
            None if timeout.is_some_and(|timeout| started.elapsed() > timeout) => self.stop(Outcome::TimedOut),
            Some((_, after)) if started.elapsed() > after + LAST_RESORT => {
                let leaders = self.process().into_iter().chain(self.guard.iter().map(|guard| guard.process.id()));
                for leader in leaders.filter_map(|id| Pid::from_raw(id as i32)) {
                    let _ = (kill_process_group(leader, Signal::KILL), kill_process(leader, Signal::KILL));
                }
            }
            _ => {}
        }
    }

    /// The job's shell has ended. With `None`, it could not be run at all.
    pub fn note_end(&mut self, attempt: Option<Attempt>) {
        // It was in time after all, and a sweep now would hit the next job.
        if self.group == Group::Condemned(Outcome::TimedOut) {
            self.group = Group::InService;
        }
        self.running = self.running.take().zip(attempt).map(|(running, mut attempt)| {
            // It may have ended while the news of that waited.
            let stopping = running.stopping.filter(|&(_, after)| attempt.ended_after >= after);
            attempt.outcome = stopping.map_or(attempt.outcome, |(outcome, _)| outcome);
            Running { attempt: Some(attempt), ..running }
        });
    }

    /// Frees the slot if its job is over. After a time-out that takes all of its processes, which could
    /// otherwise clean up under the next attempt.
    pub fn take_attempt(&mut self) -> Option<Attempt> {
        let (outcome, _) = self.running.as_ref().filter(|running| running.attempt.is_some())?.stopping.unzip();
        self.forget_dead_guard();
        self.running.take_if(|_| outcome != Some(Outcome::TimedOut) || self.guard.is_none())?.attempt
    }
}
