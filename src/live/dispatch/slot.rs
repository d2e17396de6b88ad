//! A place for one job at a time: a thread that starts it and waits for it, and a process group that holds it.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde::{Deserialize, Serialize};

use super::agent::Setup;
use super::leftovers::{Left, Traces};
use super::mail::{Order, Written};
use super::relay::Relay;
use super::warden::{Guard, Warden};
use crate::engine::leave_launcher;

/// A sweep kills after two seconds. A job that still runs after this has escaped it.
const LAST_RESORT: Duration = Duration::from_secs(3);
/// A batch system signals all of a job's processes, in any order. So a job that a signal has ended keeps its slot for
/// this long, and has failed only if the dispatcher has not been signalled by then.
const SIGNAL_SPREAD: Duration = Duration::from_secs(1);
/// The user is told of a job that has waited this long for its processes in the background.
const LINGERING: Duration = Duration::from_secs(10);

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
    has_left_daemon: bool,
}

impl Attempt {
    /// Whether its status is that of a signal with which a terminal or a batch system warns or ends processes.
    fn was_signalled(&self) -> bool {
        let signals = [Signal::HUP, Signal::INT, Signal::KILL, Signal::TERM, Signal::USR1, Signal::USR2];
        signals.iter().any(|signal| self.status == 128 + signal.as_raw())
    }
}

struct Running {
    started: Instant,
    /// The outcome that it is being stopped with, and after how long.
    stopping: Option<(Outcome, Duration)>,
    /// Once its processes have ended.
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

/// What a slot shares with its thread.
#[derive(Default)]
struct Watch {
    /// The running job's shell, or its guard once only processes in the background are left, or 0.
    process: AtomicU32,
    /// Set when a process has escaped every attempt to end it, and is not to be waited for.
    is_given_up: AtomicBool,
}

/// A slot's thread.
struct Runner<T> {
    shell: OsString,
    folder: OsString,
    agent: usize,
    watch: Arc<Watch>,
    tell: T,
}

impl<T: Fn(Order)> Runner<T> {
    fn command(&self, Launch { job, files, group, mark, .. }: &Launch) -> Result<Command, String> {
        let open = |stream: usize| {
            let file = files.as_ref().map_or(Ok(Stdio::piped()), |paths| File::create(&paths[stream]).map(Stdio::from));
            file.map_err(|cause| format!("cannot keep the output of job {}: {cause}", job.line))
        };
        let mut command = Command::new(&self.shell);
        leave_launcher(&mut command).args(["-c", "--", &job.command]).current_dir(&self.folder);
        let numbers =
            [("DIVIDEND_JOB", job.line), ("DIVIDEND_AGENT", self.agent), ("DIVIDEND_ATTEMPT", job.attempt as usize)];
        command.envs(numbers.map(|(name, number)| (name, number.to_string()))).env("DIVIDEND_GUARD", mark);
        command.process_group(*group as i32).stdin(Stdio::null()).stdout(open(0)?).stderr(open(1)?);
        Ok(command)
    }

    fn run(&self, launch: &Launch) -> Result<Attempt, String> {
        let cannot_run = |cause| format!("cannot run {} in {}: {cause}", self.shell.display(), self.folder.display());
        let Job { index, line, .. } = launch.job;
        let began = Instant::now();
        let mut child = self.command(launch)?.spawn().map_err(cannot_run)?;
        let files = launch.files.as_ref().map_or(&[][..], |files| files);
        let traces = Traces { shell: child.id(), began, group: launch.group, mark: &launch.mark, files };
        self.watch.process.store(child.id(), Ordering::Relaxed);
        let send = |stream, bytes| (self.tell)(Order::Output(Written { index, stream, bytes }));
        let mut relay = Relay::new(&mut child, send);
        let used = relay.wait(child).map_err(cannot_run)?;

        self.watch.process.store(launch.group, Ordering::Relaxed);
        let mut shell_ended = Some(Instant::now());
        let mut left = traces.find();
        while (left == Left::Work || relay.is_open()) && !self.watch.is_given_up.load(Ordering::Relaxed) {
            if shell_ended.take_if(|ended| ended.elapsed() > LINGERING).is_some() {
                (self.tell)(Order::Lingers(line));
            }
            relay.pause().map_err(cannot_run)?;
            left = if relay.is_open() { Left::Work } else { traces.find() };
        }
        self.watch.process.store(0, Ordering::Relaxed);
        Ok(Attempt {
            index,
            outcome: if used.status.success() { Outcome::Done } else { Outcome::Failed },
            status: used.status.code().unwrap_or(128 + used.status.signal().unwrap_or(0)),
            ended_after: launch.started.elapsed(),
            seconds: began.elapsed().as_secs_f64(),
            cpu_seconds: (used.rusage.utime + used.rusage.stime).as_secs_f64(),
            peak_bytes: used.rusage.maxrss,
            has_left_daemon: left == Left::Detached,
        })
    }
}

pub(super) struct Slot {
    jobs: Sender<Launch>,
    watch: Arc<Watch>,
    guard: Option<Guard>,
    group: Group,
    running: Option<Running>,
}

impl Slot {
    /// The slot's thread tells of each job's end, and before that of any output that has no file.
    pub fn new(
        setup: &Setup,
        (agent, place): (usize, usize),
        tell: impl Fn(Order) + Send + 'static,
    ) -> std::io::Result<Self> {
        let (jobs, inbox) = channel::<Launch>();
        let watch = Arc::<Watch>::default();
        let runner =
            Runner { shell: setup.shell.clone(), folder: setup.folder.clone(), agent, watch: watch.clone(), tell };
        let serve =
            move || inbox.into_iter().for_each(|launch| (runner.tell)(Order::Ended(place, runner.run(&launch))));
        std::thread::Builder::new().spawn(serve)?;
        Ok(Self { jobs, watch, guard: None, group: Group::InService, running: None })
    }

