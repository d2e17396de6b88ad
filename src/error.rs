//! The crate's one error type. Its variant decides the command's exit status.

use std::fmt::Display;
use std::path::Path;

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// Why something could not be done, in words for the user.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Error {
    /// A flag, a setting or an input file is at fault. Exit status 2.
    #[error("{0}")]
    Input(String),
    /// Anything else, such as a full disk or a learner that diverged. Exit status 1.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub(crate) fn input(cause: impl Display) -> Self {
        Self::Input(cause.to_string())
    }

    pub(crate) fn in_file(path: &Path, cause: impl Display) -> Self {
        Self::Input(format!("{}: {cause}", path.display()))
    }

    /// `line` counts from 1.
    pub(crate) fn at_line(path: &Path, line: usize, cause: impl Display) -> Self {
        Self::Input(format!("{}:{line}: {cause}", path.display()))
    }

    pub(crate) fn cannot_write(path: &Path, cause: impl Display) -> Self {
        Self::Failed(format!("cannot write {}: {cause}", path.display()))
    }
}
