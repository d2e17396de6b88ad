//! Reads the file of commands.

use std::path::Path;

use crate::input::{lines, read_text};
use crate::{Error, Result};

const FILE_LIMIT_MIB: u64 = 1024;
/// Linux takes no longer argument.
const LONGEST: usize = 128 * 1024 - 1;

pub(super) struct Command {
    /// Its line in the file, which is the job's number.
    pub line: usize,
    pub text: String,
    /// Those that are logged, in all sittings.
    pub attempts: u32,
    pub is_done: bool,
}

/// Every line that is not blank or a comment, as it was typed.
pub(super) fn read(path: &Path) -> Result<Vec<Command>> {
    let text = read_text(path, FILE_LIMIT_MIB)?;
    let command = |(line, text): (usize, &str)| {
        if text.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            Err(Error::at_line(
                path,
                line,
                "this is not UTF-8 text, so the command would not run as typed: save it as UTF-8",
            ))
        } else if text.len() > LONGEST {
            Err(Error::at_line(path, line, format!("past the limit of {LONGEST} bytes in a command")))
        } else {
            Ok(Command { line, text: text.to_owned(), attempts: 0, is_done: false })
        }
    };
    let is_command = |(_, text): &(usize, &str)| text.trim_start().chars().next().is_some_and(|first| first != '#');
    lines(&text).filter(is_command).map(command).collect()
}
