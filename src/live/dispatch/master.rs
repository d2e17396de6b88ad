//! The master's loop: submits jobs, places them, and logs what becomes of them.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use super::agent::{Agents, Setup};
use super::commands::Command;
use super::journal::Journal;
use super::mail::{Mailbox, News, Order};
use super::market::Deal;
use super::monitor::GIB;
use super::placer::Placer;
use super::pulse::{PATIENCE, Pulse};
use super::slot::{Attempt, Job, Outcome};
use super::{Event, Options, Summary};
use crate::env::jobs::{Choice, Scheduler, Seen, Usage, View};
use crate::{Error, Result};

/// How often the user's drain files are looked for.
const DRAIN_PERIOD: Duration = Duration::from_millis(200);
const PULSE_PERIOD: Duration = Duration::from_secs(1);
const SAVE_PERIOD: Duration = Duration::from_secs(60);

/// What the master knows of an agent, besides the policy's view.
#[derive(Clone, Default)]
struct Known {
    host: Option<String>,
    running: usize,
    is_drained: bool,
    has_stopped: bool,
    /// `None` on the master's own rank.
    pulse: Option<Pulse>,
    /// The jobs sent since its report was asked for, each with what it was counted as.
    unreported: Vec<(usize, Usage)>,
}

impl Known {
    fn has_been_silent_for(&self, time: Duration) -> bool {
        !self.has_stopped && self.pulse.as_ref().is_some_and(|pulse| pulse.silence() > time)
    }
}

/// A job's course in this sitting.
#[derive(Clone, Copy, Default)]
struct Course {
    submitted: f64,
    failures: u32,
    has_lost_output: bool,
}

pub(super) struct Master<'a> {
    options: &'a Options,
    setup: &'a Setup,
    commands: Vec<Command>,
    courses: Vec<Course>,
    placer: Placer,
    journal: Journal,
    mailbox: Mailbox<'a>,
    known: Vec<Known>,
    view: View,
    /// Indices of commands: those not yet submitted, and those that wait for a slot.
    coming: VecDeque<usize>,
    queue: VecDeque<usize>,
    /// The start, by the steady clock and in seconds since 1970.
    began: (Instant, f64),
    /// When each is next due, from the start.
    next_submission: Duration,
    next_report: Duration,
    next_drain_check: Duration,
    next_pulse: Duration,
    next_save: Duration,
    awaited_reports: usize,
    reports: f64,
    is_stopping: bool,
    has_told_of_lingering: bool,
    error: Option<Error>,
    /// Holds sums where the result has means.
    summary: Summary,
}

impl<'a> Master<'a> {
    pub fn new(
        options: &'a Options,
        setup: &'a Setup,
        commands: Vec<Command>,
        placer: Placer,
        journal: Journal,
        mailbox: Mailbox<'a>,
    ) -> Self {
        let (agents, jobs) = (setup.capacities.len(), commands.len());
        let coming: VecDeque<usize> = (0..jobs).filter(|&index| !commands[index].is_done).collect();
        let (skipped, out) = (jobs - coming.len(), journal.folder.path().to_owned());
        Self {
            options,
            setup,
            courses: vec![Course::default(); jobs],
            commands,
            placer,
            journal,
            mailbox,
            known: setup
                .capacities
                .iter()
                .map(|one| Known { pulse: (one.rank != 0).then(Pulse::new), ..Known::default() })
                .collect(),
            // Until a job has ended, each is taken to need one processor.
            view: View::new(vec![Seen::new(1.0, 1.0); agents], Usage::of(1.0, 0.0, 1.0)),
            coming,
            queue: VecDeque::new(),
            began: (Instant::now(), jiff::Timestamp::now().as_duration().as_secs_f64()),
            next_submission: Duration::ZERO,
            next_report: options.report_every,
            next_drain_check: Duration::ZERO,
            next_pulse: PULSE_PERIOD,
            next_save: SAVE_PERIOD,
            awaited_reports: 0,
            reports: 0.0,
            is_stopping: false,
            has_told_of_lingering: false,
            error: None,
            summary: Summary { jobs, skipped, attempts: vec![0; agents], out, ..Summary::default() },
        }
    }

