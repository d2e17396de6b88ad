//! The resource agents of one rank: they run jobs, and report on them.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::journal::output_paths;
use super::mail::{Letter, Mailbox, News, Order};
use super::market::Stalls;
use super::monitor::Monitor;
use super::slot::{Attempt, Job, Outcome, Slot};
use crate::engine::Cluster;

/// How often signals and time-outs are looked at.
const TICK: Duration = Duration::from_millis(25);
const OUTPUT_CHUNK: u64 = 1 << 20;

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

pub(super) struct Agents<'s> {
    setup: &'s Setup,
    agents: Vec<Agent>,
    /// Only the master's rank can write there.
    output: Option<PathBuf>,
    monitor: Monitor,
    last_tick: Instant,
    has_seen_signal: bool,
}

impl<'s> Agents<'s> {
    pub fn new(setup: &'s Setup, cluster: &Cluster, output: Option<PathBuf>, mailbox: &mut Mailbox) -> Self {
        let (mut monitor, mut agents) = (Monitor::default(), Vec::new());
        let of_rank = monitor.memory() / cluster.ranks_on_this_host() as f64;
        for (number, capacity) in setup.capacities.iter().enumerate().filter(|(_, one)| one.rank == cluster.rank()) {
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
        Self { setup, agents, output, monitor, last_tick: Instant::now(), has_seen_signal: false }
    }

    pub fn are_dismissed(&self) -> bool {
        self.agents.iter().all(|agent| agent.state == State::Dismissed)
    }

    /// Waits up to `wait` for a letter. Deals with it if it is for an agent, and returns it if it is for the master.
    pub fn serve(&mut self, mailbox: &mut Mailbox, wait: Duration, interrupt: &AtomicBool) -> Option<(usize, News)> {
        if self.last_tick.elapsed() >= TICK {
            self.last_tick = Instant::now();
            let slots = self.agents.iter_mut().flat_map(|agent| agent.slots.iter_mut().flatten());
            slots.for_each(|slot| slot.enforce(self.setup.timeout));
            let is_signalled = interrupt.load(Ordering::Relaxed) && !std::mem::replace(&mut self.has_seen_signal, true);
            if is_signalled && self.agents[0].state == State::Working {
                mailbox.tell(self.agents[0].number, News::MustStop(None));
            }
        }
        match mailbox.next(wait.min(TICK))? {
            Letter::ToMaster(agent, news) => return Some((agent, news)),
            Letter::ToAgent(number, order) => {
                let first = self.agents[0].number;
                let (agent, output) = (&mut self.agents[number - first], self.output.as_deref());
                if let Err(cause) = agent.obey(order, self.setup, output, &mut self.monitor, mailbox) {
                    mailbox.tell(number, News::MustStop(Some(cause)));
                }
                agent.leave_if_idle(mailbox);
            }
        }
        None
    }
}

impl Agent {
    fn is_busy(&self, slot: usize) -> bool {
        self.slots[slot].as_ref().is_some_and(|slot| slot.running.is_some())
    }

    fn obey(
        &mut self,
        order: Order,
        setup: &Setup,
        output: Option<&Path>,
        monitor: &mut Monitor,
        mailbox: &mut Mailbox,
    ) -> Result<(), String> {
        let mut next = None;
        match (order, &mut self.stalls) {
            (Order::Dismiss, _) => self.state = State::Dismissed,
            (Order::Ended(slot, attempt), _) => self.finish(slot, attempt, mailbox)?,
            _ if self.state != State::Working => {}
            (Order::Run(job), _) => next = (0..self.slots.len()).find(|&slot| !self.is_busy(slot)).zip(Some(job)),
            (Order::Report, _) => {
                let usage = monitor.usage(self.slots.iter().flatten().filter_map(Slot::process));
                mailbox.tell(self.number, News::Report(usage));
            }
            (Order::Stop, _) => {
                self.state = State::Stopping;
                self.slots.iter_mut().flatten().for_each(|slot| slot.stop(Outcome::Stopped));
            }
            (Order::Brief(job), Some(stalls)) => stalls.brief = Some(job),
            (Order::Drain(is_drained), Some(stalls)) => stalls.set_drained(is_drained),
            (Order::Market(message), Some(stalls)) => next = stalls.receive(message, mailbox),
            (_, None) => {}
        }
        let Some((slot, job)) = next else { return Ok(()) };
        let line = job.line;
        self.start(slot, job, setup, output, mailbox).map_err(|cause| format!("cannot start job {line}: {cause}"))
    }

    fn start(
        &mut self,
        place: usize,
        job: Job,
        setup: &Setup,
        output: Option<&Path>,
        mailbox: &Mailbox,
    ) -> std::io::Result<()> {
        let slot = match &mut self.slots[place] {
            Some(slot) => slot,
            none => {
                let (agent, sender) = (self.number, mailbox.for_slots());
                none.insert(Slot::new(setup, agent, move |attempt| {
                    drop(sender.send(Letter::ToAgent(agent, Order::Ended(place, attempt))))
                })?)
            }
        };
        if let Some([out, err]) = output.map(|folder| output_paths(folder, job.line)) {
            return slot.start(job, None, Box::new(|| Ok([File::create(out)?, File::create(err)?])));
        }
        let spool = [tempfile::tempfile()?, tempfile::tempfile()?];
        let files = [spool[0].try_clone()?, spool[1].try_clone()?];
        slot.start(job, Some(spool), Box::new(|| Ok(files)))
    }

    fn finish(
        &mut self,
        slot: usize,
        mut attempt: Result<Attempt, String>,
        mailbox: &mut Mailbox,
    ) -> Result<(), String> {
        let running = self.slots[slot].as_mut().and_then(|slot| slot.finish(attempt.as_mut().ok()));
        let (attempt, running) = (attempt?, running.expect("only a slot with a job tells of its end"));
        for (stream, file) in running.spool.into_iter().flatten().enumerate() {
            let mut send = || -> std::io::Result<()> {
                // A process that the job left in the background may still write, at the file's own offset.
                let length = file.metadata()?.len();
                for start in (0..length).step_by(OUTPUT_CHUNK as usize) {
                    let mut chunk = vec![0; OUTPUT_CHUNK.min(length - start) as usize];
                    file.read_exact_at(&mut chunk, start)?;
                    mailbox.tell(self.number, News::Output(running.line, stream, chunk));
                }
                Ok(())
            };
            send().map_err(|cause| format!("cannot read the output of job {}: {cause}", running.line))?;
        }
        self.stalls.iter_mut().for_each(|stalls| stalls.finish(slot, mailbox));
        mailbox.tell(self.number, News::Ended(attempt));
        Ok(())
    }

    fn leave_if_idle(&mut self, mailbox: &mut Mailbox) {
        if self.state == State::Stopping && !(0..self.slots.len()).any(|slot| self.is_busy(slot)) {
            (self.state, self.slots) = (State::Stopped, Vec::new());
            mailbox.tell(self.number, News::Stopped);
        }
    }
}
