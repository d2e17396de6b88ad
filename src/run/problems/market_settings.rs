//! The settings that describe a market.

use std::time::Duration;

use serde::Deserialize;

use super::outages::{self, Outages};
use crate::Result;
use crate::env::market::{Conditions, Demand, Draft, Pricing, Provider, Scenario, Shortfall};
use crate::input::Inputs;
use crate::report::number;
use crate::run::Config;
use crate::run::keys::{Form, Key};
use crate::run::setting::choices;

const WORKFLOW: Key =
    Key::new("workflow", "FILE", "An order, as WfFormat or TOML; may be repeated [default: generated]")
        .form(Form::Paths);
const ORDERS: Key = Key::new("orders", "N", "Orders in an episode [default: 100; fewer of very large workflows]");
const LOAD: Key = Key::new("load", "SHARE", "Offered work as a share of the capacity [default: 0.2]");
const DEMAND: Key = Key::new("demand", "NAME", "waves, steps or steady; training has steps [default: waves]");
const DEADLINE: Key = Key::new("deadline", "TIME", "Every order's deadline [default: its own, or by --slack]");
const SLACK: Key =
    Key::new("slack", "X", "A deadline in HEFT's makespans on the idle grid [default: 1.5]").instead_of(&["deadline"]);
const BUDGET: Key =
    Key::new("budget", "MONEY", "Every order's budget [default: its own, or midway from the cheapest plan to HEFT's]");
const RESOURCES: Key = Key::new("resources", "N", "Generated providers [default: 32; more for a wide workflow]");
const PROVIDER: Key = Key::new("provider", "", "Your own providers").form(Form::Tables).instead_of(&["resources"]);
const DOMAINS: Key = Key::new("domains", "N", "Domains, federated in a ring [default: one for 8 providers]");
const BROKERS: Key = Key::new("brokers", "N", "Brokers [default: one for each domain]");
const DELAY: Key = Key::new("delay", "TIME", "A message's time within a domain; 4 times that between [default: 10ms]");
const LOSS: Key = Key::new("loss", "P", "Chance that a message is lost [default: 0.001]");
const JITTER: Key = Key::new("jitter", "SHARE", "How far run times stray [default: 0.05]");
const UPTIME: Key = outages::uptime("Mean time until a resource breaks down [default: 7days]");
const OVERPROMISING: Key =
    Key::new("overpromising", "SHARE", "Share of agents that take twice as long as they promise [default: 0]");
const NO_REPUTATION: Key = Key::new("no-reputation", "", "Brokers believe every promise").form(Form::Switch);
const PRICING: Key = Key::new("pricing", "NAME", "supply-demand or fixed [default: supply-demand]");
const SELLER: Key = Key::new("seller", "N", "The provider whose prices are learned, from 0 [default: 0]");
pub(super) const CONVERSATION: Key =
    Key::new("conversation", "", "Write the first episode's messages to conversation.acl").form(Form::Switch);

pub(super) const KEYS: &[Key] = &[
    WORKFLOW,
    ORDERS,
    LOAD,
    DEMAND,
    DEADLINE,
    SLACK,
    BUDGET,
    RESOURCES,
    PROVIDER,
    DOMAINS,
    BROKERS,
    DELAY,
    LOSS,
    JITTER,
    UPTIME,
    outages::DOWNTIME,
    OVERPROMISING,
    NO_REPUTATION,
    PRICING,
    SELLER,
    CONVERSATION,
];

const WORKFLOW_LIMIT_MIB: u64 = 1024;
/// Budgets and markups are ratios of prices, so a free provider asks this much.
const LEAST_PRICE: f64 = 1e-6;
const MAX_PROVIDERS: u64 = 100_000;
/// By default an episode has no more tasks than this, unless one order has.
const USUAL_TASKS: usize = 10_000;
const USUAL_PLANNING: usize = 5_000_000;

#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::Display, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
enum PricingRule {
    SupplyDemand,
    Fixed,
}
choices!(PricingRule, Demand);

