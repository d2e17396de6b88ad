//! Reads an experiment file, and spells out its cells.

use std::path::Path;

use serde::Deserialize;
use toml::{Table, Value};

use super::ExperimentOptions;
use crate::engine::Network;
use crate::input::read_text;
use crate::run::config::{CONFIG_LIMIT_MIB, Place, as_typed, entries, key_name};
use crate::run::keys::{INTERVAL, INTERVAL_STEPS, OUT, SEED, WORKERS};
use crate::run::{Config, Kind};
use crate::{Error, Result};

const MAX_CELLS: usize = 100_000;
pub(super) const VARIANT: &str = "variant";

/// One run of the grid.
pub(super) struct Cell {
    /// Its value on each of the design's axes.
    pub place: Vec<String>,
    pub config: Config,
    /// The sequential run that its speed is measured against.
    pub baseline: Option<Config>,
}

pub(super) struct Design {
    pub title: String,
    pub text: String,
    pub kind: &'static Kind,
    /// The names of the axes. `seed` is the last, if it is one.
    pub axes: Vec<String>,
    pub cells: Vec<Cell>,
    /// The metrics that must stay close to the baseline's, each with whether more is better.
    pub quality: Vec<(&'static str, bool)>,
    /// The share by which they may be worse.
    pub tolerance: f64,
    /// The value of the first of them that counts as good enough, instead of the baseline's.
    pub target: Option<f64>,
    pub rivals: Vec<String>,
    /// Further metrics whose learning curves are drawn.
    pub curves: Vec<String>,
    pub network: Network,
    /// Whether the report draws the first seed's policies.
    pub pictures: bool,
    /// Whether the runs' times are measured, so that each must have the cluster to itself.
    pub is_timed: bool,
}

/// The `[network]` table of an experiment file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NetworkTable {
    latency: String,
    gigabits: f64,
}

impl NetworkTable {
    fn read(self) -> std::result::Result<Network, String> {
        let gigabits = Some(self.gigabits).filter(|gigabits| *gigabits > 0.0).ok_or("gigabits must be above 0")?;
        Ok(Network { latency_seconds: crate::run::parse_duration(&self.latency)?.as_secs_f64(), gigabits })
    }
}

/// A name, and for each of its values a label and the settings that it stands for.
type Axis = (String, Vec<(String, Config)>);

/// The entries of the file that are not yet understood. Those left at the end are settings.
struct Entries(Vec<(String, Value, Place)>);

impl Entries {
    fn take<T: for<'de> Deserialize<'de>>(&mut self, name: &str) -> Result<Option<(T, Place)>> {
        let Some(index) = self.0.iter().position(|(other, ..)| other == name) else { return Ok(None) };
        let (_, value, place) = self.0.remove(index);
        let value =
            value.try_into().map_err(|cause: toml::de::Error| fault(&place, format!("{name}: {}", cause.message())))?;
        Ok(Some((value, place)))
    }
}

fn fault((path, line): &Place, cause: impl std::fmt::Display) -> Error {
    Error::at_line(path, *line, cause)
}

fn settings(kind: &Kind, table: impl IntoIterator<Item = (String, Value)>, place: &Place) -> Result<Config> {
    let mut config = Config::new(kind.name)?;
    table.into_iter().try_for_each(|(name, value)| config.give(&key_name(&name), value, Some(place.clone())))?;
    Ok(config)
}

fn grid_axis(kind: &Kind, name: &str, values: Value, place: &Place) -> Result<Axis> {
    let Some(values) = values.as_array().filter(|values| !values.is_empty()) else {
        return Err(fault(place, format!("in the grid, `{name}` must be a list of values")));
    };
    let point = |value: &Value| Ok((as_typed(value), settings(kind, [(name.to_owned(), value.clone())], place)?));
    Ok((key_name(name), values.iter().map(point).collect::<Result<_>>()?))
}

