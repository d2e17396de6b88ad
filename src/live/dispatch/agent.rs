//! The resource agents of one rank: they run jobs, and report on them.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use super::journal::output_paths;
use super::mail::{Letter, Mailbox, News, Order};
use super::market::Stalls;
use super::monitor::{GIB, Monitor};
use super::pulse::Silence;
use super::slot::{Job, Slot};
use super::warden::Warden;
use crate::engine::Cluster;

/// How often time-outs are looked at.
const TICK: Duration = Duration::from_millis(25);
/// Both ends of two pipes for output, and of one by which a failure to start is told.
const FILES_PER_SLOT: usize = 6;
const OTHER_FILES: usize = 256;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Capacity {
    pub rank: usize,
    pub slots: usize,
    pub cpus: f64,
    /// GiB, or `None` for `share` of the rank's.
    pub memory: Option<f64>,
    pub share: f64,
}

/// What the master tells all ranks at the start.
#[derive(Serialize, Deserialize)]
pub(super) struct Setup {
    pub capacities: Vec<Capacity>,
    pub folder: OsString,
    pub shell: OsString,
    pub timeout: Option<Duration>,
    pub is_market: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Working,
    Stopping,
    Stopped,
    Dismissed,
}

struct Agent {
    number: usize,
    state: State,
    /// Each is made when it is first needed.
    slots: Vec<Option<Slot>>,
    stalls: Option<Stalls>,
}

/// What the agents of a rank share.
struct Host<'s> {
    setup: &'s Setup,
    /// Only the master's rank can write there.
    output: Option<PathBuf>,
    monitor: Monitor,
    /// Why there is none is told at the start.
    warden: Option<Warden>,
    is_signalled: bool,
}

impl Host<'_> {
    fn warden(&self) -> &Warden {
        self.warden.as_ref().expect("without one, the master sends no job")
    }
}

pub(super) struct Agents<'s> {
    /// Dropped first: its warden ends the guards that the agents wait for.
    host: Host<'s>,
    agents: Vec<Agent>,
    last_tick: Instant,
    /// Since the master last asked for a sign of life.
    pub silence: Silence,
}

/// Raises the limit on open files only as far as `slots` need, since jobs inherit it.
fn allow_files(slots: usize) -> Result<(), String> {
    let (limit, needed) = (getrlimit(Resource::Nofile), (FILES_PER_SLOT * slots + OTHER_FILES) as u64);
    // This keeps the monitor from holding files open, and from raising the limit later.
    sysinfo::set_open_files_limit(0);
    setrlimit(Resource::Nofile, Rlimit { current: limit.current.map(|current| current.max(needed)), ..limit })
        .map_err(|_| format!("{slots} slots need {needed} open files: raise `ulimit -Hn`, or give fewer --slots"))
}

impl<'s> Agents<'s> {
    pub fn new(setup: &'s Setup, cluster: &Cluster, output: Option<PathBuf>, mailbox: &mut Mailbox) -> Self {
        let (monitor, mut agents) = (Monitor::default(), Vec::new());
        let of_rank = crate::memory::of_host() as f64 / GIB / cluster.ranks_on_this_host() as f64;
        let own = Vec::from_iter(setup.capacities.iter().enumerate().filter(|(_, one)| one.rank == cluster.rank()));
        let warden = allow_files(own.iter().map(|(_, one)| one.slots).sum())
            .and_then(|()| Warden::new().map_err(|cause| format!("cannot run /bin/sh: {cause}")))
            .map_err(|cause| mailbox.tell(own[0].0, News::MustStop(Some(cause))))
            .ok();
        for (number, capacity) in own {
            // The master begins once all have said hello, so they register first.
            let stalls = setup.is_market.then(|| Stalls::new(&setup.capacities, number, mailbox));
            let host = sysinfo::System::host_name().unwrap_or_default();
            mailbox.tell(number, News::Hello(host, capacity.memory.unwrap_or(capacity.share * of_rank)));
            agents.push(Agent {
                number,
                state: State::Working,
                slots: (0..capacity.slots).map(|_| None).collect(),
                stalls,
            });
        }
        Self {
            host: Host { setup, output, monitor, warden, is_signalled: false },
            agents,
            last_tick: Instant::now(),
            silence: Silence::new(),
        }
    }

    pub fn are_dismissed(&self) -> bool {
        self.agents.iter().all(|agent| agent.state == State::Dismissed)
    }

    /// Waits up to `wait` for a letter. Deals with it if it is for an agent, and returns it if it is for the master.
    pub fn serve(&mut self, mailbox: &mut Mailbox, wait: Duration, interrupt: &AtomicBool) -> Option<(usize, News)> {
        if self.last_tick.elapsed() >= TICK {
            self.watch_slots(mailbox);
        }
        let letter = mailbox.next(wait.min(TICK));
        // Before the letter, which may tell of a job that the same signal has ended, or ask for a new one.
        if interrupt.load(Ordering::Relaxed) && !std::mem::replace(&mut self.host.is_signalled, true) {
            for agent in self.agents.iter_mut().filter(|agent| agent.state == State::Working) {
                mailbox.tell(agent.number, News::MustStop(None));
                agent.stop(&self.host);
            }
        }
        match letter? {
            Letter::ToMaster(agent, news) => return Some((agent, news)),
            Letter::ToAgent(number, order) => {
                if matches!(order, Order::Ping) {
                    self.silence = Silence::new();
                }
                let first = self.agents[0].number;
                let agent = &mut self.agents[number - first];
                if let Err(cause) = agent.obey(order, &mut self.host, mailbox) {
                    mailbox.tell(number, News::MustStop(Some(cause)));
                }
                agent.leave_if_idle(mailbox);
            }
        }
        None
    }

