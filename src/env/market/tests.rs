use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::agents::{Agent, Directory, Effect};
use super::message::{Address, Content, Message, Review, Search, Topic};
use super::*;
use crate::engine::stream;

const STRATEGIES: [super::Strategy; 5] = {
    use super::Strategy::*;
    [ContractNet, Cheapest, Fastest, Random, Heft]
};

/// Plays to the end, and checks after every event that no resource has two bookings at one time.
fn play_checked(scenario: &Scenario, strategy: super::Strategy, seed: u64) -> Simulation {
    let mut episode = Simulation::new(scenario, strategy, Demand::Steps, &mut stream(seed, "test", 0));
    episode.record = Some(Record::default());
    for _ in 0..20_000_000 {
        episode.quote(scenario, Pricing::SupplyDemand);
        if !episode.step(scenario) {
            return episode;
        }
        for agent in &episode.resources {
            assert!(agent.role.slots().is_sorted_by(|earlier, later| earlier.1 <= later.0), "booked twice");
        }
    }
    panic!("the episode does not end");
}

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_books_hold_under_loss_and_failure(
        seed: u64,
        strategy in 0..5usize,
        (providers, domains, brokers) in (1..10usize, 1..6usize, 1..4usize),
        loss in prop_oneof![Just(0.0), 0.0..0.6],
        delay in prop_oneof![Just(0.01), 0.1..30.0],
        (uptime, downtime) in (600.0..20_000.0, 10.0..20_000.0),
        (load, slack) in (0.1..3.0, 1.2..20.0),
    ) {
        let provider = |index| Provider { uptime, downtime, overpromise: 1.0 + f64::from(index == 2), ..Provider::generated(index) };
        let conditions = Conditions { domains, brokers, orders: 12, load, loss, delay, slack, jitter: 0.5, ..Conditions::default() };
        let scenario = Scenario::new((0..providers).map(provider).collect(), Vec::new(), conditions).unwrap();
        let episode = play_checked(&scenario, STRATEGIES[strategy], seed);
        let (fates, executions) = (episode.fates(), &episode.record.as_ref().unwrap().executions);

        // Every conversation ends.
        prop_assert!(episode.resources.iter().all(|agent| agent.loose_ends() + agent.role.open_conversations() == 0));
        prop_assert!(episode.brokers.iter().all(|agent| agent.loose_ends() + agent.role.open_conversations() == 0));
        prop_assert!(episode.directories.iter().all(|agent| agent.loose_ends() == 0) && episode.keeper.loose_ends() == 0);
        prop_assert!(episode.agreements().iter().all(|filed| filed.review.is_some()));

        // A task is done once, after its parents, and alone on its resource.
        let (mut ends, mut free_at) = (HashMap::new(), HashMap::new());
        for run in executions {
            let parents = &fates[run.order as usize].order.tasks[run.task as usize].parents;
            prop_assert!(parents.iter().all(|parent| ends.get(&(run.order, *parent)).is_some_and(|&end| end <= run.start)));
            prop_assert!(free_at.insert(run.provider, run.end) <= Some(run.start));
            prop_assert!(!run.is_complete || ends.insert((run.order, run.task), run.end).is_none());
        }

        // Every order is declined, completed, or accepted and reported failed.
        prop_assert_eq!(fates.len(), 12);
        for (number, fate) in (0..).zip(fates) {
            prop_assert_eq!(fate.completed, ends.keys().filter(|(order, _)| *order == number).count());
            match fate.ending.unwrap() {
                Ending::Declined(_) => prop_assert!(fate.planned.is_none() && fate.completed == 0),
                Ending::Failed(_) => prop_assert!(fate.planned.is_some() && fate.completed < fate.tasks()),
                Ending::Completed => prop_assert!(fate.planned.is_some() && fate.completed == fate.tasks()),
            }
        }

        // The brokers', the keeper's and each provider's accounts agree.
        let delivered = || episode.agreements().iter().filter(|filed| matches!(filed.review, Some(Review::Delivered { .. })));
        prop_assert_eq!(delivered().count(), ends.len());
        let spent: f64 = fates.iter().map(|fate| fate.cost).sum();
        prop_assert!((spent - delivered().map(|filed| filed.sla.price).sum::<f64>()).abs() < 1e-9);
        for (number, agent) in (0..).zip(&episode.resources) {
            let owed: f64 = delivered().filter(|filed| filed.sla.provider == number).map(|filed| filed.sla.price).sum();
            prop_assert!((agent.role.earned - owed).abs() < 1e-9 && (agent.role.sales - owed).abs() < 1e-9);
        }
    }
}

