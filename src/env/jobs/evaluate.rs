//! Plays whole episodes: the one evaluator of heuristics and learned policies.

use super::{Event, Scenario, Scheduler, Simulation};

/// The measures of one episode.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Outcome {
    /// The standard deviation of the present resources' loads, each capped at 1: the mean over the
    /// reports made while jobs arrive.
    pub load_std: f64,
    /// The share of present resources with a load above 1, over the same reports.
    pub overloaded_share: f64,
    /// The mean seconds from a job's submission to its completion.
    pub mean_response: f64,
    /// Jobs that arrived.
    pub submitted: u64,
    /// Jobs that completed.
    pub completed: u64,
}

/// The grid at a run of identical reports.
pub struct Snapshot<'a> {
    /// The episode, whose view holds the true loads at this moment.
    pub simulation: &'a Simulation,
    /// The report.
    pub report: super::Report,
}

/// Plays `simulation` until every job is complete. `watch` sees each report made while jobs arrive.
pub fn play(
    scenario: &Scenario,
    simulation: &mut Simulation,
    scheduler: &mut dyn Scheduler,
    mut watch: impl FnMut(Snapshot),
) -> Outcome {
    loop {
        match simulation.advance(scenario) {
            Event::Offer => simulation.decide(scheduler.choose(simulation.view())),
            Event::Report(report) if simulation.view().is_arriving => watch(Snapshot { simulation, report }),
            Event::Report(_) | Event::Cutoff => {}
            Event::Drained => return simulation.outcome(),
        }
    }
}
