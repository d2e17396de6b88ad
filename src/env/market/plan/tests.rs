use rand::RngExt;

use super::*;
use crate::engine::stream;
use crate::env::market::Terms;
use crate::env::market::order::Task;
use crate::env::within;

const HANDOVER: f64 = 2.0;

fn offer(pace: f64, price: f64) -> Offer {
    Offer { types: 1, pace, price, quality: 1.0, reliability: 1.0, busy: Calendar::default() }
}

fn order(tasks: Vec<Task>, terms: Terms) -> Order {
    let sorted = Vec::from_iter(0..tasks.len());
    Order::new(tasks, &sorted, terms)
}

fn plan(order: &Order, offers: &[Offer], strategy: Strategy, handover: f64) -> Result<Plan, Reason> {
    let mut tender = Tender::new(order, 0.0, 0.0, 0.0, handover, |_| None);
    offers.iter().for_each(|offer| assert!(tender.consider(offer, Standing::SPOTLESS)));
    tender.plan(strategy, true, &mut stream(0, "", 0))
}

fn random_market(tasks: usize, providers: usize, rng: &mut Rng) -> (Order, Vec<Offer>) {
    let task = |index: u32| {
        let parents = (0..index).filter(|_| rng.random_bool(0.35)).collect();
        Task::new(within(rng, 10.0..200.0), if rng.random_bool(0.2) { 2 } else { 1 }, parents)
    };
    let tasks: Vec<Task> = (0..tasks as u32).map(task).collect();
    let offer = |index| {
        let (speed, from) = (within(rng, 1.0..3.0), within(rng, 0.0..150.0));
        Offer {
            types: if index % 2 == 0 { 3 } else { 1 },
            quality: within(rng, 0.7..1.0) as f32,
            reliability: within(rng, 0.7..1.0) as f32,
            busy: Calendar(Vec::from_iter(rng.random_bool(0.5).then_some((from, from + 40.0)))),
            ..offer(1.0 / speed, speed * speed * within(rng, 0.8..1.2))
        }
    };
    let offers: Vec<Offer> = (0..providers).map(offer).collect();
    let [time, price, quality, reliability] = [(); 4].map(|()| rng.random());
    let order = order(tasks, Terms { weights: Priorities { time, price, quality, reliability }, ..Terms::default() });
    let [fast, cheap] = [Strategy::Heft, Strategy::Cheapest].map(|rule| plan(&order, &offers, rule, HANDOVER).unwrap());
    let budget = cheap.cost + within(rng, 0.3..1.2) * (fast.cost - cheap.cost) + 1e-6;
    (Order { deadline: fast.end * within(rng, 1.05..2.0), budget, ..order }, offers)
}

/// The documented score of slots that are checked to be a schedule, or infinity outside the terms.
fn score(order: &Order, offers: &[Offer], slots: &[Slot]) -> f64 {
    let (mut end, mut cost, mut quality, mut reliability) = (0f64, 0.0, 0.0, 0.0);
    for (slot, task) in slots.iter().zip(&order.tasks) {
        let offer = &offers[slot.bid];
        let others = slots.iter().filter(|other| other.bid == slot.bid && other.task != slot.task);
        let mut taken = others.map(|other| (other.start, other.end)).chain(offer.busy.0.iter().copied());
        assert!(taken.all(|(start, end)| end <= slot.start || slot.end <= start));
        assert!(task.parents.iter().all(|&parent| slots[parent as usize].end + HANDOVER <= slot.start));
        assert!(offer.types & task.kind != 0 && (slot.end - slot.start - task.work * offer.pace).abs() < 1e-9);
        (end, cost) = (end.max(slot.end), cost + task.work * offer.price);
        quality += task.work / order.work() * f64::from(offer.quality);
        reliability += task.work / order.work() * f64::from(offer.reliability);
    }
    let Priorities { time, price, quality: on_quality, reliability: on_reliability } = order.weights;
    let score = time * end / order.deadline + price * cost / order.budget;
    let score = score + on_quality * (1.0 - quality) + on_reliability * (1.0 - reliability);
    if end <= order.deadline && cost <= order.budget { score } else { f64::INFINITY }
}

