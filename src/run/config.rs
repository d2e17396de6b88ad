//! Settings from flags and files. Reading one validates it and records it in the resolved config.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use toml::{Spanned, Table, Value};

use super::checkpoint::Header;
use super::kept_config::{self, WRITTEN_IN};
use super::keys::{self, Form, Key};
use super::setting::Setting;
use super::{FORMAT, KINDS, Kind, check_format};
use crate::engine::Weights;
use crate::input::{parse_toml, read_text};
use crate::{Error, Result};

pub(super) const CONFIG_LIMIT_MIB: u64 = 16;

/// A line of a file.
pub(super) type Place = (PathBuf, usize);

#[derive(Clone)]
struct Given {
    key: &'static Key,
    value: Value,
    /// `None` for a flag.
    place: Option<Place>,
    was_read: bool,
    /// It names a program, in a run's folder that this user has not signed.
    is_foreign: bool,
}

/// The settings of a run.
///
/// ```
/// let mut config = dividend::run::Config::new("maze")?;
/// config.set("size", 51)?.set("algo", "ps-v4")?;
/// assert!(config.set("sise", 51).is_err());
/// # Ok::<(), dividend::Error>(())
/// ```
#[derive(Clone)]
pub struct Config {
    kind: &'static Kind,
    /// Of the file that it was read from.
    format: u32,
    given: Vec<Given>,
    resolved: Table,
    notes: Vec<String>,
    /// The policy of the run that `init` names, once rank 0 has read it.
    initial_policy: Option<Weights>,
}

/// Keys may be typed in any case, and with `_` for `-`.
pub(super) fn key_name(typed: &str) -> String {
    typed.to_lowercase().replace('_', "-")
}

/// A TOML file's top-level entries in order, each with its place.
pub(super) fn entries(text: &str, path: &Path) -> Result<Vec<(String, Value, Place)>> {
    let table: std::collections::BTreeMap<Spanned<String>, Value> = parse_toml(text, path)?;
    let mut entries = Vec::from_iter(table);
    entries.sort_by_key(|(name, _)| name.span().start);
    let mut counted = (0, 1);
    let locate = |(name, value): (Spanned<String>, Value)| {
        counted = (name.span().start, counted.1 + text[counted.0..name.span().start].matches('\n').count());
        (key_name(name.get_ref()), value, (path.to_owned(), counted.1))
    };
    Ok(entries.into_iter().map(locate).collect())
}

/// A value as it would be typed after a flag.
pub(super) fn as_typed(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(as_typed).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// A list's items, or a single value as a list of one.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn located(place: Option<&Place>, cause: impl Display) -> Error {
    place.map_or_else(|| Error::input(&cause), |(path, line)| Error::at_line(path, *line, &cause))
}

impl Config {
    /// No settings yet, for one of the [`KINDS`] of problem.
    pub fn new(problem: &str) -> Result<Self> {
        let kind = KINDS
            .iter()
            .chain([&super::custom::KIND])
            .find(|kind| kind.name.eq_ignore_ascii_case(problem))
            .ok_or_else(|| {
                let names: Vec<_> = KINDS.iter().map(|kind| kind.name).collect();
                Error::Input(format!("unknown problem `{problem}`: expected one of {}", names.join(", ")))
            })?;
        Ok(Self {
            kind,
            format: FORMAT,
            given: Vec::new(),
            resolved: Table::new(),
            notes: Vec::new(),
            initial_policy: None,
        })
    }

    /// Reads a config file. It need not name its problem if `problem` does.
    pub fn from_file(path: &Path, problem: Option<&str>) -> Result<Self> {
        Self::from_entries(entries(&read_text(path, CONFIG_LIMIT_MIB)?, path)?, path, problem)
    }

    /// The names and values of flags, laid over a config file if there is one.
    pub fn from_flags(problem: &str, file: Option<&Path>, flags: &[(String, String)]) -> Result<Self> {
        let mut config = Self::new(problem)?;
        flags.iter().try_for_each(|(name, value)| config.set(name, value).map(drop))?;
        file.into_iter().try_fold(config, |config, file| Ok(config.over_run(Self::from_file(file, Some(problem))?)))
    }

    /// Lays these settings over what may be a run's. A budget among them is to be used up, although the run's own
    /// may only have been a limit.
    fn over_run(self, base: Self) -> Self {
        let has_budget = self.given_keys().any(|key| key.is_among(&[keys::STEPS, keys::EPISODES, keys::ROUNDS]));
        self.over(base.only(|key| !has_budget || key.name != keys::UNTIL_CONVERGED.name))
    }