/// A `[[provider]]` table of a config file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ProviderTable {
    name: Option<String>,
    speed: f64,
    price: f64,
    count: Option<u64>,
    types: Option<Vec<String>>,
    quality: Option<f32>,
    reliability: Option<f32>,
    rating: Option<f32>,
    domain: Option<u16>,
    overpromise: Option<f64>,
    uptime: Option<toml::Value>,
    downtime: Option<toml::Value>,
}

impl ProviderTable {
    fn to_provider(&self, outages: Outages) -> std::result::Result<Provider, String> {
        let Outages { uptime, downtime } = outages.overridden(self.uptime.as_ref(), self.downtime.as_ref())?;
        let [quality, reliability, rating] =
            [self.quality, self.reliability, self.rating].map(|share| share.unwrap_or(1.0));
        let overpromise = self.overpromise.unwrap_or(1.0);
        if !(1e-3..=1e6).contains(&self.speed) || !(0.0..=1e12).contains(&self.price) {
            return Err("speed must be from 0.001 to 1e6, and price from 0 to 1e12".to_owned());
        } else if ![quality, reliability, rating].iter().all(|share| (0.01..=1.0).contains(share)) {
            return Err("quality, reliability and rating must be from 0.01 to 1".to_owned());
        } else if !(1.0..=100.0).contains(&overpromise) {
            return Err("overpromise must be from 1 to 100".to_owned());
        }
        let types = self.types.clone().unwrap_or(Provider::default().types);
        let (name, speed, price, domain) =
            (String::new(), self.speed, self.price.max(LEAST_PRICE), self.domain.map(usize::from));
        Ok(Provider { name, types, speed, price, quality, reliability, rating, domain, uptime, downtime, overpromise })
    }
}

/// The default terms leave a broker a choice only if it need not take every provider. Planning costs tasks × providers.
fn usual_providers(drafts: &[Draft]) -> u64 {
    let wanted = |draft: &Draft| (2 * draft.width()).min(USUAL_PLANNING / draft.tasks.len());
    drafts.iter().map(wanted).fold(32, usize::max) as u64
}

fn read_providers(config: &mut Config, drafts: &[Draft]) -> Result<Vec<Provider>> {
    let outages = Outages::read(config, &UPTIME, Provider::default().uptime)?;
    let Some(tables) = config.tables::<ProviderTable>(&PROVIDER)? else {
        let given = config.within(&RESOURCES, 1..=MAX_PROVIDERS)?;
        let count = given.unwrap_or_else(|| config.record(&RESOURCES, usual_providers(drafts))) as usize;
        let Outages { uptime, downtime } = outages;
        return Ok((0..count).map(|index| Provider { uptime, downtime, ..Provider::generated(index) }).collect());
    };
    let mut providers = Vec::new();
    for (number, table) in (1..).zip(tables) {
        let fault = |cause: String| config.fault(&PROVIDER, format!("number {number}: {cause}"));
        let (provider, count) = (table.to_provider(outages).map_err(fault)?, table.count.unwrap_or(1));
        if !(1..=MAX_PROVIDERS - providers.len() as u64).contains(&count) {
            return Err(fault(format!("count must be at least 1, and all providers at most {MAX_PROVIDERS}")));
        }
        for copy in 0..count {
            let name = match &table.name {
                Some(name) if count == 1 => name.clone(),
                Some(name) => format!("{name}-{copy}"),
                None => format!("resource-{}", providers.len()),
            };
            providers.push(Provider { name, ..provider.clone() });
        }
    }
    if providers.is_empty() { Err(config.fault(&PROVIDER, "there is none")) } else { Ok(providers) }
}

