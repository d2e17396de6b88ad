//! Sees to it that no process of a job that is stopped is left, through the shells of `guard.sh` and `sweep.sh`.

use std::io::{PipeReader, PipeWriter, Result, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::engine::leave_launcher;

/// A sweep's search pattern, which lists its groups, must fit in one argument.
const GROUPS_IN_A_SWEEP: usize = 4096;

pub(super) struct Warden {
    /// Nothing is written to it. It closes with this process, which sets off every guard.
    lifeline: (PipeReader, Option<PipeWriter>),
    /// Its input closes in the same way.
    last_sweep: Child,
    sweeps: Vec<Child>,
}

/// The leader of a slot's process group. While it is not waited for, no other group can get its id.
pub(super) struct Guard {
    pub process: Child,
    /// The value of a job's `DIVIDEND_GUARD`.
    pub mark: String,
}

fn start(script: &str, groups: &[u32], input: impl Into<Stdio>) -> Result<Child> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, "sh"]).args(groups.iter().map(u32::to_string));
    leave_launcher(&mut command).stdin(input).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()
}

/// Linux has not enforced this limit since 2.4. Every descendant inherits it, and no batch system hands it on.
fn mark_lineage() {
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let current = Some((1 << 30) + u64::from(std::process::id()));
        // Under a lower hard limit, the sweeps go by the environment alone.
        let _ = setrlimit(Resource::Locks, Rlimit { current, ..getrlimit(Resource::Locks) });
    }
}

impl Warden {
    pub fn new() -> Result<Self> {
        let (reader, writer) = std::io::pipe()?;
        mark_lineage();
        let last_sweep = start(include_str!("sweep.sh"), &[], Stdio::piped())?;
        Ok(Self { lifeline: (reader, Some(writer)), last_sweep, sweeps: Vec::new() })
    }

    pub fn guard(&self) -> Result<Guard> {
        let process = start(include_str!("guard.sh"), &[], self.lifeline.0.try_clone()?)?;
        Ok(Guard { mark: format!("{}.{}", self.last_sweep.id(), process.id()), process })
    }

    /// Gives up a guard whose jobs are over. No sweep will find their daemons by its mark.
    pub fn retire(&self, mut guard: Guard) {
        if let Some(mut spared) = self.last_sweep.stdin.as_ref() {
            // If the last sweep has been killed, it ends nothing anyway.
            let _ = writeln!(spared, "{}", guard.process.id());
        }
        let _ = guard.process.kill();
    }

    /// Begins to end these groups, their guards last. A sweep reads all of `/proc`, so groups share one.
    pub fn sweep(&mut self, groups: &[u32]) -> Result<()> {
        self.sweeps.retain_mut(|sweep| matches!(sweep.try_wait(), Ok(None)));
        for groups in groups.chunks(GROUPS_IN_A_SWEEP) {
            self.sweeps.push(start(include_str!("sweep.sh"), groups, Stdio::null())?);
        }
        Ok(())
    }
}

impl Drop for Warden {
    fn drop(&mut self) {
        self.sweeps.iter_mut().for_each(|sweep| drop(sweep.wait()));
        self.lifeline.1 = None;
        let _ = self.last_sweep.wait();
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
