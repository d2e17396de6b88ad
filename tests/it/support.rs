use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_dividend");

/// One small run of every learner, long enough for several rounds.
pub const LEARNERS: [&str; 17] = [
    "maze --size 41 --algo ps-v1 --interval 20 --episodes 6000",
    "maze --size 41 --algo ps-v2 --interval 20 --episodes 6000",
    "maze --size 41 --algo ps-v3 --interval-steps 9999 --steps 3000000",
    "maze --size 41 --algo ps-v4 --interval-steps 20001 --steps 3000000",
    "maze --size 41 --algo ps-v5 --interval 20 --episodes 3000",
    "maze --size 41 --algo ps-best",
    "maze --size 41 --layout open --slip 0.2 --interval-steps 5000 --steps 1500000",
    "maze --size 21 --algo q-learning --slip 0.2 --interval-steps 999 --steps 300000",
    "maze --size 21 --algo sarsa --slip 0.2 --interval-steps 999 --steps 300000",
    "jobs --algo sarsa --interval-steps 5000 --steps 900000 --uptime 2h --eval-episodes 1",
    "jobs --algo sarsa-paper --interval-steps 5000 --steps 900000 --eval-episodes 1",
    "vms --interval-steps 3000 --steps 900000 --eval-episodes 5",
    "vms --algo hasac --hidden 16 --batch 32 --buffer 1500 --update-every 20 --steps 24000 --eval-episodes 5",
    "vms --algo dqn --hidden 16 --batch 32 --interval-steps 100 --steps 45000 --eval-episodes 5",
    "vms --algo ppo --hidden 16 --batch 64 --interval-steps 100 --steps 30000 --eval-episodes 5",
    "market --resources 8 --orders 30 --loss 0.05 --uptime 4h --interval-steps 20 --steps 3000 --eval-episodes 1",
    "jobs --trace log.csv --load 0.8 --interval-steps 500 --steps 90000 --eval-episodes 1",
];

/// An empty folder that commands run in.
pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        sandbox.write("log.csv", heavy_tailed_log(3000));
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Copies a folder in, as `name`.
    pub fn copy(&self, folder: &Path, name: &str) {
        assert!(self.program("cp").arg("-R").arg(folder).arg(name).status().unwrap().success());
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name)).unwrap()
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // For the key that signs runs.
        command.env("XDG_STATE_HOME", self.path(".state"));
        command
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(arguments.split_whitespace());
        command
    }

    pub fn json(&self, arguments: &str) -> Value {
        json_of(&mut self.command(&format!("{arguments} --json")))
    }

    /// Checks that the command ends with `status` and one error that holds `message`.
    pub fn fails(&self, arguments: &str, status: i32, message: &str) {
        assert_fails(&mut self.command(arguments), status, message);
    }
}

/// Waits until `is_ready`. The limit only turns a hang into a failure.
pub fn wait_for(what: &str, mut is_ready: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_ready() {
        assert!(began.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub fn finish(command: &mut Command) -> Output {
    let mut guarded = assert_cmd::Command::from_std(std::mem::replace(command, Command::new("")));
    guarded.timeout(Duration::from_secs(300)).output().unwrap()
}

pub fn json_of(command: &mut Command) -> Value {
    let (described, output) = (format!("{command:?}"), finish(command));
    assert!(output.status.success(), "{described}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

pub fn assert_fails(command: &mut Command, status: i32, message: &str) {
    let (described, output) = (format!("{command:?}"), finish(command));
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{described}: {stderr}");
    assert!(stderr.contains(message) && stderr.matches("error: ").count() == 1, "{described}: {stderr}");
}

pub fn signal(name: &str, process: u32) {
    Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).stderr(Stdio::null()).status().unwrap();
}

/// Starts a run, and returns once it has logged that its rounds begin.
pub fn start(command: &mut Command, run: &Path) -> Child {
    let sittings =
        || std::fs::read_to_string(run.join("history.log")).unwrap_or_default().matches("from round").count();
    let (before, child) = (sittings(), command.spawn().unwrap());
    wait_for("the run to begin", || sittings() > before);
    child
}

pub fn metric(result: &Value, name: &str) -> f64 {
    result["metrics"][name].as_f64().unwrap_or_else(|| panic!("no {name} in {result}"))
}

/// Property tests that try the same cases every time.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

/// Jobs of 1 to 64 processors that run from ten seconds to several hours.
fn heavy_tailed_log(jobs: usize) -> String {
    use rand::RngExt;
    let (mut rng, mut now) = (dividend::engine::stream(0, "log", 0), 0);
    let rows = (0..jobs).map(|_| {
        now += rng.random_range(0..600);
        format!("{now},{},{}\n", 10 << rng.random_range(0..11), 1 << rng.random_range(0..7))
    });
    std::iter::once("submit,runtime,cpus\n".to_owned()).chain(rows).collect()
}

/// Says why a test does nothing, past the test runner's capture of output. Under CI it fails instead.
pub fn skip(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "no test may be skipped under CI, and {reason}");
    std::io::Write::write_all(&mut std::io::stderr(), format!("SKIPPED: {reason}\n").as_bytes()).unwrap();
}

pub fn launcher() -> String {
    std::env::var("DIVIDEND_MPIRUN").unwrap_or_else(|_| "mpirun".to_owned())
}

/// Allow root and more ranks than cores, and keep all traffic on this machine.
pub const LAUNCHER_SETTINGS: [(&str, &str); 9] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("OMPI_MCA_odls_base_sigkill_timeout", "0"),
    // Probing for network cards would take most of each launch.
    ("OMPI_MCA_btl", "^tcp,openib,ofi,uct"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("UCX_TLS", "self,sm"),
];

/// Checks that `parse` refuses each text with an error that begins as given.
pub fn assert_refused<T: std::fmt::Debug>(parse: impl Fn(&str) -> dividend::Result<T>, cases: &[(&str, &str)]) {
    for (text, message) in cases {
        let error = parse(text).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}

/// Whether the process with this id exists, and is not merely waiting to be reaped.
pub fn is_running(process: &str) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", process.trim()]).output().unwrap().stdout;
    state.trim_ascii_start().first().is_some_and(|&state| state != b'Z')
}