    pub(super) fn from_toml(text: &str, path: &Path) -> Result<Self> {
        Self::from_entries(entries(text, path)?, path, None)
    }

    pub(super) fn from_entries(
        mut entries: Vec<(String, Value, Place)>,
        path: &Path,
        problem: Option<&str>,
    ) -> Result<Self> {
        let mut version = FORMAT;
        if let Some((_, format, place)) = entries.iter().find(|(name, ..)| name == "format").cloned() {
            let format = as_typed(&format).parse();
            let format = format.map_err(|_| located(Some(&place), "`format` must be a version number"))?;
            check_format(path, format)?;
            super::migrate::config(format, &mut entries, &place);
            version = format;
        }
        let entry = |wanted: &str| entries.iter().find(|(name, ..)| name == wanted);
        let mut config = match (entry("problem"), problem) {
            (Some((_, named, place)), Some(problem)) if !as_typed(named).eq_ignore_ascii_case(problem) => {
                return Err(located(Some(place), format!("this config is for {named}, not for {problem}")));
            }
            (Some((_, named, place)), _) => Self::new(&as_typed(named)).map_err(|cause| located(Some(place), cause))?,
            (None, Some(problem)) => Self::new(problem)?,
            (None, None) => return Err(Error::in_file(path, "a line such as `problem = \"maze\"` is missing")),
        };
        let written_in = entry(WRITTEN_IN).map(|(_, folder, _)| PathBuf::from(as_typed(folder)));
        let is_setting = |name: &str| !["format", "problem", WRITTEN_IN].contains(&name);
        for (name, value, place) in entries.into_iter().filter(|(name, ..)| is_setting(name)) {
            config.give(&name, value, Some(place))?;
        }
        config.format = version;
        config.follow_move(written_in.as_deref(), &path.with_file_name(""));
        Ok(config)
    }

    /// Points the paths of a run's config at the files that have been moved or copied along with its `folder`.
    fn follow_move(&mut self, written_in: Option<&Path>, folder: &Path) {
        for Given { key, value, .. } in self.given.iter_mut().filter(|given| given.key.is_path()) {
            let follow = |value: &mut Value| {
                let file = PathBuf::from(as_typed(value));
                // A program is trusted by its old path, so it is not exchanged while that is there.
                let moved = match written_in {
                    _ if file.is_relative() || key.form == Form::Program && file.exists() => None,
                    Some(written_in) => kept_config::moved_along(&file, written_in, folder),
                    None if self.format == 1 && !file.exists() => kept_config::found_nearby(&file, folder),
                    None => None,
                };
                moved.into_iter().for_each(|moved| *value = moved.display().to_string().into());
            };
            match value {
                Value::Array(paths) => paths.iter_mut().for_each(follow),
                path => follow(path),
            }
        }
    }

    pub(super) fn format(&self) -> u32 {
        self.format
    }

    pub(super) fn has_paths(&self) -> bool {
        self.given.iter().any(|given| given.key.is_path() && as_typed(&given.value).contains('/'))
    }

    /// A setting's value as it would be typed, if it is given.
    pub(super) fn typed(&self, key: &Key) -> Option<String> {
        self.given.iter().find(|given| given.key.name == key.name).map(|given| as_typed(&given.value))
    }

    /// Makes it an error to ask for this setting, unless another config gives it too.
    pub(super) fn distrust(&mut self, name: &str) {
        self.given.iter_mut().filter(|given| given.key.name == name).for_each(|given| given.is_foreign = true);
    }

    fn check_trust(&self, key: &Key) -> Result<()> {
        let foreign = || self.given.iter().filter(|given| given.is_foreign);
        if !foreign().any(|given| given.key.name == key.name) {
            return Ok(());
        }
        let flags = Vec::from_iter(foreign().map(|given| format!("--{}", given.key.name))).join(" and ");
        let cause =
            format!("this would run code, and the run is not signed by you: if you trust it, give {flags} yourself");
        Err(self.fault(key, cause))
    }