/// The market, and its orders in a few words with their mean number of tasks.
pub(super) fn read(config: &mut Config, inputs: &mut Inputs) -> Result<(Scenario, String, usize)> {
    let read = |path: &std::path::PathBuf| Draft::parse(inputs.text(path, WORKFLOW_LIMIT_MIB)?, path);
    let drafts = config.paths(&WORKFLOW)?.iter().map(read).collect::<Result<Vec<_>>>()?;
    let mut providers = read_providers(config, &drafts)?;
    let share = config.within_or(&OVERPROMISING, 0.0..=1.0, 0.0)?;
    for (index, provider) in providers.iter_mut().enumerate() {
        // Spread evenly, and last of all to the first provider, which is the seller by default.
        if ((index + 1) as f64 * share + 1e-9).floor() > (index as f64 * share + 1e-9).floor() {
            provider.overpromise = 2.0;
        }
    }
    let named_domains = providers.iter().filter_map(|provider| provider.domain).max().map(|last| last as u64 + 1);
    let domains = named_domains.unwrap_or(providers.len().div_ceil(8) as u64);
    // Defaults that follow from other settings are not recorded, so they follow those of an `eval` too.
    let domains = config.within(&DOMAINS, 1..=MAX_PROVIDERS)?.unwrap_or(domains);
    if let Some(needed) = named_domains.filter(|&needed| needed > domains) {
        return Err(config.fault(&DOMAINS, format!("a provider is in domain {}, counted from 0", needed - 1)));
    }
    let tasks = drafts.iter().map(|draft| draft.tasks.len()).sum::<usize>().checked_div(drafts.len()).unwrap_or(12);
    let defaults = Conditions::default();
    let deadline = config.within(&DEADLINE, Duration::from_millis(1)..=outages::LONGEST)?;
    let delays = Duration::from_micros(10)..=Duration::from_secs(60);
    let conditions = Conditions {
        domains: domains as usize,
        brokers: config.within(&BROKERS, 1..=MAX_PROVIDERS)?.unwrap_or(domains) as usize,
        orders: config
            .within(&ORDERS, 1..=1_000_000)?
            .map_or((USUAL_TASKS / tasks).clamp(1, defaults.orders), |orders| orders as usize),
        load: config.within_or(&LOAD, 0.001..=10.0, defaults.load)?,
        demand: config.get_or(&DEMAND, defaults.demand)?,
        delay: config.within_or(&DELAY, delays, Duration::from_secs_f64(defaults.delay))?.as_secs_f64(),
        loss: config.within_or(&LOSS, 0.0..=0.9, defaults.loss)?,
        jitter: config.within_or(&JITTER, 0.0..=0.9, defaults.jitter)?,
        uses_reputation: !config.get_or(&NO_REPUTATION, false)?,
        pricing: match config.get_or(&PRICING, PricingRule::SupplyDemand)? {
            PricingRule::SupplyDemand => Pricing::SupplyDemand,
            PricingRule::Fixed => Pricing::Fixed(1.0),
        },
        seller: config.within_or(&SELLER, 0..=providers.len() as u64 - 1, 0)? as usize,
        slack: if deadline.is_some() {
            defaults.slack
        } else {
            config.within_or(&SLACK, 0.01..=1e3, defaults.slack)?
        },
        deadline: deadline.map(|deadline| deadline.as_secs_f64()),
        budget: config.within(&BUDGET, 1e-9..=1e18)?,
    };
    let workload = match &drafts[..] {
        [] => "generated orders".to_owned(),
        [only] => only.name.clone(),
        several => format!("{} workflows", several.len()),
    };
    let scenario = Scenario::new(providers, drafts, conditions)?;
    scenario.shortfalls().for_each(|shortfall| config.note(explain(&shortfall)));
    Ok((scenario, workload, tasks))
}

fn explain(shortfall: &Shortfall) -> String {
    let [deadline, budget, seconds, cost] =
        [shortfall.deadline, shortfall.budget, shortfall.seconds, shortfall.cost].map(number);
    let why = if shortfall.seconds > shortfall.deadline {
        format!("it can be promised in {seconds} s, for {cost}, and its deadline is {deadline} s")
    } else {
        format!("its deadline of {deadline} s costs {cost}, and its budget is {budget}")
    };
    format!("contract-net will decline {}: on the idle grid {why}; see --deadline and --budget", shortfall.name)
}
