//! The shared front end of every file reader.

mod table;
mod tally;
pub(crate) mod time;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, Result};
pub(crate) use table::{Row, Table};
pub(crate) use tally::Tally;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A file's text. Gzip is unpacked, and a byte order mark tells UTF-16 from UTF-8.
pub fn read_text(path: &Path, limit_mib: u64) -> Result<String> {
    let too_large = || Error::in_file(path, format!("larger than the limit of {limit_mib} MiB"));
    if path.metadata().is_ok_and(|file| file.len() > limit_mib << 20) {
        return Err(too_large());
    }
    let read = |source: &mut dyn Read| {
        let (mut bytes, limit) = (Vec::new(), limit_mib << 20);
        match source.take(limit + 1).read_to_end(&mut bytes) {
            Ok(length) if length as u64 <= limit => Ok(bytes),
            Ok(_) => Err(too_large()),
            Err(cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => {
                let line = bytes.iter().filter(|&&byte| byte == b'\n').count() + 1;
                Err(Error::at_line(path, line, "the compressed file is cut off here"))
            }
            Err(cause) => Err(Error::in_file(path, cause)),
        }
    };
    let mut bytes = read(&mut File::open(path).map_err(|cause| Error::in_file(path, cause))?)?;
    if bytes.starts_with(&GZIP_MAGIC) {
        bytes = read(&mut MultiGzDecoder::new(&bytes[..]))?;
    }
    let mut text = String::with_capacity(bytes.len());
    let mut decoder =
        DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(&bytes[..]);
    decoder.read_to_string(&mut text).map_err(|cause| Error::in_file(path, cause))?;
    Ok(text)
}

/// The line, from 1, of the byte at `offset`.
pub(crate) fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}

pub(crate) fn parse_toml<T: serde::de::DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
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

    /// Each file with a hash of its text.
    pub fn digests(&self) -> impl Iterator<Item = (&Path, u64)> {
        self.texts.iter().map(|(path, text)| (path.as_path(), xxh3_64(text.as_bytes())))
    }
}
