//! Starts and ends the Python processes, so that every environment is closed and nothing is left running.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::json;

use super::Setup;
use crate::engine::leave_launcher;

/// The Python program.
const MODULES: [(&str, &str); 8] = [
    ("dividend_code", include_str!("dividend_code.py")),
    ("dividend_spaces", include_str!("dividend_spaces.py")),
    ("dividend_actions", include_str!("dividend_actions.py")),
    ("dividend_maker", include_str!("dividend_maker.py")),
    ("dividend_vector", include_str!("dividend_vector.py")),
    ("dividend_lane", include_str!("dividend_lane.py")),
    ("dividend_trial", include_str!("dividend_trial.py")),
    ("__main__", include_str!("child.py")),
];

/// Runs [`MODULES`] from the first argument, since other hosts may share no files with this one. The current folder
/// is first taken off the path: it may be someone else's run, and a `json.py` in it must not run.
const LOADER: &str = r#"
import sys
sys.path[:] = filter(None, sys.path)
import importlib.util, json
sources = json.loads(sys.argv.pop(1))
class Loader:
    def find_spec(self, name, *_): return importlib.util.spec_from_loader(name, self) if name in sources else None
    def create_module(self, spec): return None
    def exec_module(self, module): exec(compile(sources[module.__name__], module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Loader())
Loader().exec_module(sys.modules["__main__"])
"#;

/// How long a process that has stopped answering gets to close its environments, once it has been interrupted.
const LAST_CHANCE: Duration = Duration::from_secs(10);

/// Starts Python with `socket` as its standard input.
pub(super) fn spawn(setup: &Setup, socket: UnixStream) -> std::io::Result<Child> {
    let sources = serde_json::Map::from_iter(MODULES.map(|(name, source)| (name.to_owned(), source.into())));
    let wanted = json!({ "id": setup.id, "arguments": setup.arguments, "observed": setup.observed, "wrappers": setup.wrappers, "is_vector": setup.is_vector });
    let mut command = Command::new(&setup.python);
    command.args(["-c", LOADER, &json!(sources).to_string(), &wanted.to_string()]);
    // In a group of its own, it is spared the Ctrl-C after which the run still has to finish a round.
    leave_launcher(&mut command).stdin(OwnedFd::from(socket)).stdout(std::io::stderr()).process_group(0);
    if std::env::var_os("OMP_NUM_THREADS").is_none() {
        command.env("OMP_NUM_THREADS", "1");
    }
    command.spawn()
}

/// Waits for a process until `deadline`, and then kills it. Unless it ended well, its environments may not have been
/// closed, so the processes that they started are killed too.
pub(super) fn reap(process: &mut Child, deadline: Instant) -> std::io::Result<ExitStatus> {
    while process.try_wait()?.is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    if !process.try_wait()?.is_some_and(|status| status.success()) {
        // It fails if the group is empty already.
        let _ = kill_process_group(Pid::from_child(process), Signal::KILL);
    }
    process.kill().and_then(|()| process.wait())
}

/// Interrupts the step in which a process is stuck, so that it can still close its environments.
pub(super) fn abandon(process: &mut Child, timeout: Duration) {
    let _ = kill_process(Pid::from_child(process), Signal::HUP);
    let _ = reap(process, Instant::now() + timeout.min(LAST_CHANCE));
}

/// Processes that are closing their environments, side by side. Dropping this waits for them all.
#[derive(Default)]
pub(super) struct Closing(Mutex<Vec<(Child, Instant)>>);

impl Closing {
    pub fn add(&self, process: Child, timeout: Duration) {
        // No clock counts as far as the longest timeout that can be given.
        let deadline = Instant::now() + timeout.min(Duration::from_secs(u32::MAX.into()));
        self.0.lock().expect("nothing panics under the lock").push((process, deadline));
    }
}

impl Drop for Closing {
    fn drop(&mut self) {
        for (process, deadline) in self.0.get_mut().into_iter().flatten() {
            let _ = reap(process, *deadline);
        }
    }
}