    /// The problem.
    pub fn kind(&self) -> &'static Kind {
        self.kind
    }

    /// Gives a setting as its flag would.
    pub fn set(&mut self, name: &str, value: impl Display) -> Result<&mut Self> {
        self.give(name, value.to_string().into(), None)?;
        Ok(self)
    }

    pub(super) fn give(&mut self, name: &str, mut value: Value, place: Option<Place>) -> Result<()> {
        let Some(key) = self.kind.keys().find(|key| key.name == name) else {
            let likeness = |key: &&Key| strsim::jaro(key.name, name);
            let nearest =
                self.kind.keys().filter(|key| likeness(key) > 0.8).max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
            let hint = nearest.map_or(String::new(), |key| format!(" (did you mean `{}`?)", key.name));
            return Err(located(place.as_ref(), format!("`{name}` is not a setting of {}{hint}", self.kind.name)));
        };
        if let Some(rival) =
            self.given.iter().find(|given| given.key.excludes(key) || given.key.name == name && place.is_some())
        {
            return Err(located(place.as_ref(), format!("give either `{}` or `{name}`, not both", rival.key.name)));
        }
        let folder = place.as_ref().map_or(PathBuf::new(), |(file, _)| file.with_file_name(""));
        let rooted = |path: &Value| Value::from(folder.join(as_typed(path)).display().to_string());
        if key.form == Form::Path || key.form == Form::Program && as_typed(&value).contains('/') {
            value = rooted(&value);
        } else if key.form == Form::Paths {
            let earlier =
                self.given.iter().filter(|given| given.key.name == name).flat_map(|given| items(&given.value));
            value = Value::Array(earlier.cloned().chain(items(&value).iter().map(rooted)).collect());
        }
        self.given.retain(|given| given.key.name != name);
        self.given.push(Given { key, value, place, was_read: false, is_foreign: false });
        Ok(())
    }

    /// Lays these settings over `base`. Each displaces its rivals there.
    pub fn over(mut self, base: Self) -> Self {
        let is_displaced =
            |old: &Given| self.given.iter().any(|new| new.key.name == old.key.name || new.key.excludes(old.key));
        let kept: Vec<_> = base.given.into_iter().filter(|old| !is_displaced(old)).collect();
        self.given.extend(kept);
        self
    }

    /// The config of a run that began with `header`, with these changes to its budget, threads and files' places.
    /// Edits to the run's `config.toml` count as such changes.
    pub(super) fn continuing(mut self, header: &Header, run: &Path) -> Result<Self> {
        let stored = kept_config::parse(run, super::folder::CHECKPOINT, &header.config)?;
        if stored.kind.name != self.kind.name {
            return Err(Error::in_file(run, format!("this run is of {}", stored.kind.name)));
        }
        let edits = kept_config::edits(run, &stored, header.totals.rounds)?;
        self = self.over(edits);
        let may_change = |key: &Key| key.is_among(keys::BUDGET) || key.is_path();
        if let Some(key) = self.given_keys().find(|key| !may_change(key) && self.typed(key) != stored.typed(key)) {
            let before = stored.typed(key).map_or("without it".to_owned(), |value| format!("with {value:.80}"));
            return Err(self.fault(key, format!("cannot change once a run has begun, and this one began {before}")));
        }
        let extends = self.given_keys().any(|key| key.is_among(&[keys::STEPS, keys::EPISODES]));
        Ok(self.over_run(stored.only(|key| !extends || !key.is_among(&[keys::ROUNDS, keys::TIME_LIMIT]))))
    }

    /// Keeps only the settings that `is_kept` picks.
    pub(super) fn only(mut self, is_kept: impl Fn(&Key) -> bool) -> Self {
        self.given.retain(|given| is_kept(given.key));
        self
    }

    pub(super) fn given_keys(&self) -> impl Iterator<Item = &'static Key> {
        self.given.iter().map(|given| given.key)
    }

    /// An error about `key`'s value that says where it was given.
    pub(super) fn fault(&self, key: &Key, cause: impl Display) -> Error {
        match self.given.iter().find(|given| given.key.name == key.name) {
            Some(Given { value, place: None, .. }) => {
                Error::Input(format!("--{} {}: {cause}", key.name, as_typed(value)))
            }
            Some(Given { place, .. }) if key.form == Form::Tables => {
                located(place.as_ref(), format!("[[{}]]: {cause}", key.name))
            }
            Some(Given { value, place, .. }) => located(place.as_ref(), format!("{} = {value}: {cause}", key.name)),
            None => Error::input(cause),
        }
    }

    fn take(&mut self, key: &Key) -> Option<Value> {
        let given = self.given.iter_mut().find(|given| given.key.name == key.name)?;
        given.was_read = true;
        self.resolved.insert(key.name.to_owned(), given.value.clone());
        Some(given.value.clone())
    }

    pub(super) fn get<T: Setting>(&mut self, key: &Key) -> Result<Option<T>> {
        self.check_trust(key)?;
        let parsed = self.take(key).map(|value| T::parse(as_typed(&value).trim())).transpose();
        Ok(parsed.map_err(|cause| self.fault(key, cause))?.map(|value| self.record(key, value)))
    }

    pub(super) fn get_or<T: Setting>(&mut self, key: &Key, default: T) -> Result<T> {
        let value = self.get(key)?.unwrap_or(default);
        Ok(self.record(key, value))
    }

    pub(super) fn within<T: Setting + PartialOrd>(&mut self, key: &Key, range: RangeInclusive<T>) -> Result<Option<T>> {
        match self.get::<T>(key)? {
            Some(value) if value < *range.start() => {
                Err(self.fault(key, format!("must be at least {}", as_typed(&range.start().to_value()))))
            }
            Some(value) if value > *range.end() => {
                Err(self.fault(key, format!("past the limit of {}", as_typed(&range.end().to_value()))))
            }
            value => Ok(value),
        }
    }

    pub(super) fn within_or<T: Setting + PartialOrd>(
        &mut self,
        key: &Key,
        range: RangeInclusive<T>,
        default: T,
    ) -> Result<T> {
        let value = self.within(key, range)?.unwrap_or(default);
        Ok(self.record(key, value))
    }

    pub(super) fn paths(&mut self, key: &Key) -> Result<Vec<PathBuf>> {
        let Some(value) = self.take(key) else { return Ok(Vec::new()) };
        let paths =
            items(&value).iter().map(|path| PathBuf::parse(&as_typed(path))).collect::<std::result::Result<_, _>>();
        let paths = paths.map_err(|cause| self.fault(key, cause))?;
        Ok(self.record(key, paths))
    }

    pub(super) fn tables<T: serde::de::DeserializeOwned>(&mut self, key: &Key) -> Result<Option<Vec<T>>> {
        let Some(tables) = self.take(key) else { return Ok(None) };
        let read = |(number, table): (usize, &Value)| {
            let fault =
                |cause: toml::de::Error| format!("number {number}: {}", cause.to_string().trim().replace('\n', " "));
            table.clone().try_into().map_err(|cause| self.fault(key, fault(cause)))
        };
        (1..).zip(items(&tables)).map(read).collect::<Result<_>>().map(Some)
    }

    pub(super) fn record<T: Setting>(&mut self, key: &Key, value: T) -> T {
        self.resolved.insert(key.name.to_owned(), value.to_value());
        value
    }

    /// Leaves a setting out of the resolved config, because it does not define the run.
    pub(super) fn forget(&mut self, key: &Key) {
        self.resolved.remove(key.name);
    }

    /// Takes over what has been read from `read`, if reading the same from this config would give the same.
    pub(super) fn skip_reading(&mut self, read: &Self) -> bool {
        let agrees = |theirs: &Given| {
            let own = self.given.iter().find(|own| own.key.name == theirs.key.name);
            own.is_some_and(|own| !theirs.was_read || own.value == theirs.value)
        };
        if self.given.len() != read.given.len() || !read.given.iter().all(agrees) {
            return false;
        }
        for own in &mut self.given {
            own.was_read = read.given.iter().any(|theirs| theirs.was_read && theirs.key.name == own.key.name);
        }
        self.resolved = read.resolved.clone();
        true
    }

    /// Whether a setting that was read names the file `path`.
    pub(super) fn reads(&self, path: &Path) -> bool {
        self.resolved.values().flat_map(items).any(|value| value.as_str() == path.to_str())
    }

    /// Every setting that was read, defaults included.
    pub(crate) fn resolved(&self) -> String {
        format!("format = {FORMAT}\nproblem = \"{}\"\n{}", self.kind.name, self.resolved)
    }

    pub(super) fn set_initial_policy(&mut self, policy: Weights) {
        self.initial_policy = Some(policy);
    }

    pub(super) fn initial_policy(&self) -> Option<&Weights> {
        self.initial_policy.as_ref()
    }

    /// For the learner that starts from it. One that leaves it here cannot.
    pub(super) fn take_initial_policy(&mut self) -> Option<Weights> {
        self.initial_policy.take()
    }

    /// Something that the user should know.
    pub(super) fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    /// The notes so far, and one for each setting that nothing has read.
    pub(super) fn take_notes(&mut self) -> Vec<String> {
        let unread = self.given.iter().filter(|given| !given.was_read);
        self.notes.extend(unread.map(|given| format!("`{}` has no effect here", given.key.name)));
        std::mem::take(&mut self.notes)
    }
}
