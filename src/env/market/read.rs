//! Reads an order from WfFormat or from TOML.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value as Json;
use toml::{Spanned, Value};

use super::{Draft, DraftTask, Priorities, Terms};
use crate::input::time::{duration, number};
use crate::input::{check_room, json_fault, line_at, parse_toml};
use crate::{Error, Result};

impl Draft {
    /// Parses and checks an order. `path` names the file in errors, and the order if it has no name.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let is_json = text.trim_start().starts_with('{') || path.extension().is_some_and(|ending| ending == "json");
        let (mut draft, offsets) = if is_json { from_json(text, path) } else { from_toml(text, path) }?;
        if draft.name.is_empty() {
            draft.name = path.file_stem().unwrap_or_default().display().to_string();
        }
        match draft.graph() {
            Ok(_) => Ok(draft),
            Err((place, cause)) => {
                let named = || Some(offset_of(text, &draft.tasks.get(place)?.name));
                let offset = offsets.get(place).copied().or_else(named).unwrap_or(0);
                Err(Error::at_line(path, line_at(text, offset), cause))
            }
        }
    }
}

/// Where JSON gives a task's name as the value of a key, and not in a list of parents or children.
fn offset_of(text: &str, name: &str) -> usize {
    let quoted = Json::from(name).to_string();
    text.match_indices(&quoted).map(|(at, _)| at).find(|&at| text[..at].trim_end().ends_with(':')).unwrap_or(0)
}

#[derive(Deserialize)]
struct Instance {
    workflow: Workflow,
}

/// From version 1.5 on, the graph and the run times are apart. Up to 1.2, tasks are called jobs.
#[derive(Deserialize)]
struct Workflow {
    specification: Option<Part>,
    #[serde(default)]
    execution: Part,
    #[serde(default, alias = "jobs")]
    tasks: Vec<JsonTask>,
}

#[derive(Default, Deserialize)]
struct Part {
    #[serde(default)]
    tasks: Vec<JsonTask>,
}

#[derive(Deserialize)]
struct JsonTask {
    id: Option<String>,
    name: Option<String>,
    #[serde(default)]
    parents: Vec<String>,
    #[serde(default)]
    children: Vec<String>,
    #[serde(rename = "runtimeInSeconds")]
    seconds: Option<Json>,
    /// Its name up to version 1.3. Files of 1.4 may have both.
    runtime: Option<Json>,
}

