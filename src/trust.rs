//! Tells a user's own folders from other people's, where a folder names a program to run.
//!
//! A folder is signed with a key that never leaves the user's home. Its owner's copies and moves keep the signature
//! valid, and nobody else can write one.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustix::process::geteuid;

/// The file in a folder that holds its signature.
pub(crate) const SIGNATURE: &str = "signature";
const KEY_BYTES: usize = 32;

/// Where the key may be, best first. The second is for a container whose user has no home to write to.
fn key_paths() -> impl Iterator<Item = PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|state| state.is_absolute());
    let state = given.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let spare = std::env::temp_dir().join(format!("dividend-{}.key", geteuid().as_raw()));
    state.map(|state| state.join("dividend/key")).into_iter().chain([spare])
}

fn make_key(path: &Path) -> io::Result<()> {
    let mut key = [0; KEY_BYTES];
    File::open("/dev/urandom")?.read_exact(&mut key)?;
    let folder = path.with_file_name("");
    fs::create_dir_all(&folder)?;
    // Only its owner can read a temporary file.
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&key)?;
    file.as_file().sync_data()?;
    match file.persist_noclobber(path) {
        // Of several first runs at once, all use the key of the quickest.
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

/// The folder's owner is signed too, so that another user of the machine cannot reuse a signature that they have seen.
fn signature(key: &Path, folder: &Path, program: &str) -> io::Result<String> {
    let (file, mut secret) = (File::open(key)?, [0; KEY_BYTES]);
    // A key that someone else has put there is no secret.
    if key.symlink_metadata()?.uid() != geteuid().as_raw() {
        return Err(io::Error::other("it is not yours"));
    }
    (&file).read_exact(&mut secret)?;
    let signed = format!("{}\n{program}", folder.metadata()?.uid());
    Ok(BASE64_STANDARD.encode(hmac_sha256::HMAC::mac(signed, secret)))
}

/// A line of a [`SIGNATURE`], which says that this user chose `program`, a text that names what is to be run.
pub(crate) fn sign(folder: &Path, program: &str) -> io::Result<String> {
    let mut causes = Vec::new();
    for key in key_paths() {
        let made = if key.exists() { Ok(()) } else { make_key(&key) };
        match made.and_then(|()| signature(&key, folder, program)) {
            Ok(signature) => return Ok(signature + "\n"),
            Err(cause) => causes.push(format!("cannot use {}: {cause}", key.display())),
        }
    }
    Err(io::Error::other(causes.join("; ")))
}

pub(crate) fn is_signed(folder: &Path, program: &str) -> bool {
    let stored = crate::input::read_text(&folder.join(SIGNATURE), 1).unwrap_or_default();
    let mut expected = key_paths().filter_map(|key| signature(&key, folder, program).ok());
    expected.any(|expected| stored.split_whitespace().any(|line| line == expected))
}

/// Whether this user's own command wrote `file` where it lies, in a folder of a release that signed nothing.
///
/// A command logs the time in `history` as it begins and ends. The file system keeps the times at which a file was
/// made and last changed, and no archive or copy can set those. So they agree only in the original.
pub(crate) fn was_written_in_place(file: &Path, history: &Path) -> bool {
    // The log has whole seconds.
    const SLACK: i64 = 1;
    let check = || {
        let (file, log) = (file.metadata().ok()?, history.metadata().ok()?);
        let text = crate::input::read_text(history, 16).ok()?;
        let second = |line: &str| Some(line.split(' ').next()?.parse::<jiff::Timestamp>().ok()?.as_second());
        let (first, last) = (second(text.lines().next()?)?, second(text.lines().last()?)?);
        let made = log.created().ok().and_then(|made| made.duration_since(UNIX_EPOCH).ok());
        let is_own = [&file, &log].iter().all(|one| one.uid() == geteuid().as_raw());
        let is_original = made.is_none_or(|made| made.as_secs() as i64 <= first) && (log.ctime() - last).abs() <= SLACK;
        let is_unedited = (file.ctime(), file.ctime_nsec()) <= (log.ctime(), log.ctime_nsec());
        Some(is_own && is_original && is_unedited)
    };
    check() == Some(true)
}
