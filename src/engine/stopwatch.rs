//! Measures how long something would take with a core to itself, on a machine where it has none.
//!
//! CPU time alone would miss an environment that computes in a child process, or that waits for a device.
//! Wall time alone would count the time spent queueing for a core. So the measure is the wall time less
//! that queueing, of this thread and of its children, which Linux reports in `/proc`. Elsewhere the
//! thread's CPU time is all that is known.

use std::cell::RefCell;
use std::time::Instant;

use cpu_time::ThreadTime;

/// `/proc` is slow to read. A thread that has been off its core for less than this cannot have queued for longer.
const NEGLIGIBLE_SECONDS: f64 = 20e-6;

/// The seconds that a task has run, and has queued for a core.
#[derive(Clone, Copy, Default)]
struct Scheduled {
    running: f64,
    queueing: f64,
}

impl Scheduled {
    fn of(task: impl std::fmt::Display) -> Option<Self> {
        let text = std::fs::read_to_string(format!("/proc/{task}/schedstat")).ok()?;
        let mut seconds = text.split_whitespace().map_while(|nanoseconds| Some(nanoseconds.parse::<f64>().ok()? / 1e9));
        Some(Self { running: seconds.next()?, queueing: seconds.next()? })
    }
}

#[derive(Clone, Copy)]
struct Reading {
    wall: Instant,
    cpu: ThreadTime,
    queueing: Option<f64>,
}

thread_local! {
    /// The last reading that was taken from `/proc`.
    static LAST: RefCell<Option<Reading>> = const { RefCell::new(None) };
    /// The children that have worked for this thread since its stopwatch started, as they were when first asked.
    static CHILDREN: RefCell<Vec<(u32, Scheduled)>> = const { RefCell::new(Vec::new()) };
}

impl Reading {
    fn now() -> Self {
        let (wall, cpu) = (Instant::now(), ThreadTime::now());
        let off_core = |last: &Self| (wall - last.wall).as_secs_f64() - cpu.duration_since(last.cpu).as_secs_f64();
        LAST.with_borrow_mut(|last| match last {
            Some(last) if off_core(last) < NEGLIGIBLE_SECONDS => Self { wall, cpu, queueing: last.queueing },
            _ => {
                let queueing = Scheduled::of("thread-self").map(|scheduled| scheduled.queueing);
                *last.insert(Self { wall: Instant::now(), cpu: ThreadTime::now(), queueing })
            }
        })
    }
}

/// Says that this thread is about to give work to the process `child`, whose time then counts as its own.
pub(crate) fn attend_to_child(child: u32) {
    CHILDREN.with_borrow_mut(|children| {
        if children.iter().all(|&(known, _)| known != child) {
            children.push((child, Scheduled::of(child).unwrap_or_default()));
        }
    });
}

/// Times the thread that starts it. A thread has one at a time.
pub(crate) struct Stopwatch(Reading);

impl Stopwatch {
    pub fn start() -> Self {
        CHILDREN.with_borrow_mut(Vec::clear);
        Self(Reading::now())
    }

    pub fn wall_seconds(&self) -> f64 {
        self.0.wall.elapsed().as_secs_f64()
    }

    pub fn own_core_seconds(&self) -> f64 {
        let (began, now) = (self.0, Reading::now());
        let mut running = now.cpu.duration_since(began.cpu).as_secs_f64();
        let Some(mut queueing) = now.queueing.zip(began.queueing).map(|(now, began)| now - began) else {
            return running;
        };
        for (child, before) in CHILDREN.take() {
            let after = Scheduled::of(child).unwrap_or(before);
            running += after.running - before.running;
            queueing += after.queueing - before.queueing;
        }
        // A child can queue while this thread runs, so the difference alone may be too small.
        running.max((now.wall - began.wall).as_secs_f64() - queueing)
    }
}
