//! A market's episode: its Gantt chart, its prices, and its orders and agreements as tables.

use super::{Chart, Picture, Series, Table, exact};
use crate::env::market::agents::Filed;
use crate::env::market::message::Review;
use crate::env::market::{Ending, Fate, Record, Scenario, Simulation};

const HOUR: f64 = 3600.0;
/// The Gantt chart ends after this many tasks, beyond which they are too thin to see.
const MOST_BARS: usize = 1500;
const PRICE_POINTS: usize = 60;

fn gantt(name: &str, record: &Record) -> Chart {
    let bars = record.executions.iter().take(MOST_BARS);
    let bars = bars.map(|task| (task.start / HOUR..task.end / HOUR, task.provider as usize, task.order as usize));
    Chart::bars(&format!("{name}: tasks by provider"), "hours", bars.collect())
}

fn prices(name: &str, record: &Record, seller: usize) -> Chart {
    let step = record.bids.last().map_or(1.0, |&(end, ..)| end / PRICE_POINTS as f64);
    let series = |name, of_seller: bool| {
        let bids: Vec<_> = record.bids.iter().filter(|bid| (bid.1 as usize == seller) == of_seller).collect();
        let point = |bids: &[&(f64, u32, f32)]| {
            (bids[0].0 / HOUR, bids.iter().map(|bid| f64::from(bid.2)).sum::<f64>() / bids.len() as f64, 0.0)
        };
        Series::new(name, bids.chunk_by(|a, b| (a.0 / step).floor() == (b.0 / step).floor()).map(point))
    };
    let series = vec![series("the seller's markup", true), series("the others' mean markup", false)];
    Chart::new(&format!("{name}: price over list price"), "hours", series)
}

fn order_row(scenario: &Scenario, number: usize, fate: &Fate) -> Vec<String> {
    let (outcome, reason) = match fate.ending {
        Some(Ending::Declined(reason)) => ("declined", reason.to_string()),
        Some(Ending::Failed(reason)) => ("failed", reason.to_string()),
        _ if fate.is_met() => ("met", String::new()),
        _ => ("violated", if fate.is_on_time() { "budget" } else { "deadline" }.to_owned()),
    };
    let ((deadline, budget), planned) = (fate.limits(), fate.planned.unwrap_or((f64::NAN, f64::NAN)));
    let makespan = if fate.is_completed() { fate.makespan } else { f64::NAN };
    let words = [number.to_string(), scenario.names(&fate.order, 0).0.to_owned(), outcome.to_owned(), reason];
    let (tasks, completed) = (fate.tasks() as f64, fate.completed as f64);
    let numbers = [fate.submitted, tasks, completed, deadline, planned.0, makespan, budget, planned.1, fate.cost];
    words.into_iter().chain(numbers.map(exact)).collect()
}

fn sla_row(scenario: &Scenario, fates: &[Fate], filed: &Filed) -> Vec<String> {
    let Filed { topic, sla, review } = filed;
    let (outcome, seconds, quality, paid) = match *review {
        Some(Review::Delivered { seconds, quality }) => {
            (if filed.was_kept() { "kept" } else { "violated" }, seconds, quality, sla.price)
        }
        Some(Review::Failed) => ("failed", f64::NAN, f32::NAN, 0.0),
        _ => ("cancelled", f64::NAN, f32::NAN, 0.0),
    };
    let task = scenario.names(&fates[topic.order as usize].order, sla.task).1;
    let provider = scenario.providers()[sla.provider as usize].name.clone();
    let words =
        [topic.order.to_string(), topic.round.to_string(), sla.task.to_string(), task, provider, outcome.into()];
    let share = |share: f32| (f64::from(share) * 1e6).round() / 1e6;
    let numbers = [sla.start, sla.end, sla.seconds, seconds, share(sla.quality), share(quality), sla.price, paid];
    words.into_iter().chain(numbers.map(exact)).collect()
}

/// Episodes that were played with a record, each with its policy's name.
pub(crate) fn market_picture(scenario: &Scenario, episodes: &[(&str, Simulation)]) -> Picture {
    let records = episodes.iter().filter_map(|(name, episode)| Some((*name, episode.record.as_ref()?)));
    let seller = scenario.conditions().seller;
    let charts: Vec<Chart> =
        records.clone().flat_map(|(name, record)| [gantt(name, record), prices(name, record, seller)]).collect();
    let table = |header: &str, rows_of: &dyn Fn(&Simulation) -> Vec<Vec<String>>| {
        let named = |(name, episode): &(&str, Simulation)| {
            let name = [name.to_string()];
            rows_of(episode).into_iter().map(move |row| name.iter().cloned().chain(row).collect())
        };
        Table::new(header.split(' '), episodes.iter().flat_map(named)).to_csv()
    };
    let orders = table(
        "policy order workflow outcome reason submitted tasks tasks_completed deadline planned_makespan makespan \
         budget planned_cost cost",
        &|episode| episode.fates().iter().enumerate().map(|(number, fate)| order_row(scenario, number, fate)).collect(),
    );
    let slas = table(
        "policy order round task_number task provider outcome start end promised_seconds seconds promised_quality \
         quality price paid",
        &|episode| episode.agreements().iter().map(|filed| sla_row(scenario, episode.fates(), filed)).collect(),
    );
    let conversation = records.filter_map(|(_, record)| record.conversation.clone()).next();
    let caption = "The first evaluation episode. In the Gantt chart, the tasks of one order have one colour.";
    let mut picture = Picture::svg("Tasks and prices", caption, Chart::svg(&charts, 2, 650));
    picture.sources = vec![("orders.csv", orders), ("slas.csv", slas)];
    picture.sources.extend(conversation.map(|text| ("conversation.acl", text.into_bytes())));
    picture
}