fn from_json(text: &str, path: &Path) -> Result<(Draft, Vec<usize>)> {
    // At worst, each object is a task, and each comma adds a value.
    let count = |mark| memchr::memchr_iter(mark, text.as_bytes()).count();
    check_room(path, text.len() + 2 * size_of::<JsonTask>() * count(b'{') + size_of::<Json>() * count(b','))?;
    let Instance { workflow } = serde_json::from_str(text)
        .map_err(|cause| Error::at_line(path, cause.line(), format!("not WfFormat: {}", json_fault(&cause))))?;
    let fault = |name: &str, cause: String| Error::at_line(path, line_at(text, offset_of(text, name)), cause);
    let (is_split, listed) = workflow.specification.map_or((false, workflow.tasks), |part| (true, part.tasks));
    // Older files refer to tasks by name or by id.
    let reference = listed.iter().find_map(|task| task.parents.first().or(task.children.first()));
    let goes_by_id = is_split || listed.iter().any(|task| task.id.as_ref() == reference && reference.is_some());
    let key = |task: &'_ JsonTask| {
        let (first, second) = if goes_by_id { (&task.id, &task.name) } else { (&task.name, &task.id) };
        first.clone().or_else(|| second.clone()).unwrap_or_default()
    };
    let executed: HashMap<String, &JsonTask> = workflow.execution.tasks.iter().map(|task| (key(task), task)).collect();
    let mut tasks = Vec::new();
    for task in &listed {
        let name = key(task);
        let JsonTask { seconds, runtime, .. } = executed.get(&name).copied().unwrap_or(task);
        let seconds = seconds.as_ref().or(runtime.as_ref());
        let seconds = seconds.and_then(|seconds| seconds.as_f64().or_else(|| number(seconds.as_str()?)));
        let seconds = seconds.ok_or_else(|| fault(&name, format!("task {name:?} has no runtimeInSeconds")))?;
        tasks.push(DraftTask { name, seconds, kind: None, parents: task.parents.clone() });
    }
    let place_of: HashMap<String, usize> = listed.iter().map(key).zip(0..).collect();
    for (name, child) in listed.iter().flat_map(|task| task.children.iter().map(|child| (key(task), child))) {
        let unknown = || fault(&name, format!("task {name:?} has the child {child:?}, which is not a task"));
        tasks[*place_of.get(child).ok_or_else(unknown)?].parents.push(name);
    }
    Ok((Draft { tasks, ..Draft::default() }, Vec::new()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct File {
    #[serde(default)]
    name: String,
    deadline: Option<Spanned<Value>>,
    budget: Option<Spanned<f64>>,
    weights: Option<Spanned<Priorities>>,
    min_quality: Option<Spanned<f64>>,
    min_reliability: Option<Spanned<f64>>,
    #[serde(default, alias = "tasks")]
    task: Vec<Spanned<TomlTask>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TomlTask {
    #[serde(alias = "id")]
    name: String,
    runtime: Option<Value>,
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default)]
    parents: Vec<String>,
}

fn seconds(value: &Value) -> Option<f64> {
    value.as_str().map_or_else(|| number(&value.to_string()), |text| Some(duration(text)?.as_secs_f64()))
}

fn from_toml(text: &str, path: &Path) -> Result<(Draft, Vec<usize>)> {
    let file: File = parse_toml(text, path)?;
    let fault = |offset: usize, cause: &str| Error::at_line(path, line_at(text, offset), cause);
    let within = |value: Option<Spanned<f64>>, range: std::ops::RangeInclusive<f64>, cause: &str| match value {
        Some(value) if !range.contains(value.get_ref()) => Err(fault(value.span().start, cause)),
        value => Ok(value.map(Spanned::into_inner)),
    };
    let minimum = |value| Ok::<_, Error>(within(value, 0.0..=1.0, "a minimum is from 0 to 1")?.unwrap_or(0.0) as f32);
    let deadline = file.deadline.map(|time| Spanned::new(time.span(), seconds(time.get_ref()).unwrap_or(f64::NAN)));
    let weights = file.weights.unwrap_or_else(|| Spanned::new(0..0, Priorities::default()));
    let Priorities { time, price, quality, reliability } = *weights.get_ref();
    let each = [time, price, quality, reliability];
    if !each.iter().all(|weight| (0.0..=1e9).contains(weight)) || each == [0.0; 4] {
        return Err(fault(weights.span().start, "weights are from 0 to 1e9, and not all 0"));
    }
    let terms = Terms {
        deadline: within(deadline, 1e-3..=1e10, "the deadline must be a time above 0, such as 5400 or \"1h 30m\"")?,
        budget: within(file.budget, 1e-9..=1e18, "the budget must be above 0")?,
        weights: weights.into_inner(),
        min_quality: minimum(file.min_quality)?,
        min_reliability: minimum(file.min_reliability)?,
    };
    let offsets: Vec<usize> = file.task.iter().map(|task| task.span().start).collect();
    let task = |(task, &offset): (Spanned<TomlTask>, &usize)| {
        let TomlTask { name, runtime, kind, parents } = task.into_inner();
        let missing =
            || fault(offset, &format!("task {name:?} needs a runtime, such as 90, \"1m 30s\" or \"0:01:30\""));
        Ok(DraftTask { seconds: runtime.as_ref().and_then(seconds).ok_or_else(missing)?, name, kind, parents })
    };
    let tasks = file.task.into_iter().zip(&offsets).map(task).collect::<Result<_>>()?;
    Ok((Draft { name: file.name, tasks, terms }, offsets))
}