    pub fn run(
        &mut self,
        mut agents: Agents,
        interrupt: &AtomicBool,
        mut observe: impl FnMut(Event),
    ) -> Result<Summary> {
        let (slots, Summary { jobs, skipped, .. }) = (self.setup.capacities.iter().map(|one| one.slots), &self.summary);
        let (count, policy) = (self.known.len(), self.options.policy_in_force());
        let opening = format!(
            "jobs to run: {}, agents: {count}, slots: {}, policy: {policy}",
            jobs - skipped,
            slots.sum::<usize>()
        );
        observe(Event::Began(&opening));
        let mut outcome = self.journal.folder.log(&opening);
        let mut has_met_all = false;
        while !self
            .known
            .iter()
            .all(|agent| agent.has_stopped || self.is_stopping && agent.has_been_silent_for(PATIENCE))
        {
            if let Err(error) = outcome {
                self.error.get_or_insert(error);
                self.stop();
            }
            let next_submission = self.next_submission.saturating_sub(self.began.0.elapsed());
            let is_submitting = has_met_all && !self.is_stopping && !self.coming.is_empty();
            let news =
                agents.serve(&mut self.mailbox, if is_submitting { next_submission } else { Duration::MAX }, interrupt);
            outcome = news.map_or(Ok(()), |(agent, news)| self.hear(agent, news, &mut observe));
            if !has_met_all && self.known.iter().all(|agent| agent.host.is_some()) {
                let sizes = self.view.resources.iter().map(|seen| (1.0 / seen.per_cpu, 1.0 / seen.per_mem));
                (has_met_all, outcome) = (true, self.journal.describe_grid(self.options, sizes));
            }
            outcome = outcome.and_then(|()| self.take_pulses(&mut observe));
            if has_met_all && !self.is_stopping {
                outcome = outcome.and_then(|()| self.keep_time(&mut observe)).and_then(|()| self.place());
            }
        }
        (0..self.known.len()).for_each(|agent| self.mailbox.order(agent, Order::Dismiss));
        let saved = self.save_policy();
        if let Some(agent) = self.lost_agent() {
            let out = self.summary.out.display();
            let remedy = format!("once its host is well, `--resume --out {out}` runs any job that is not done");
            self.error.get_or_insert(Error::Failed(format!("{} was given up; {remedy}", self.name_of(agent))));
        }
        self.error.take().map_or(saved, Err)?;
        let Summary { done, failed, mean_response, load_std, overloaded_share, .. } = self.summary;
        self.journal.folder.log(&format!("stopped: {done} done, {failed} failed"))?;
        Ok(Summary {
            mean_response: mean_response / (done + failed) as f64,
            load_std: load_std / self.reports,
            overloaded_share: overloaded_share / self.reports,
            ..self.summary.clone()
        })
    }

    /// After the run: an agent that never answered the order to stop, and so will not take part in ending MPI either.
    pub fn lost_agent(&self) -> Option<usize> {
        self.known.iter().position(|agent| !agent.has_stopped)
    }

    fn name_of(&self, agent: usize) -> String {
        format!("agent {agent} on {}", self.known[agent].host.as_deref().unwrap_or("its host"))
    }

    /// A rank that is stopped, or whose host hangs, enforces no time-out. It may come back, so the other agents go on.
    /// Once they are idle and its jobs are past their time-out, the dispatch stops.
    fn take_pulses(&mut self, observe: &mut impl FnMut(Event)) -> Result<()> {
        let now = self.began.0.elapsed();
        if now < self.next_pulse {
            return Ok(());
        }
        self.next_pulse = now + PULSE_PERIOD;
        for agent in 0..self.known.len() {
            let Known { has_stopped, pulse: Some(pulse), .. } = &mut self.known[agent] else { continue };
            // One that has stopped no longer answers, but still needs to know that the master is there.
            if pulse.may_ask() || *has_stopped {
                self.mailbox.order(agent, Order::Ping);
            }
            if !*has_stopped && pulse.has_just_fallen_silent() {
                let note = format!(
                    "{} has not answered for {PATIENCE:?}, and gets no jobs until it does",
                    self.name_of(agent)
                );
                observe(Event::Note(&note));
                self.journal.folder.log(&note)?;
            }
        }
        let Some(timeout) = self.setup.timeout else { return Ok(()) };
        let is_overdue = |agent: &Known| agent.has_been_silent_for(timeout.saturating_add(PATIENCE));
        // A market waits for every agent's bid.
        let can_place = !(self.setup.is_market || self.queue.is_empty() && self.coming.is_empty());
        let are_others_idle = self.known.iter().all(|agent| is_overdue(agent) || agent.running == 0);
        if self.known.iter().any(is_overdue) && are_others_idle && !can_place {
            self.stop();
        }
        Ok(())
    }

    fn stop(&mut self) {
        if !std::mem::replace(&mut self.is_stopping, true) {
            (0..self.known.len()).for_each(|agent| self.mailbox.order(agent, Order::Stop));
        }
    }

    fn save_policy(&self) -> Result<()> {
        let Placer::Learning(online, config) = &self.placer else { return Ok(()) };
        self.journal.keep_policy(&online.net().to_weights(), config)
    }