#[test]
fn an_order_whose_only_provider_never_returns_is_reported_failed() {
    let provider = Provider { uptime: 2000.0, downtime: 1e9, ..Provider::generated(0) };
    let conditions = Conditions { orders: 1, ..Conditions::default() };
    let episode = play_checked(&Scenario::new(vec![provider], Vec::new(), conditions).unwrap(), STRATEGIES[4], 3);
    assert_eq!(episode.fates()[0].ending, Some(Ending::Failed(Reason::NoProvider)));
}

fn message(from: Address, to: Address, content: Content) -> Effect {
    Effect::Send(Message { from, to, topic: Topic { order: 0, round: 0 }, serial: 0, content })
}

/// Delivers to directories until they fall silent, and gives what they sent to others.
fn converse(directories: &mut [Agent<Directory>], mut effects: Vec<Effect>) -> Vec<Content> {
    let mut answers = Vec::new();
    for _ in 0..1000 {
        match effects.pop() {
            Some(Effect::Send(message @ Message { to: Address::Directory(to), .. })) => {
                directories[to as usize].receive(0.0, message, &mut effects);
            }
            Some(Effect::Send(message)) => answers.push(message.content),
            _ => return answers,
        }
    }
    panic!("the directories talk for ever");
}

#[test]
fn a_search_goes_round_a_ring_once_and_only_as_far_as_it_must() {
    let search = |types| {
        let ring = |number| {
            Agent::new(Address::Directory(number), Directory::new(vec![(number + 1) % 7, (number + 6) % 7]), None)
        };
        let mut directories: Vec<_> = (0..7).map(ring).collect();
        let register = |provider, at, types| {
            message(Address::Resource(provider), Address::Directory(at), Content::Register(types))
        };
        converse(&mut directories, vec![register(10, 0, 2), register(11, 4, 4)]);
        let search = Content::Search(Search { broker: 0, types, unmatched: types, wanted: 1, share: 1.0, until: 1.0 });
        let answers = converse(&mut directories, vec![message(Address::Broker(0), Address::Directory(0), search)]);
        answers.iter().fold((Vec::new(), 0.0, answers.len()), |(found, sum, count), answer| match answer {
            Content::Found { providers, share } => ([found, providers.clone()].concat(), sum + share, count),
            other => panic!("{other:?}"),
        })
    };
    assert_eq!(search(2), (vec![10], 1.0, 1));
    assert_eq!(search(4), (vec![11], 1.0, 8));
    assert_eq!(search(8), (vec![], 1.0, 9));
}

#[test]
fn nonsense_is_not_understood_and_that_is_not_answered() {
    let answer = |content| {
        let directory = Agent::new(Address::Directory(0), Directory::new(Vec::new()), None);
        format!("{:?}", converse(&mut [directory], vec![message(Address::Keeper, Address::Directory(0), content)]))
    };
    assert_eq!(answer(Content::Garbled), "[NotUnderstood(Unreadable)]");
    assert_eq!(answer(Content::Start { task: 0 }), "[NotUnderstood(Unexpected)]");
    assert_eq!(answer(Content::NotUnderstood(Reason::Unexpected)), "[]");
}
