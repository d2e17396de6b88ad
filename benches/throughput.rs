//! Steps, jobs and rows a second, through the library on one thread.

use std::fmt::Write;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use dividend::engine::{Cluster, Engine, PeerLearner, Team, Work, stream};
use dividend::env::jobs::{Heuristic, Log, Resource, Scenario, Span, play};
use dividend::env::market::{self, Conditions, Provider, Strategy};
use dividend::env::maze::{Layout, Maze};
use dividend::env::vms::{self, Episode, Flat, Host, Hosts, Placer, Reward, Rules, Size, Trace};
use dividend::learn::deep::{self, Deep, Dqn, Sac, Sampling};
use dividend::learn::net::Net;
use dividend::learn::placement::{self, Evolution, Scorer};
use dividend::learn::profit_sharing::{BestCredit, BorderValue, Partitioned, Settings, Shared};
use dividend::learn::sarsa::{Parallel, paper, scorer};
use dividend::learn::tabular::{QLearning, SarsaLambda, Tabular};
use dividend::learn::{Instructions, Td};

fn maze(layout: Layout, size: usize) -> Maze {
    let grid = layout.generate(size, 1).unwrap();
    let goal = grid.suggest_goal().unwrap();
    Maze::new(grid.with_goal(goal).unwrap()).unwrap()
}

fn grid(resources: usize) -> Scenario {
    Scenario::generated(Resource::paper_grid(resources, 86_400.0, 1800.0), 120.0, 0.6).unwrap()
}

/// Times whole rounds, exchange included, of a learner that goes on learning.
fn rounds(criterion: &mut Criterion, name: &str, learner: impl PeerLearner, workers: usize, steps: u64) {
    let cluster = Cluster::local();
    let mut engine = Engine::new(&cluster, learner, Team { workers, seed: 0, threads: Some(1) }).unwrap();
    let mut group = criterion.benchmark_group("round");
    group.throughput(Throughput::Elements(steps * workers as u64));
    group.bench_function(name, |bencher| bencher.iter(|| engine.round(Work::steps(steps), Work::UNLIMITED).unwrap()));
}

fn profit_sharing(criterion: &mut Criterion) {
    let defaults = Settings::default();
    for size in [101, 1001] {
        let maze = maze(Layout::Pillars, size);
        let (world, regions, steps) = (maze.moves(), maze.regions(4).unwrap(), 1 << 20);
        let mut sequential =
            |name, settings| rounds(criterion, &format!("{name}/{size}"), Shared::new(world, settings), 1, steps);
        sequential("ps", defaults);
        sequential("ps-one-lane", Settings { lanes: 1, ..defaults });
        sequential("ps-portable", Settings { instructions: Instructions::Portable, ..defaults });
        let partitioned = Partitioned::new(world, &regions, BorderValue::LargestEver, defaults);
        rounds(criterion, &format!("ps-v3/{size}"), partitioned, 4, steps);
        rounds(criterion, &format!("ps-v4/{size}"), Shared::new(world, defaults), 4, steps);
        rounds(criterion, &format!("ps-v5/{size}"), Shared::new(world, defaults).with_regions(regions), 4, steps);
        rounds(criterion, &format!("ps-best/{size}"), BestCredit::new(world, defaults).unwrap(), 1, steps);
    }
}

fn temporal_difference(criterion: &mut Criterion) {
    let (open, step_cap) = (maze(Layout::Open, 101), 1 << 20);
    let td = Td { alpha: 0.1, gamma: 0.99, lambda: 0.9, epsilon: 0.1, ..paper::DEFAULTS };
    rounds(criterion, "q-learning", Tabular::new(open.moves(), QLearning { lanes: 8, step_cap }, td), 1, 1 << 20);
    rounds(criterion, "tabular-sarsa", Tabular::new(open.moves(), SarsaLambda { step_cap }, td), 1, 1 << 20);
    for resources in [8, 128] {
        let problem = &grid(resources);
        let published = Parallel::new(paper::Training(problem), paper::DEFAULTS, 0);
        rounds(criterion, &format!("sarsa-paper/{resources}"), published, 1, 1 << 16);
        let ours = Parallel::new(
            scorer::Training { problem, rewards: scorer::Rewards { balance_weight: 40.0, rebate: 0.0 } },
            paper::DEFAULTS,
            0,
        );
        rounds(criterion, &format!("sarsa/{resources}"), ours, 1, 1 << 16);
    }
}