    fn hear(&mut self, agent: usize, news: News, observe: &mut impl FnMut(Event)) -> Result<()> {
        if self.known[agent].pulse.as_mut().is_some_and(|pulse| pulse.hear(matches!(news, News::Pong))) {
            observe(Event::Note(&format!("{} answers again", self.name_of(agent))));
        }
        match (news, &mut self.placer) {
            (News::Hello(host, memory), _) => {
                self.known[agent].host = Some(host);
                self.view.resources[agent] = Seen::new(self.setup.capacities[agent].cpus, memory);
            }
            (News::Output(written), _) => {
                self.journal
                    .add_output(self.commands[written.index].line, &written)
                    .inspect_err(|_| self.courses[written.index].has_lost_output = true)?;
            }
            (News::Ended(mut attempt), _) => {
                if self.courses[attempt.index].has_lost_output {
                    attempt.outcome = Outcome::Stopped;
                }
                self.end(agent, &attempt, observe)?;
            }
            (News::Report(usage), _) => self.take_report(agent, usage),
            (News::Market(message), Placer::Market(exchange)) => exchange.receive(message),
            (News::Lingers(line), _) if !self.has_told_of_lingering => {
                self.has_told_of_lingering = true;
                observe(Event::Note(&format!(
                    "job {line} waits for what it started in the background; \
                     `setsid COMMAND >LOG 2>&1 &` starts a server that no job waits for"
                )));
            }
            (News::Market(_) | News::Lingers(_) | News::Pong, _) => {}
            (News::MustStop(None), _) => self.stop(),
            (News::MustStop(Some(cause)), _) => return Err(Error::Failed(format!("agent {agent}: {cause}"))),
            (News::Stopped, _) => self.known[agent].has_stopped = true,
        }
        Ok(())
    }

    fn end(&mut self, agent: usize, attempt: &Attempt, observe: &mut impl FnMut(Event)) -> Result<()> {
        let (known, summary, view) = (&mut self.known[agent], &mut self.summary, &mut self.view);
        let (command, course) = (&mut self.commands[attempt.index], &mut self.courses[attempt.index]);
        summary.seconds = self.began.0.elapsed().as_secs_f64();
        (known.running, command.attempts) = (known.running - 1, command.attempts + 1);
        summary.attempts[agent] += 1;
        let (host, origin) = (known.host.as_deref().unwrap_or_default(), self.began.1);
        self.journal.log(command, attempt, (agent, host), origin + course.submitted, origin + summary.seconds)?;

        if let Some(place) = known.unreported.iter().position(|(index, _)| *index == attempt.index) {
            view.resources[agent].tracked =
                view.resources[agent].tracked.plus(-1.0, known.unreported.swap_remove(place).1);
        }
        let used = Usage::of(attempt.cpu_seconds / attempt.seconds, attempt.peak_bytes as f64 / GIB, 1.0);
        let seen = summary.attempts.iter().sum::<usize>() + 1;
        (view.typical, view.edition) =
            (view.typical.plus(1.0 / seen as f64, used.plus(-1.0, view.typical)), view.edition + 1);

        course.failures += u32::from(attempt.outcome != Outcome::Done);
        match attempt.outcome {
            Outcome::Stopped => return Ok(()),
            Outcome::Done => summary.done += 1,
            _ if course.failures <= self.options.retries => {
                self.queue.push_back(attempt.index);
                return Ok(());
            }
            outcome => {
                summary.failed += 1;
                observe(Event::Note(&format!(
                    "job {} {outcome} with status {}: {:.80}",
                    command.line, attempt.status, command.text
                )));
            }
        }
        summary.mean_response += summary.seconds - course.submitted;
        observe(Event::Progress(summary.skipped + summary.done + summary.failed, summary.jobs));
        Ok(())
    }

    fn take_report(&mut self, agent: usize, usage: Usage) {
        let seen = &mut self.view.resources[agent];
        let tracked = self.known[agent].unreported.iter().fold(usage, |sum, (_, job)| sum.plus(1.0, *job));
        let held_up = usage.jobs * (1.0 - 1.0 / seen.load(usage).max(1.0));
        (*seen, self.view.edition) = (Seen { reported: usage, tracked, held_up, ..*seen }, self.view.edition + 1);
        self.awaited_reports -= 1;
        if self.awaited_reports == 0 {
            self.show(|known, _| !known.is_drained);
            let (variance, overloaded) = self.view.imbalance();
            self.summary.load_std += variance.sqrt();
            self.summary.overloaded_share += overloaded;
            self.reports += 1.0;
            if let Placer::Learning(online, _) = &mut self.placer {
                online.learn(&self.view);
            }
        }
    }

