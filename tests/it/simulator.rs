use dividend::engine::{Rng, stream};
use dividend::env::jobs::{Choice, Event, Heuristic, Log, Outcome, Resource, Scenario, Scheduler, Span, View, play};
use proptest::prelude::*;
use rand::RngExt;

use crate::support::seeded;

fn steady(cpu: f64, mem: f64) -> Resource {
    Resource { cpu, mem, uptime: 1.0, downtime: 0.0 }
}

/// A scenario that evaluates on exactly `jobs`: submit time, run time, processors and memory.
fn evaluating_on(jobs: &[[f64; 4]], resources: Vec<Resource>, report_every: f64) -> Scenario {
    let padding = (0..).find(|padding| (padding + jobs.len()) * 7 / 10 == *padding && *padding > 0).unwrap();
    let rows = (0..padding)
        .map(|index| [index as f64, 1.0, 1.0, 0.0])
        .chain(jobs.iter().map(|&[at, run, cpu, mem]| [at + 1e6, run, cpu, mem]));
    let text: String = rows.map(|[at, run, cpu, mem]| format!("{at},{run},{cpu},{mem}\n")).collect();
    let log = Log::parse(&format!("submit,runtime,cpus,mem\n{text}"), "log".as_ref()).unwrap();
    Scenario::logged(resources, report_every, log, None).unwrap()
}

fn outcome(scenario: &Scenario, heuristic: Heuristic) -> Outcome {
    let mut simulation = scenario.episode(Span::Evaluation, &mut stream(0, "test", 0));
    play(scenario, &mut simulation, &mut heuristic.scheduler(stream(0, "test", 1)), |_| ())
}

#[test]
fn one_resource_is_an_m_g_1_processor_sharing_queue() {
    // The mean response is E[S] / (1 − ρ), whatever the distribution of S.
    let (mut rng, mut now) = (stream(0, "test", 0), 0.0);
    let job = |_| {
        now -= 100.0 / 0.6 * rng.random::<f64>().ln();
        [now, rng.random_range(0.0..200.0), 1.0, 0.0]
    };
    let jobs: Vec<_> = (0..100_000).map(job).collect();
    let response = outcome(&evaluating_on(&jobs, vec![steady(1.0, 1.0)], 120.0), Heuristic::Random).mean_response;
    println!("mean response {response}, formula 250");
    assert!((response / (100.0 / (1.0 - 0.6)) - 1.0).abs() < 0.03, "{response}");
}

#[test]
fn a_worked_example_with_stale_reports() {
    // `llf` sends both first jobs to the larger resource, whose memory they overload 1.5 times: the
    // short one takes 150 s and the long one 350 s. The third sees the report, and runs alone.
    let jobs = [[0.0, 100.0, 1.0, 3.0], [0.0, 300.0, 1.0, 3.0], [390.0, 20.0, 1.0, 1.0]];
    let scenario = evaluating_on(&jobs, vec![steady(2.0, 4.0), steady(4.0, 4.0)], 100.0);
    // The four reports show loads of 0 and 1.5, twice 0 and 0.75, and 0.5 and 0.
    let expected = Outcome {
        load_std: 1.5 / 4.0,
        overloaded_share: 0.5 / 4.0,
        mean_response: 520.0 / 3.0,
        submitted: 3,
        completed: 3,
    };
    assert_eq!(outcome(&scenario, Heuristic::Llf), expected);
    assert_eq!(outcome(&scenario, Heuristic::LlfTracked).mean_response, 420.0 / 3.0);
}

#[test]
fn the_generator_offers_the_load_that_was_asked_for() {
    // By Little's law, jobs that are never slowed keep this share of the processors busy.
    let scenario = Scenario::generated(Resource::paper_grid(8, 1.0, 0.0), 120.0, 0.4).unwrap();
    let mut simulation = scenario.episode(Span::Evaluation, &mut stream(0, "test", 0));
    let mut used = Vec::new();
    let outcome =
        play(&scenario, &mut simulation, &mut Heuristic::LlfTracked.scheduler(stream(0, "test", 1)), |snapshot| {
            used.push(snapshot.simulation.view().resources.iter().map(|seen| seen.reported.cpu).sum::<f64>() / 16.0);
        });
    assert!((used.iter().sum::<f64>() / used.len() as f64 - 0.4).abs() < 0.01);
    assert!((outcome.mean_response - 480.0).abs() < 5.0 && used.len() == 48 * 30, "{outcome:?}");
}

/// Chooses at random, and often delays.
struct Dithering(Rng);

impl Scheduler for Dithering {
    fn choose(&mut self, view: &View) -> Choice {
        let present: Vec<usize> = view.present().map(|(index, _)| index).collect();
        present.get(self.0.random_range(0..=present.len())).map_or(Choice::Delay, |&index| Choice::Resource(index))
    }
}

#[test]
fn arrivals_and_outages_do_not_depend_on_the_policy() {
    let scenario = Scenario::generated(Resource::paper_grid(4, 7200.0, 900.0), 120.0, 0.3).unwrap();
    let history = |scheduler: &mut dyn Scheduler| {
        let (mut simulation, mut presence) =
            (scenario.episode(Span::Evaluation, &mut stream(0, "test", 0)), Vec::new());
        let outcome = play(&scenario, &mut simulation, scheduler, |snapshot| {
            let present = Vec::from_iter(snapshot.simulation.view().present().map(|(index, _)| index));
            presence.extend(std::iter::repeat_n(present, snapshot.report.periods as usize));
        });
        (outcome.submitted, presence)
    };
    let ruled = history(&mut Heuristic::Llf.scheduler(stream(0, "test", 1)));
    assert!(ruled.1.iter().any(|present| present.len() < 4));
    assert_eq!(ruled, history(&mut Dithering(stream(0, "test", 2))));
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn under_outages_every_job_completes_once_and_no_time_is_lost(
        mut jobs in prop::collection::vec((0..5000u32, 1..900u32, 1..8u32, 0..8u32), 1..60), resources in 1..5usize, uptime in 60.0..2000.0, downtime in 1.0..900.0, seed: u64,
    ) {
        jobs.sort_unstable();
        let jobs: Vec<[f64; 4]> = jobs.into_iter().map(|job| <[u32; 4]>::from(job).map(f64::from)).collect();
        let scenario = evaluating_on(&jobs, Resource::paper_grid(resources, uptime, downtime), 120.0);
        let (mut simulation, mut scheduler) = (scenario.episode(Span::Evaluation, &mut stream(seed, "test", 0)), Dithering(stream(seed, "test", 1)));
        simulation.record_completions();
        let mut held_up_seconds = 0.0;
        loop {
            match simulation.advance(&scenario) {
                Event::Offer => simulation.decide(scheduler.choose(simulation.view())),
                Event::Report(report) => held_up_seconds += report.jobs_held_up * report.periods as f64 * 120.0,
                Event::Cutoff => {}
                Event::Drained => break,
            }
        }
        let mut completions = simulation.completions().to_vec();
        completions.sort_by_key(|&(id, _)| id);
        prop_assert!(completions.iter().map(|&(id, _)| id as usize).eq(scenario.part(Span::Evaluation)));
        let delays = completions.iter().zip(&jobs).map(|(&(_, done), [at, run, ..])| done - (at - jobs[0][0]) - run);
        prop_assert!(delays.clone().all(|delay| delay > -1e-6));
        prop_assert!((delays.sum::<f64>() - held_up_seconds).abs() < 1e-6 * (1.0 + held_up_seconds));
    }
}