    pub fn is_busy(&self) -> bool {
        self.running.is_some()
    }

    /// The running job's shell.
    pub fn process(&self) -> Option<u32> {
        Some(self.watch.process.load(Ordering::Relaxed)).filter(|&id| id != 0)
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
        self.watch.is_given_up.store(false, Ordering::Relaxed);
        let started = Instant::now();
        (self.running, self.group) = (Some(Running { started, stopping: None, attempt: None }), Group::InService);
        let launch = Launch { job, files, started, group: guard.process.id(), mark: guard.mark.clone() };
        self.jobs.send(launch).map_err(|_| std::io::Error::other("its thread has ended"))
    }

    /// Stops the job, if there is one. Whatever the jobs that are over have left is theirs, and is spared.
    pub fn close(&mut self, warden: &Warden) {
        if self.is_busy() {
            self.stop(Outcome::Stopped);
        } else if let Some(guard) = self.guard.take() {
            warden.retire(guard);
        }
    }

    /// Asks for an end to all that the slot has started.
    fn stop(&mut self, outcome: Outcome) {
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
        let Some(Running { started, stopping, ref attempt }) = self.running else { return };
        match stopping {
            None if attempt.is_none() && timeout.is_some_and(|timeout| started.elapsed() > timeout) => {
                self.stop(Outcome::TimedOut)
            }
            Some((_, after)) if started.elapsed() > after + LAST_RESORT => {
                self.watch.is_given_up.store(true, Ordering::Relaxed);
                let leaders = self.process().into_iter().chain(self.guard.iter().map(|guard| guard.process.id()));
                for leader in leaders.filter_map(|id| Pid::from_raw(id as i32)) {
                    let _ = (kill_process_group(leader, Signal::KILL), kill_process(leader, Signal::KILL));
                }
            }
            _ => {}
        }
    }

    /// The job's processes have ended. With `None`, it could not be run at all.
    pub fn note_end(&mut self, attempt: Option<Attempt>, warden: &Warden) {
        if attempt.as_ref().is_some_and(|attempt| attempt.has_left_daemon) && self.group != Group::BeingSwept {
            self.guard.take().into_iter().for_each(|guard| warden.retire(guard));
        }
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
    ///
    /// Once the dispatcher `is_signalled`, the job may have had the same signal, and may even have answered it with
    /// status 0. So it counts as stopped, and will run again.
    pub fn take_attempt(&mut self, is_signalled: bool) -> Option<Attempt> {
        let Running { started, stopping, attempt: Some(attempt) } = self.running.as_mut()? else { return None };
        let is_timed_out = matches!(stopping, Some((Outcome::TimedOut, _)));
        if attempt.outcome != Outcome::TimedOut {
            let may_be_stopped = attempt.outcome == Outcome::Failed && attempt.was_signalled();
            if is_signalled || may_be_stopped && !is_timed_out && self.group != Group::InService {
                attempt.outcome = Outcome::Stopped;
            } else if may_be_stopped && started.elapsed() < attempt.ended_after + SIGNAL_SPREAD {
                return None;
            }
        }
        self.forget_dead_guard();
        self.running.take_if(|_| !is_timed_out || self.guard.is_none())?.attempt
    }
}