/// Every sequence of the tasks with every provider for each, with nothing pruned.
fn exhaustive(order: &Order, offers: &[Offer], slots: &mut Vec<Option<Slot>>) -> f64 {
    if slots.iter().all(Option::is_some) {
        return score(order, offers, &Vec::from_iter(slots.iter().flatten().copied()));
    }
    let mut best = f64::INFINITY;
    for (index, task) in order.tasks.iter().enumerate() {
        let ends =
            task.parents.iter().try_fold(0f64, |end, &parent| Some(end.max(slots[parent as usize]?.end + HANDOVER)));
        let Some(ready) = ends.filter(|_| slots[index].is_none()) else { continue };
        for (bid, offer) in offers.iter().enumerate().filter(|(_, offer)| offer.types & task.kind != 0) {
            let mut start =
                slots.iter().flatten().filter(|slot| slot.bid == bid).fold(ready, |start, slot| start.max(slot.end));
            for &(from, until) in &offer.busy.0 {
                start = if start < until && from < start + task.work * offer.pace { until } else { start };
            }
            slots[index] = Some(Slot { task: index as u32, bid, start, end: start + task.work * offer.pace });
            best = best.min(exhaustive(order, offers, slots));
            slots[index] = None;
        }
    }
    best
}

#[test]
fn small_orders_get_the_optimum_of_an_exhaustive_search_or_are_rightly_declined() {
    let mut declined = 0;
    for case in 0..300 {
        let (tasks, providers) = [(3, 8), (4, 5), (5, 4), (6, 3), (7, 2)][case % 5];
        let (order, offers) = random_market(tasks, providers, &mut stream(1, "small", case as u64));
        let optimum = exhaustive(&order, &offers, &mut vec![None; tasks]);
        match plan(&order, &offers, Strategy::ContractNet, HANDOVER) {
            Ok(plan) => assert!((score(&order, &offers, &plan.slots) / optimum - 1.0).abs() < 1e-6, "case {case}"),
            Err(_) => {
                assert_eq!(optimum, f64::INFINITY, "case {case}");
                declined += 1;
            }
        }
    }
    assert!((10..150).contains(&declined), "{declined}");
}

#[test]
fn on_large_orders_every_rule_gives_a_schedule_and_none_beats_contract_net() {
    for case in 0..100 {
        let (order, offers) = random_market(40, 12, &mut stream(1, "large", case));
        let score_of = |rule| {
            plan(&order, &offers, rule, HANDOVER).map_or(f64::INFINITY, |plan| score(&order, &offers, &plan.slots))
        };
        for rival in [Strategy::Cheapest, Strategy::Fastest, Strategy::Random, Strategy::Heft] {
            assert!(score_of(Strategy::ContractNet) <= score_of(rival) + 1e-6, "{rival:?} in case {case}");
        }
    }
}

#[test]
fn a_fork_worked_by_hand() {
    // 10 s, and then 100 s beside 40 s. The fast provider takes half the time at three times the price.
    let tasks = || vec![Task::new(10.0, 1, vec![]), Task::new(100.0, 1, vec![0]), Task::new(40.0, 1, vec![0])];
    let offers = [offer(0.5, 3.0), offer(1.0, 1.0)];
    let outcome = |strategy, deadline, budget| {
        let weights = Priorities { time: 0.0, ..Priorities::default() };
        let order =
            order(tasks(), Terms { deadline: Some(deadline), budget: Some(budget), weights, ..Terms::default() });
        plan(&order, &offers, strategy, 0.0).map(|plan| (plan.end, plan.cost))
    };
    assert_eq!(outcome(Strategy::Heft, 1.0, 1.0), Ok((55.0, 370.0)));
    assert_eq!(outcome(Strategy::Cheapest, 1.0, 1.0), Ok((150.0, 150.0)));
    assert_eq!(outcome(Strategy::ContractNet, 110.0, 400.0), Ok((110.0, 230.0)));
    assert_eq!(outcome(Strategy::ContractNet, 60.0, 400.0), Ok((60.0, 350.0)));
    assert_eq!(outcome(Strategy::ContractNet, 60.0, 349.0), Err(Reason::Budget));
    assert_eq!(outcome(Strategy::ContractNet, 54.0, 400.0), Err(Reason::Deadline));
}