    /// Shows the policy only the agents that `is_shown` picks by their slots. Returns whether there is one.
    fn show(&mut self, is_shown: impl Fn(&Known, usize) -> bool) -> bool {
        for ((seen, known), capacity) in self.view.resources.iter_mut().zip(&self.known).zip(&self.setup.capacities) {
            let is_present = is_shown(known, capacity.slots);
            self.view.edition += u64::from(std::mem::replace(&mut seen.is_present, is_present) != is_present);
        }
        self.view.present().next().is_some()
    }

    /// Does what has become due.
    fn keep_time(&mut self, observe: &mut impl FnMut(Event)) -> Result<()> {
        let now = self.began.0.elapsed();
        while let Some(index) = self.coming.pop_front_if(|_| self.next_submission <= now) {
            self.courses[index].submitted = self.next_submission.as_secs_f64();
            self.next_submission = self.next_submission.saturating_add(self.options.every);
            self.queue.push_back(index);
        }
        if now >= self.next_report && self.awaited_reports == 0 {
            (self.next_report, self.awaited_reports) = (now + self.options.report_every, self.known.len());
            self.known.iter_mut().for_each(|known| known.unreported.clear());
            (0..self.known.len()).for_each(|agent| self.mailbox.order(agent, Order::Report));
        }
        if now >= self.next_drain_check {
            self.next_drain_check = now + DRAIN_PERIOD;
            self.follow_drains(observe)?;
        }
        if now >= self.next_save {
            self.next_save = now + SAVE_PERIOD;
            self.save_policy()?;
        }
        if self.summary.skipped + self.summary.done + self.summary.failed == self.summary.jobs {
            self.stop();
        }
        Ok(())
    }

    fn follow_drains(&mut self, observe: &mut impl FnMut(Event)) -> Result<()> {
        let names = self.journal.drained();
        for (agent, known) in self.known.iter_mut().enumerate() {
            let is_drained = names.iter().any(|name| *name == agent.to_string() || Some(name) == known.host.as_ref());
            if std::mem::replace(&mut known.is_drained, is_drained) != is_drained {
                self.mailbox.order(agent, Order::Drain(is_drained));
                let note = format!("agent {agent} {}", if is_drained { "is drained" } else { "has returned" });
                observe(Event::Note(&note));
                self.journal.folder.log(&note)?;
            }
        }
        Ok(())
    }

    /// Offers jobs while an agent has a free slot. No job waits at a busy agent while another has room.
    fn place(&mut self) -> Result<()> {
        self.settle_market()?;
        while let Some(&index) = self.queue.front()
            && self
                .show(|known, slots| !known.is_drained && !known.has_been_silent_for(PATIENCE) && known.running < slots)
        {
            let view = &mut self.view;
            (view.job, view.queue, view.is_arriving) = (view.typical, self.queue.len(), !self.coming.is_empty());
            let Command { line, text, attempts, .. } = &self.commands[index];
            let job = || Job { index, line: *line, attempt: attempts + 1, command: text.clone() };
            let choice = match &mut self.placer {
                Placer::Fixed(scheduler) => scheduler.choose(view),
                Placer::Learning(online, _) => online.choose(view),
                Placer::Market(exchange) if exchange.is_negotiating => break,
                Placer::Market(exchange) => {
                    exchange.submit(job());
                    self.queue.pop_front();
                    return self.settle_market();
                }
            };
            let (Choice::Resource(agent), job) = (choice, job()) else { break };
            self.queue.pop_front();
            self.hand_over(agent, &job)?;
            self.mailbox.order(agent, Order::Run(job));
        }
        Ok(())
    }

    fn hand_over(&mut self, agent: usize, job: &Job) -> Result<()> {
        let (known, seen) = (&mut self.known[agent], &mut self.view.resources[agent]);
        known.running += 1;
        known.unreported.push((job.index, self.view.job));
        seen.tracked = seen.tracked.plus(1.0, self.view.job);
        self.journal.make_room(job, self.setup.capacities[agent].rank != 0)
    }

    fn settle_market(&mut self) -> Result<()> {
        let Placer::Market(exchange) = &mut self.placer else { return Ok(()) };
        let mut deals = Vec::new();
        exchange.settle(&mut self.mailbox, |deal| deals.push(deal));
        let mut outcome = Ok(());
        for deal in deals {
            match deal {
                Deal::Awarded(agent, job) => outcome = outcome.and(self.hand_over(agent, &job)),
                Deal::Withdrawn(agent) => self.known[agent].running -= 1,
                Deal::Returned(index) => self.queue.push_front(index),
            }
        }
        outcome
    }
}
