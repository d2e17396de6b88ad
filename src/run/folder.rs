//! The run folder: who may write to it, and how files are replaced whole or not at all.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{BufWriter, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::{FORMAT, Kind, check_format};
use crate::engine::Weights;
use crate::report::Picture;
use crate::{Error, Result};

pub(super) const CHECKPOINT: &str = "checkpoint.bin";
pub(crate) const CONFIG: &str = "config.toml";
pub(super) const METRICS: &str = "metrics.csv";
pub(crate) const POLICY: &str = "policy.safetensors";
pub(super) const REPORT: &str = "report.html";
/// Holds the lock too. The kernel drops that with its process, so a killed run leaves none behind.
pub(crate) const HISTORY: &str = "history.log";
const PARTIAL: &str = ".partial-";

/// A folder that this process alone writes to.
pub(crate) struct Folder {
    path: PathBuf,
    history: File,
}

impl Folder {
    /// Claims `path`, making it if need be. It must hold none of `files`.
    pub fn claim_unused(path: &Path, files: &[&str]) -> Result<Self> {
        let check_unused = || match files.iter().find(|name| path.join(name).exists()) {
            Some(name) => Err(Error::in_file(
                path,
                format!("already holds {name}: choose another --out, unless this is a run or a dispatch to resume"),
            )),
            None => Ok(()),
        };
        // Before, to leave no trace in someone's folder; and after, in case of a race.
        check_unused()?;
        let folder = Self::claim(path)?;
        check_unused().map(|()| folder)
    }

    /// Makes a new folder in `runs/`, named after `label` and the time.
    pub fn claim_new(label: &str) -> Result<Self> {
        let runs = Path::new("runs");
        fs::create_dir_all(runs).map_err(|cause| Error::cannot_write(runs, cause))?;
        let stem = format!("{label}-{}", jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S"));
        let mut path = runs.join(&stem);
        for attempt in 2.. {
            match fs::create_dir(&path) {
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => path = runs.join(format!("{stem}-{attempt}")),
                _ => break,
            }
        }
        let folder = Self::claim(&path)?;
        [&path, runs].into_iter().try_for_each(sync_entry).map_err(|cause| Error::cannot_write(&path, cause))?;
        Ok(folder)
    }

    /// Locks `path`, making it if need be, and clears away what a killed process left half written.
    pub fn claim(path: &Path) -> Result<Self> {
        let cannot_write = |cause| Error::cannot_write(path, cause);
        let missing =
            Vec::from_iter(path.ancestors().filter(|folder| folder.file_name().is_some() && !folder.exists()));
        fs::create_dir_all(path).map_err(cannot_write)?;
        missing.into_iter().try_for_each(sync_entry).map_err(cannot_write)?;
        let history = OpenOptions::new().create(true).append(true).open(path.join(HISTORY)).map_err(cannot_write)?;
        // Any other error is from a file system without locks, which many clusters mount.
        if let Err(TryLockError::WouldBlock) = history.try_lock() {
            return Err(Error::in_file(path, "another run is writing to this folder"));
        }
        for entry in fs::read_dir(path).map_err(cannot_write)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(PARTIAL) {
                fs::remove_file(entry.path()).map_err(cannot_write)?;
            }
        }
        Ok(Self { path: path.to_owned(), history })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn log(&self, event: &str) -> Result<()> {
        let line = format!("{:.0} {event}\n", jiff::Timestamp::now());
        (&self.history).write_all(line.as_bytes()).map_err(|cause| Error::cannot_write(&self.path.join(HISTORY), cause))
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
        write_file(&self.path.join(name), bytes.as_ref())
    }

    pub fn write_picture(&self, kind: &Kind, picture: &Picture) -> Result<()> {
        picture.sources.iter().try_for_each(|(name, bytes)| self.write(name, bytes))?;
        kind.files.first().map_or(Ok(()), |name| self.write(name, &picture.bytes))
    }

    pub fn write_policy(&self, policy: &Weights, problem: &str) -> Result<()> {
        let metadata = [("format".to_owned(), FORMAT.to_string()), ("problem".to_owned(), problem.to_owned())];
        self.write(POLICY, policy.to_safetensors(metadata.into()))
    }
}

pub(super) fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, |out| out.write_all(bytes).map_err(|cause| Error::cannot_write(path, cause)))
}

/// Replaces `path` with what `fill` writes, or leaves it as it was.
pub(super) fn replace(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let cannot_write = |cause| Error::cannot_write(path, cause);
    let mut builder = tempfile::Builder::new();
    let builder = builder.prefix(PARTIAL).permissions(fs::Permissions::from_mode(0o666));
    let partial = builder.tempfile_in(path.with_file_name(".")).map_err(cannot_write)?;
    let mut out = BufWriter::new(partial.as_file());
    fill(&mut out)?;
    out.into_inner().map_err(|cause| cause.into_error()).and_then(File::sync_data).map_err(cannot_write)?;
    partial.persist(path).map_err(|failure| cannot_write(failure.error))?;
    sync_entry(path).map_err(cannot_write)
}

/// Makes the name `path` last through a power cut. It is part of the folder, which syncing the file does not cover.
fn sync_entry(path: &Path) -> std::io::Result<()> {
    match File::open(path.with_file_name(".")).and_then(|folder| folder.sync_all()) {
        // Some file systems cannot sync a folder, and some folders may be written but not read.
        Err(cause)
            if matches!(
                cause.kind(),
                ErrorKind::InvalidInput | ErrorKind::Unsupported | ErrorKind::PermissionDenied
            ) =>
        {
            Ok(())
        }
        synced => synced,
    }
}

/// Checks that `run` looks like a run folder, and gives the path of one of its files.
pub(super) fn file_of(run: &Path, name: &str) -> Result<PathBuf> {
    let path = run.join(name);
    match (path.exists(), run.join(CHECKPOINT).exists() || run.join(CONFIG).exists()) {
        (true, _) => Ok(path),
        (false, true) if name == CHECKPOINT => Err(Error::in_file(run, format!("has no {name}"))),
        (false, true) => {
            Err(Error::in_file(run, format!("has no {name}: if the run was cut short, `resume` it first")))
        }
        (false, false) => Err(Error::in_file(run, "not a run folder")),
    }
}

pub(super) fn read_policy(run: &Path) -> Result<Weights> {
    read_policy_file(&file_of(run, POLICY)?)
}

pub(super) fn read_policy_file(path: &Path) -> Result<Weights> {
    let bytes = fs::read(path).map_err(|cause| Error::in_file(path, cause))?;
    let (policy, metadata) =
        Weights::from_safetensors(&bytes).map_err(|cause| Error::in_file(path, format!("damaged: {cause}")))?;
    let format = metadata.get("format").and_then(|format| format.parse().ok());
    check_format(path, format.ok_or_else(|| Error::in_file(path, "not a policy of this program"))?)?;
    Ok(policy)
}
