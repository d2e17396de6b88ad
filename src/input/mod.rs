//! The shared front end of every file reader.

mod dates;
mod size;
mod table;
mod tally;
mod text;
pub(crate) mod time;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, Result};
pub(crate) use dates::{Dates, check_not_days};
pub(crate) use size::gibibytes;
pub(crate) use table::{LONGEST_HEADER, Row, Table};
pub(crate) use tally::Tally;
pub(crate) use text::check_room;
pub use text::read_text;

/// The most memory that the TOML parser takes for a byte of text.
const TOML_GROWTH: usize = 128;

/// The line, from 1, of the byte at `offset`.
pub(crate) fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}

pub(crate) fn parse_toml<T: serde::de::DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    check_room(path, TOML_GROWTH * text.len())?;
    toml::from_str(text).map_err(|cause| {
        Error::at_line(path, line_at(text, cause.span().map_or(0, |span| span.start)), cause.message())
    })
}

/// What is wrong with some JSON, without the place.
pub(crate) fn json_fault(cause: &serde_json::Error) -> String {
    let message = cause.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(what, _)| what).to_owned()
}

fn line_ending(text: &str) -> char {
    if text.contains('\n') { '\n' } else { '\r' }
}

/// Each line with its number from 1. LF, CRLF and CR all end a line.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    (1..).zip(text.split(line_ending(text)).map(|line| line.trim_end_matches('\r')))
}

/// The lines that are not blank, without the space at their ends.
pub(crate) fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    lines(text).map(|(number, line)| (number, line.trim_end())).filter(|(_, line)| !line.is_empty())
}

/// The input files of a run. The master reads them once; other ranks get this as a message.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Inputs {
    texts: BTreeMap<PathBuf, String>,
}

impl Inputs {
    pub fn text(&mut self, path: &Path, limit_mib: u64) -> Result<&str> {
        if !self.texts.contains_key(path) {
            self.texts.insert(path.to_owned(), read_text(path, limit_mib)?);
        }
        Ok(&self.texts[path])
    }

    /// A copy of some of the files.
    pub fn only(&self, paths: &[PathBuf]) -> Self {
        let kept = self.texts.iter().filter(|(path, _)| paths.contains(path));
        Self { texts: kept.map(|(path, text)| (path.clone(), text.clone())).collect() }
    }

    /// Each file with a hash of its text.
    pub fn digests(&self) -> impl Iterator<Item = (&Path, u64)> {
        self.texts.iter().map(|(path, text)| (path.as_path(), xxh3_64(text.as_bytes())))
    }
}
