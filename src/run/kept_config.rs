//! The config in a run's folder. It may be someone else's, it may have been edited, and the folder may have moved.

use std::path::{Component, Path, PathBuf};

use toml::Value;

use super::config::{as_typed, entries};
use super::folder::{CONFIG, Folder, HISTORY};
use super::keys::{BUDGET, Key, PROGRAMS, ROUNDS, TIME_LIMIT};
use super::{Config, FORMAT};
use crate::{Error, Result, trust};

/// The line that says where the file was when its paths were right.
pub(super) const WRITTEN_IN: &str = "written-in";

/// Whether a setting makes code run which is not Gymnasium's, or not under the usual Python.
fn names_program(name: &str, value: &Value) -> bool {
    let text = as_typed(value);
    match name {
        "python" => {
            let version = text.strip_prefix("/usr/bin/").unwrap_or(&text).strip_prefix("python");
            !version.is_some_and(|version| version.chars().all(|letter| letter.is_ascii_digit() || letter == '.'))
        }
        "id" => text.contains(':'),
        // Some environments take the id of another, whose module they import.
        "env-args" => serde_json::from_str::<serde_json::Map<_, _>>(&text)
            .is_ok_and(|arguments| arguments.values().any(|value| value.as_str().is_some_and(|id| id.contains(':')))),
        _ => PROGRAMS.contains(&name),
    }
}

/// Each setting of `text` that names a program, with the line that is signed for it.
fn programs(text: &str, path: &Path) -> Result<Vec<(String, String)>> {
    let programs = entries(text, path)?.into_iter().filter(|(name, value, _)| names_program(name, value));
    Ok(programs.map(|(name, value, _)| (name.clone(), format!("{name} = {value}"))).collect())
}

/// Writes a resolved config, and signs the programs in it, which the user has chosen or allowed. Returns a note if
/// they cannot be signed.
pub(super) fn write(folder: &Folder, text: &str) -> Result<Option<String>> {
    let path = folder.path().join(CONFIG);
    let programs = programs(text, &path)?;
    let signatures: std::io::Result<String> =
        programs.iter().map(|(_, line)| trust::sign(folder.path(), line)).collect();
    if let Some(signatures) = signatures.as_ref().ok().filter(|_| !programs.is_empty()) {
        folder.write(trust::SIGNATURE, signatures)?;
    }
    let has_paths = Config::from_toml(text, &path)?.has_paths();
    let place = Value::from(plain(folder.path()).display().to_string());
    folder.write(CONFIG, if has_paths { format!("{WRITTEN_IN} = {place}\n{text}") } else { text.to_owned() })?;
    Ok(signatures.err().map(|cause| format!("the run is not signed, so its programs must be given again: {cause}")))
}

/// Writes a config that a resumed run has changed, and then its checkpoint. A crash between the two leaves the change
/// as an edit, which is followed. In the other order, the earlier config would be.
pub(super) fn change(folder: &Folder, text: &str, write_checkpoint: impl FnOnce() -> Result<()>) -> Result<()> {
    let earlier = std::fs::read(folder.path().join(CONFIG));
    write(folder, text)?;
    write_checkpoint().inspect_err(|_| drop(earlier.map(|earlier| folder.write(CONFIG, earlier))))
}

/// Parses the config `text` that the run's `file` holds. Programs that are not the user's own choice are an error
/// once they are asked for, unless a flag has replaced them.
pub(super) fn parse(run: &Path, file: &str, text: &str) -> Result<Config> {
    let path = run.join(CONFIG);
    let mut config = Config::from_toml(text, &path)?;
    let is_own_original = || config.format() == 1 && trust::was_written_in_place(&run.join(file), &run.join(HISTORY));
    let mut foreign = programs(text, &path)?;
    foreign.retain(|(_, line)| !trust::is_signed(run, line) && !is_own_original());
    foreign.iter().for_each(|(name, _)| config.distrust(name));
    Ok(config)
}

pub(super) fn read(run: &Path) -> Result<Config> {
    let path = super::folder::file_of(run, CONFIG)?;
    parse(run, CONFIG, &crate::input::read_text(&path, super::config::CONFIG_LIMIT_MIB)?)
}

/// What has been changed in a run's `config.toml` since the checkpoint, which has the config `stored` and `rounds`.
pub(super) fn edits(run: &Path, stored: &Config, rounds: u64) -> Result<Config> {
    let path = run.join(CONFIG);
    if !path.exists() {
        return Ok(stored.clone().only(|_| false));
    }
    let written = read(run)?;
    // A run that a clock has ended writes the round that it reached, in place of its time limit.
    let reached = written.typed(&ROUNDS).and_then(|reached| reached.parse().ok());
    let has_mark = reached.is_some_and(|reached: u64| reached <= rounds);
    // Format 1 wrote a new budget to the checkpoint at once, and to the config only at the end of the sitting.
    let changed = |file: &Path| file.metadata().and_then(|file| file.modified()).ok();
    let is_stale = stored.format() < FORMAT && changed(&path) < changed(&run.join(super::folder::CHECKPOINT));
    let is_ours = |key: &Key| {
        has_mark && key.name == ROUNDS.name
            || reached.is_some() && key.name == TIME_LIMIT.name && written.typed(key).is_none()
            || is_stale && (key.is_among(BUDGET) || key.is_path())
    };
    let edits = written.clone().only(|key| written.typed(key) != stored.typed(key) && !is_ours(key));
    // As among flags, a new budget displaces the old one.
    let is_replaced = |key: &Key| {
        edits.given_keys().any(|other| other.excludes(key) || other.is_among(BUDGET) && key.is_among(BUDGET))
    };
    if let Some(key) =
        stored.given_keys().find(|&key| written.typed(key).is_none() && !is_replaced(key) && !is_ours(key))
    {
        let line = format!("{} = {}", key.name, stored.typed(key).unwrap_or_default());
        return Err(Error::in_file(&path, format!("the run began with `{line}`, which is gone: put it back")));
    }
    Ok(edits)
}

/// Absolute and without `..`, but with its symbolic links, since a project moves with those.
fn plain(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in std::path::absolute(path.join(".")).unwrap_or_default().components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}

/// The file that lies beside the config's `folder` as `file` lay beside `written_in`, if the folder has moved and
/// there is one.
pub(super) fn moved_along(file: &Path, written_in: &Path, folder: &Path) -> Option<PathBuf> {
    let (file, folder) = (plain(file), plain(folder));
    let mut roots = written_in.ancestors().zip(folder.ancestors()).filter(|_| folder != written_in);
    roots.find_map(|(old, new)| Some(new.join(file.strip_prefix(old).ok()?))).filter(|moved| moved.exists())
}

/// The same for a file that is gone, where the config does not say where it was written: the one that has the most of
/// its path, in the folders around the config's.
pub(super) fn found_nearby(file: &Path, folder: &Path) -> Option<PathBuf> {
    let (folder, roots) = (plain(folder), Vec::from_iter(file.ancestors().skip(1)));
    let endings = roots.into_iter().rev().filter_map(|root| file.strip_prefix(root).ok());
    let mut places = endings.flat_map(|ending| folder.ancestors().map(move |root| root.join(ending)));
    places.find(|place| place.is_file())
}