impl Design {
    pub fn read(file: &Path, options: &ExperimentOptions) -> Result<Self> {
        let text = read_text(file, CONFIG_LIMIT_MIB)?;
        let mut entries = Entries(entries(&text, file)?);
        let title = entries
            .take("title")?
            .map_or_else(|| file.file_stem().unwrap_or_default().display().to_string(), |(title, _)| title);
        let [grid, quick, baseline] = ["grid", "quick", "baseline"].map(|name| entries.take::<Table>(name));
        let (variants, network) = (entries.take::<Vec<Table>>(VARIANT)?, entries.take("network")?);
        let [quality, rivals, curves] = ["quality", "rivals", "curves"].map(|name| entries.take::<Vec<String>>(name));
        let target = entries.take("target")?.map(|(target, _)| target);
        let pictures = entries.take("pictures")?.is_some_and(|(pictures, _)| pictures);
        let tolerance = match entries.take("tolerance")? {
            Some((share, place)) if !(0.0..=1.0).contains(&share) => {
                return Err(fault(&place, "tolerance must be from 0 to 1"));
            }
            given => given.map_or(0.05, |(share, _)| share),
        };
        let timed = entries.take("timed")?.map(|(timed, _)| timed);
        let base = Config::from_entries(entries.0, file, None)?;
        let kind = base.kind();

        let mut axes =
            Vec::from_iter(variants.map(|(variants, place)| variant_axis(kind, variants, &place)).transpose()?);
        if let Some((grid, place)) = grid? {
            grid.into_iter()
                .try_for_each(|(name, values)| grid_axis(kind, &name, values, &place).map(|axis| axes.push(axis)))?;
        }
        let mut overrides = Config::from_flags(kind.name, None, &options.settings)?;
        if options.quick {
            let (quick, place) = quick?.ok_or_else(|| Error::in_file(file, "--quick needs a [quick] table"))?;
            let (lists, single): (Vec<_>, Vec<_>) = quick.into_iter().partition(|(_, value)| value.is_array());
            for (name, values) in lists {
                let axis = grid_axis(kind, &name, values, &place)?;
                axes.retain(|(name, _)| *name != axis.0);
                axes.push(axis);
            }
            overrides = overrides.over(settings(kind, single, &place)?);
        }
        axes.retain(|(name, _)| overrides.given_keys().all(|key| key.name != name));
        axes.sort_by_key(|(name, _)| name == SEED.name);
        if base.given_keys().chain(overrides.given_keys()).any(|key| key.name == OUT.name) {
            return Err(Error::in_file(file, "an experiment's folder is given with --out, not as a setting"));
        }

        let baseline = baseline?.map(|(table, place)| settings(kind, table, &place)).transpose()?;
        let has_baseline = baseline.is_some();
        let cells = cells(&axes, &base, &overrides, baseline)
            .ok_or_else(|| Error::in_file(file, format!("past the limit of {MAX_CELLS} runs")))?;
        // A cell with one worker is its own baseline, unless the file says how that differs.
        let has_one_worker = |cell: &Cell| cell.config.typed(&WORKERS).is_some_and(|workers| workers == "1");
        let has_speedups = has_baseline || cells.iter().any(|cell| cell.baseline.is_some() && !has_one_worker(cell));
        let known_quality = |name: &str| kind.quality.iter().copied().find(|(other, _)| *other == name);
        Ok(Self {
            title,
            text,
            kind,
            axes: axes.into_iter().map(|(name, _)| name).collect(),
            cells,
            quality: choose(quality?, "a measure of quality", known_quality)?.unwrap_or_else(|| kind.quality.to_vec()),
            tolerance,
            target,
            curves: curves?.map(|(names, _)| names).unwrap_or_default(),
            pictures,
            is_timed: timed.unwrap_or(has_speedups || target.is_some()),
            rivals: choose(rivals?, "a heuristic", |name| kind.heuristics.contains(&name).then(|| name.to_owned()))?
                .unwrap_or_default(),
            network: network.map_or(Ok(Network::PAPER), |(table, place)| {
                NetworkTable::read(table).map_err(|cause| fault(&place, cause))
            })?,
        })
    }
}

fn choose<T>(
    names: Option<(Vec<String>, Place)>,
    what: &str,
    find: impl Fn(&str) -> Option<T>,
) -> Result<Option<Vec<T>>> {
    let Some((names, place)) = names.filter(|(names, _)| !names.is_empty()) else { return Ok(None) };
    names
        .iter()
        .map(|name| find(name).ok_or_else(|| fault(&place, format!("`{name}` is not {what} of this problem"))))
        .collect::<Result<_>>()
        .map(Some)
}

fn variant_axis(kind: &Kind, variants: Vec<Table>, place: &Place) -> Result<Axis> {
    let mut points: Vec<(String, Config)> = Vec::new();
    for mut table in variants {
        let name = table.remove("name").or_else(|| table.get("algo").cloned()).as_ref().map(as_typed);
        let name = name.filter(|name| points.iter().all(|(other, _)| other != name));
        points.push((
            name.ok_or_else(|| fault(place, "each [[variant]] needs a `name` of its own"))?,
            settings(kind, table, place)?,
        ));
    }
    if points.is_empty() { Err(fault(place, "there is no variant")) } else { Ok((VARIANT.to_owned(), points)) }
}

/// Every combination of the axes' values, the last axis changing fastest.
fn cells(axes: &[Axis], base: &Config, overrides: &Config, baseline: Option<Config>) -> Option<Vec<Cell>> {
    let count = axes
        .iter()
        .try_fold(1usize, |count, (_, points)| count.checked_mul(points.len()))
        .filter(|&count| count <= MAX_CELLS)?;
    let is_interval = |name: &str| name == INTERVAL.name || name == INTERVAL_STEPS.name;
    let varies_workers = axes
        .iter()
        .flat_map(|(_, points)| points)
        .any(|(_, point)| point.given_keys().any(|key| key.name == WORKERS.name));
    let mut sequential = baseline.or_else(|| varies_workers.then(|| base.clone().only(|_| false)));
    if let Some(sequential) = &mut sequential {
        sequential.set(WORKERS.name, 1).expect("every problem has workers");
    }
    let cell = |mut index: usize| {
        let mut points: Vec<_> = axes
            .iter()
            .rev()
            .map(|(_, points)| {
                let point = &points[index % points.len()];
                index /= points.len();
                point
            })
            .collect();
        points.reverse();
        let config =
            overrides.clone().over(points.iter().fold(base.clone(), |config, (_, point)| point.clone().over(config)));
        // One worker has nothing to exchange, so all intervals share a baseline.
        let baseline =
            sequential.clone().map(|sequential| sequential.over(config.clone().only(|key| !is_interval(key.name))));
        Cell { place: points.iter().map(|(label, _)| label.clone()).collect(), config, baseline }
    };
    Some((0..count).map(cell).collect())
}
