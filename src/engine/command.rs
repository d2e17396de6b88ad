//! Refuses tasks that were each given a command of their own. Only the master's is carried out, so they would become
//! one run, and the other commands would be lost without a word.

use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Cluster;
use super::launcher::HOW_TO_RUN_ALONE;
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
struct Invocation {
    arguments: Vec<OsString>,
    folder: OsString,
}

impl Invocation {
    fn own() -> Self {
        let folder = std::env::current_dir().unwrap_or_default().into();
        Self { arguments: std::env::args_os().skip(1).collect(), folder }
    }

    fn difference_from(&self, master: &Self) -> Option<String> {
        // A launcher starts a rank somewhere else if its host lacks the master's folder.
        let masters_folder = Path::new(&master.folder).canonicalize().ok();
        if !self.arguments.is_empty() && self.arguments != master.arguments {
            Some(format!("was given other arguments, `{}`", self.arguments.join(" ".as_ref()).display()))
        } else if masters_folder.is_some_and(|folder| folder != self.folder) {
            Some(format!("was started in another folder, {}", self.folder.display()))
        } else {
            None
        }
    }
}

impl Cluster {
    /// Checks that every rank has the master's arguments, or none, and its folder. Every rank must call it, and all
    /// get the same result.
    pub fn check_same_command(&self) -> Result<()> {
        if self.ranks() == 1 {
            return Ok(());
        }
        let own = Invocation::own();
        let mut message = postcard::to_stdvec(&own).expect("it has no unsized part");
        self.broadcast(&mut message);
        let mut verdict = Vec::new();
        if self.is_master() {
            let mut differences = vec![Vec::new(); self.ranks()];
            self.receive_from_all(&mut differences);
            verdict = differences.into_iter().find(|difference| !difference.is_empty()).unwrap_or_default();
        } else {
            let difference = postcard::from_bytes(&message)
                .map_or(Some("runs another build".to_owned()), |master| own.difference_from(&master));
            let difference = difference.map(|difference| format!("task {} {difference}", self.rank()));
            self.transport().send(0, difference.unwrap_or_default().as_bytes());
        }
        self.broadcast(&mut verdict);
        if verdict.is_empty() {
            return Ok(());
        }
        let difference = String::from_utf8_lossy(&verdict);
        Err(Error::Input(format!("a launcher's tasks make one run together, but {difference}; {HOW_TO_RUN_ALONE}")))
    }
}