fn jobs(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("jobs");
    for resources in [8, 128] {
        let scenario = grid(resources);
        let episode = || {
            let mut simulation = scenario.episode(Span::Evaluation, &mut stream(0, "bench", 0));
            play(&scenario, &mut simulation, &mut Heuristic::Llf.scheduler(stream(0, "bench", 1)), |_| ()).completed
        };
        group.throughput(Throughput::Elements(episode()));
        group.bench_function(format!("llf/{resources}"), |bencher| bencher.iter(episode));
    }
    let (rows, mut swf) = (100_000, String::new());
    (0..rows).for_each(|job| {
        writeln!(swf, "{job} {} -1 {} 4 -1 -1 4 7200 -1 1 3 1 -1 -1 1 -1 -1", 7 * job, 1 + job % 5000).unwrap()
    });
    group.throughput(Throughput::Elements(rows));
    group.bench_function("read-swf", |bencher| bencher.iter(|| Log::parse(&swf, "bench".as_ref()).unwrap()));
}

fn vms(criterion: &mut Criterion) {
    let scenario = |count| {
        let hosts = Hosts::new(
            &Vec::from_iter((0..count).map(|index| Host::paper(index, vec![Size::new(50.0, 160.0); 2]))),
            false,
        );
        let trace = Trace::generated(&hosts);
        vms::Scenario::new(hosts, trace, Rules { split_above: 32.0, min_cpu: 1.0, releases: true }).unwrap()
    };
    let (small, large, cluster) = (scenario(5), scenario(1000), Cluster::local());
    let settings =
        placement::Settings { alpha: 0.03, noise: 0.1, energy_weight: 0.0, instructions: Instructions::Detected };
    let mut engine =
        Engine::new(&cluster, Evolution::new(&small, settings, 0), Team { workers: 1, seed: 0, threads: Some(1) })
            .unwrap();
    (0..20).for_each(|_| _ = engine.round(Work::steps(1 << 17), Work::UNLIMITED).unwrap());
    let net = Net::from_weights(&engine.weights().unwrap()).unwrap();

    let mut group = criterion.benchmark_group("vms");
    for (scenario, is_learned) in [(&small, false), (&large, false), (&small, true), (&large, true)] {
        let episode = |start| {
            let mut placer: Box<dyn Placer> = if is_learned {
                Box::new(Scorer::new(net.clone()).unwrap())
            } else {
                Box::new(vms::Heuristic::FirstFit)
            };
            let mut episode = Episode::new(scenario, start..scenario.requests());
            episode.play(scenario, &mut *placer, |_| ());
            episode.joules().len() as u64
        };
        // Many different episodes, so that the branch predictor cannot learn them.
        let starts = scenario.evaluation_starts(1000 / scenario.hosts().count());
        let episodes = || starts.iter().copied().map(episode).sum::<u64>();
        group.throughput(Throughput::Elements(episodes()));
        let name = format!("{}/{}", if is_learned { "learned" } else { "first-fit" }, scenario.hosts().count());
        group.bench_function(name, |bencher| bencher.iter(episodes));
    }
    group.finish();

    let (flat, settings) = (
        || Flat { scenario: &small, reward: Reward::Adaptive },
        || deep::Settings { update_every: 1, ..Default::default() },
    );
    rounds(criterion, "sac-update", Deep::new(flat(), settings(), 0, Sac::with(Sampling::UNIFORM)), 1, 1);
    rounds(criterion, "dqn-update", Deep::new(flat(), settings(), 0, Dqn::new), 1, 1);
}

fn market(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("market-messages");
    for (providers, orders) in [(32, 100), (1000, 850)] {
        let conditions = Conditions { orders, domains: providers / 8, brokers: providers / 8, ..Conditions::default() };
        let providers: Vec<Provider> = (0..providers).map(Provider::generated).collect();
        let scenario = market::Scenario::new(providers, Vec::new(), conditions).unwrap();
        let play = || {
            let rng = &mut stream(0, "bench", 0);
            let mut episode = market::Simulation::new(&scenario, Strategy::ContractNet, conditions.demand, rng);
            episode.play(&scenario, |_| conditions.pricing);
            episode.messages()
        };
        group.throughput(Throughput::Elements(play()));
        group.bench_function(scenario.providers().len().to_string(), |bencher| bencher.iter(play));
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(20).warm_up_time(std::time::Duration::from_secs(1)).measurement_time(std::time::Duration::from_secs(2));
    targets = profit_sharing, temporal_difference, jobs, vms, market
}
criterion_main!(benches);
