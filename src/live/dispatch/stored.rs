//! `options.json`, from which a dispatch is resumed as it was begun, wherever the command is typed.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Options;
use super::journal::OPTIONS;
use crate::input::read_text;
use crate::run::{FORMAT, Folder, HISTORY, check_format};
use crate::{Error, Result, trust};

/// These need no trust, by name or in `/bin` or `/usr/bin`.
const USUAL_SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];

/// Relative paths in the options start from the jobs' folder.
#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    options: Options,
    /// Format 1 has none.
    places: Option<Places>,
}

/// Absolute paths, as they were in the last sitting.
#[derive(Serialize, Deserialize)]
struct Places {
    jobs: String,
    out: String,
}

impl Places {
    /// The jobs' folder, given where the dispatch's is now. If that was inside it, the two have moved together.
    fn jobs_folder(&self, out: &Path) -> PathBuf {
        match Path::new(&self.out).strip_prefix(&self.jobs) {
            Ok(inner) if out.ends_with(inner) => out.ancestors().nth(inner.iter().count()).unwrap_or(out).to_owned(),
            _ => self.jobs.clone().into(),
        }
    }
}

impl Stored {
    /// What decides which programs a command runs.
    fn programs(&self) -> String {
        serde_json::json!([self.options.shell.to_string_lossy(), self.places]).to_string()
    }
}

/// A program's path from the current folder, made absolute. A bare name is left to be found on the `PATH`.
pub(super) fn rooted(program: &Path) -> PathBuf {
    let is_path = program.components().count() > 1;
    is_path.then(|| std::path::absolute(program).ok()).flatten().unwrap_or(program.to_owned())
}

pub(super) fn write(options: &Options, out: &Folder) -> Result<()> {
    let jobs = options.working_folder()?;
    // With a leading dot, which tells a path from the name of a program or a heuristic.
    let from_jobs = |path: PathBuf| path.strip_prefix(&jobs).map_or(path.clone(), |inner| Path::new(".").join(inner));
    let run = Path::new(&options.policy).canonicalize().ok().filter(|run| run.join(crate::run::POLICY).exists());
    let policy = run.map_or(options.policy.clone(), |run| from_jobs(run).display().to_string());
    let place = out.path().canonicalize().map_err(|cause| Error::cannot_write(out.path(), cause))?;
    let stored = Stored {
        format: FORMAT,
        options: Options { policy, shell: from_jobs(rooted(&options.shell)), ..options.clone() },
        places: Some(Places { jobs: jobs.display().to_string(), out: place.display().to_string() }),
    };
    out.write(OPTIONS, serde_json::to_string_pretty(&stored).map_err(Error::input)?)?;
    // Without a key, `read` asks for whatever it cannot take on trust.
    trust::sign(out.path(), &stored.programs()).map_or(Ok(()), |signature| out.write(trust::SIGNATURE, signature))
}

/// A `shell` or `folder` replaces the stored one.
pub(super) fn read(out: &Path, shell: Option<PathBuf>, folder: Option<PathBuf>) -> Result<Options> {
    let path = out.join(OPTIONS);
    if !path.exists() {
        let defaults = Options::new("");
        return Ok(Options { folder, shell: shell.unwrap_or(defaults.shell), ..defaults });
    }
    let stored: Stored = serde_json::from_str(&read_text(&path, 1)?).map_err(|cause| Error::in_file(&path, cause))?;
    check_format(&path, stored.format)?;
    let is_own = match stored.places {
        Some(_) => trust::is_signed(out, &stored.programs()),
        None => trust::was_written_in_place(&path, &out.join(HISTORY)),
    };
    let folder = folder.map_or_else(|| jobs_folder(stored.places.as_ref(), out, is_own), Ok)?;
    let Options { shell: stored_shell, policy, .. } = &stored.options;
    let is_usual = |name| ["", "/bin", "/usr/bin"].iter().any(|bin| *stored_shell == Path::new(bin).join(name));
    let shell = match shell {
        Some(shell) => shell,
        None if !is_own && !USUAL_SHELLS.iter().any(is_usual) => {
            let cause =
                format!("this is not signed by you, and would run {stored_shell:?}: to allow that, give --shell");
            return Err(Error::in_file(&path, cause));
        }
        None if stored_shell.components().count() > 1 => folder.join(stored_shell),
        None => stored_shell.clone(),
    };
    let run = Some(folder.join(policy)).filter(|run| run.join(crate::run::POLICY).exists());
    let policy = run.map_or(policy.clone(), |run| run.display().to_string());
    Ok(Options { folder: Some(folder), shell, policy, ..stored.options })
}

fn jobs_folder(places: Option<&Places>, out: &Path, is_own: bool) -> Result<PathBuf> {
    let absolute = |path: &Path| path.canonicalize().map_err(|cause| Error::in_file(path, cause));
    let (here, place) = (absolute(Path::new("."))?, absolute(out)?);
    match places.map(|places| places.jobs_folder(&place)) {
        Some(folder) if is_own || folder == here => Ok(folder),
        Some(folder) => Err(Error::in_file(
            out,
            format!("this is not signed by you, and its jobs would run in {folder:?}: give --folder"),
        )),
        // As `--out` is mostly typed.
        None if place.starts_with(&here) && out.is_relative() => Ok(here),
        None => Err(Error::in_file(out, "this dispatch has not recorded where its jobs ran: give --folder")),
    }
}
