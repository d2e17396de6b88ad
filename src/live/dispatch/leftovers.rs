//! Finds what a job has left running when its shell has ended. It needs Linux's `/proc`, and finds nothing without.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Process ids are given out in rising order, and cannot come full circle in this time.
const RECENT: Duration = Duration::from_millis(250);

const KERNEL_GROUP: u32 = 0;
/// The longest that a process is given to change its program.
const EXEC: Duration = Duration::from_secs(1);

/// By what a job's processes are known.
pub(super) struct Traces<'a> {
    pub shell: u32,
    pub began: Instant,
    /// The slot's process group, whose leader is not the job's.
    pub group: u32,
    /// The value of `DIVIDEND_GUARD`.
    pub mark: &'a str,
    /// Standard output and error, where they are files.
    pub files: &'a [PathBuf],
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Left {
    Nothing,
    /// A daemon, in a session of its own and with other output. It is no longer the job's.
    Detached,
    /// A process in the background, for which the job waits.
    Work,
}

struct Status {
    is_zombie: bool,
    group: u32,
    session: u32,
    /// Even an empty one.
    has_environment: bool,
}

impl Status {
    fn of(process: u32) -> Option<Self> {
        let text = fs::read(format!("/proc/{process}/stat")).ok()?;
        // The program's name is the second field, and may hold anything. The rest are numbered as in proc(5).
        let fields = Vec::from_iter(str::from_utf8(text.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace());
        let field = |number: usize| fields.get(number - 3).copied();
        Some(Self {
            is_zombie: field(3)? == "Z",
            group: field(5)?.parse().ok()?,
            session: field(6)?.parse().ok()?,
            has_environment: field(51) != Some("0"),
        })
    }
}

fn newest_process() -> Option<u32> {
    fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().last()?.parse().ok()
}

impl Traces<'_> {
    pub fn find(&self) -> Left {
        self.among_newer_processes().unwrap_or_else(|| {
            let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
            self.among(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()))
        })
    }

    /// Listing all processes would cost more than a short job does, so only the ids since its shell's are tried.
    fn among_newer_processes(&self) -> Option<Left> {
        let (mut tried, mut left) = (self.shell, Left::Nothing);
        // One of the job's processes may start another and end while the ids are being tried.
        while left != Left::Work {
            let newest = newest_process().filter(|&newest| newest >= tried && self.began.elapsed() < RECENT)?;
            if newest == tried {
                break;
            }
            left = left.max(self.among(tried + 1..=newest));
            tried = newest;
        }
        Some(left)
    }

    fn among(&self, processes: impl Iterator<Item = u32>) -> Left {
        processes.filter_map(|process| self.judge(process)).max().unwrap_or(Left::Nothing)
    }

    fn judge(&self, process: u32) -> Option<Left> {
        let status = Status::of(process).filter(|status| !status.is_zombie && process != self.group)?;
        if status.group == self.group {
            return Some(Left::Work);
        } else if status.group == KERNEL_GROUP || !self.is_marked(process) {
            return None;
        }
        // `timeout` leaves the group, but not the session.
        let is_in_session = Status::of(std::process::id()).is_some_and(|own| own.session == status.session);
        Some(if is_in_session || self.writes_to_output(process) { Left::Work } else { Left::Detached })
    }

    fn is_marked(&self, process: u32) -> bool {
        // While a process changes its program, it has no environment to read.
        let read = || fs::read(format!("/proc/{process}/environ")).ok();
        let began = Instant::now();
        let mut environment = read();
        while environment.as_ref().is_some_and(Vec::is_empty) && process > self.shell && began.elapsed() < EXEC {
            let is_settled = Status::of(process).is_none_or(|status| status.is_zombie || status.has_environment);
            environment = read();
            if is_settled {
                break;
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        let environment = environment.unwrap_or_default();
        let mut entries = environment.split(|&byte| byte == 0);
        entries.any(|entry| entry.strip_prefix(b"DIVIDEND_GUARD=") == Some(self.mark.as_bytes()))
    }

    fn writes_to_output(&self, process: u32) -> bool {
        let identity = |path: &PathBuf| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let streams = [1, 2].map(|stream| identity(&format!("/proc/{process}/fd/{stream}").into()));
        self.files.iter().filter_map(identity).any(|file| streams.contains(&Some(file)))
    }
}