    fn watch_slots(&mut self, mailbox: &mut Mailbox) {
        self.last_tick = Instant::now();
        for agent in &mut self.agents {
            agent.slots.iter_mut().flatten().for_each(|slot| slot.enforce(self.host.setup.timeout));
            (0..agent.slots.len()).for_each(|place| agent.tell_if_over(place, &self.host, mailbox));
            agent.leave_if_idle(mailbox);
        }
        self.sweep();
    }

    fn sweep(&mut self) {
        let slots = self.agents.iter_mut().flat_map(|agent| agent.slots.iter_mut().flatten());
        let groups = Vec::from_iter(slots.filter_map(Slot::group_to_sweep));
        // If no sweep can start, a slot's last resort ends its group.
        self.host.warden.iter_mut().for_each(|warden| drop(warden.sweep(&groups)));
    }
}

impl Drop for Agents<'_> {
    fn drop(&mut self) {
        self.sweep();
    }
}

impl Agent {
    fn is_busy(&self, slot: usize) -> bool {
        self.slots[slot].as_ref().is_some_and(Slot::is_busy)
    }

    fn obey(&mut self, order: Order, host: &mut Host, mailbox: &mut Mailbox) -> Result<(), String> {
        let mut next = None;
        match (order, &mut self.stalls) {
            (Order::Dismiss, _) => self.state = State::Dismissed,
            (Order::Ended(place, attempt), _) => {
                let failure = attempt.as_ref().err().cloned();
                self.slots[place].as_mut().expect("a slot has told of it").note_end(attempt.ok(), host.warden());
                self.tell_if_over(place, host, mailbox);
                return failure.map_or(Ok(()), Err);
            }
            (Order::Output(written), _) if matches!(self.state, State::Working | State::Stopping) => {
                mailbox.tell(self.number, News::Output(written));
            }
            (Order::Ping, _) if matches!(self.state, State::Working | State::Stopping) => {
                mailbox.tell(self.number, News::Pong);
            }
            _ if self.state != State::Working => {}
            (Order::Lingers(line), _) => mailbox.tell(self.number, News::Lingers(line)),
            (Order::Run(job), _) => next = (0..self.slots.len()).find(|&slot| !self.is_busy(slot)).zip(Some(job)),
            (Order::Report, _) => {
                let usage = host.monitor.usage(self.slots.iter().flatten().filter_map(Slot::process));
                mailbox.tell(self.number, News::Report(usage));
            }
            (Order::Stop, _) => self.stop(host),
            (Order::Brief(job), Some(stalls)) => stalls.brief = Some(job),
            (Order::Drain(is_drained), Some(stalls)) => stalls.set_drained(is_drained),
            (Order::Market(message), Some(stalls)) => next = stalls.receive(message, mailbox),
            (Order::Output(..) | Order::Ping, _) | (_, None) => {}
        }
        let Some((slot, job)) = next else { return Ok(()) };
        let line = job.line;
        self.start(slot, job, host, mailbox).map_err(|cause| format!("cannot start job {line}: {cause}"))
    }

    fn start(&mut self, place: usize, job: Job, host: &Host, mailbox: &Mailbox) -> std::io::Result<()> {
        let slot = match &mut self.slots[place] {
            Some(slot) => slot,
            none => {
                let (agent, sender) = (self.number, mailbox.for_slots());
                let tell = move |order| drop(sender.send(Letter::ToAgent(agent, order)));
                none.insert(Slot::new(host.setup, (agent, place), tell)?)
            }
        };
        let files = host.output.as_ref().map(|folder| output_paths(folder, job.line));
        slot.start(job, files, host.warden())
    }

    fn stop(&mut self, host: &Host) {
        self.state = State::Stopping;
        self.slots.iter_mut().flatten().for_each(|slot| slot.close(host.warden()));
    }

    fn tell_if_over(&mut self, place: usize, host: &Host, mailbox: &mut Mailbox) {
        if let Some(attempt) = self.slots[place].as_mut().and_then(|slot| slot.take_attempt(host.is_signalled)) {
            self.stalls.iter_mut().for_each(|stalls| stalls.finish(place, mailbox));
            mailbox.tell(self.number, News::Ended(attempt));
        }
    }

    fn leave_if_idle(&mut self, mailbox: &mut Mailbox) {
        if self.state == State::Stopping && !(0..self.slots.len()).any(|slot| self.is_busy(slot)) {
            self.state = State::Stopped;
            mailbox.tell(self.number, News::Stopped);
        }
    }
}
