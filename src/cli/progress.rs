//! Shows a run's events: a bar on a terminal, and plain lines anywhere else.

use std::cell::Cell;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use dividend::engine::under_launcher;
use dividend::live::dispatch;
use dividend::run::Event;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};

const BAR_LENGTH: u64 = 1000;

/// Writes a line to standard error. A closed pipe is no reason to lose a run.
pub fn tell(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

pub struct Progress {
    bar: ProgressBar,
    json: Cell<bool>,
    last_shown: Cell<Instant>,
}

impl Progress {
    pub fn new() -> Self {
        // A launcher's pipes can look like a terminal.
        let is_terminal = std::io::stderr().is_terminal() && under_launcher().is_none();
        let bar = if is_terminal { ProgressBar::new(BAR_LENGTH) } else { ProgressBar::hidden() };
        Self { bar, json: Cell::new(false), last_shown: Cell::new(Instant::now()) }
    }

    /// With JSON on standard output, the first line goes to standard error.
    pub fn set_json(&self, json: bool) {
        self.json.set(json);
    }

    pub fn show(&self, event: &Event) {
        match event {
            Event::Began(line) if !self.json.get() => self.bar.suspend(|| drop(writeln!(std::io::stdout(), "{line}"))),
            Event::Began(line) => self.bar.suspend(|| tell(line)),
            Event::Note(note) => self.bar.suspend(|| tell(&format!("note: {note}"))),
            Event::Progress { .. } if !self.is_due() => {}
            Event::Progress { totals, done, metrics } => {
                let headline =
                    metrics.and_then(|metrics| metrics.0.first()).map(|metric| format!(", {} {metric}", metric.name));
                let line = format!(
                    "round {}, {} steps{}",
                    totals.rounds,
                    HumanCount(totals.work.steps),
                    headline.unwrap_or_default()
                );
                self.show_progress(line, *done);
            }
        }
    }

    pub fn show_dispatch(&self, event: &dispatch::Event) {
        match *event {
            dispatch::Event::Began(line) => self.show(&Event::Began(line)),
            dispatch::Event::Note(note) => self.show(&Event::Note(note)),
            dispatch::Event::Progress(..) if !self.is_due() => {}
            dispatch::Event::Progress(over, jobs) => {
                self.show_progress(format!("{over} of {jobs} jobs"), Some(over as f64 / jobs as f64));
            }
        }
    }

    fn is_due(&self) -> bool {
        self.last_shown.get().elapsed() >= Duration::from_millis(if self.bar.is_hidden() { 2000 } else { 100 })
    }

    fn show_progress(&self, line: String, done: Option<f64>) {
        self.last_shown.set(Instant::now());
        if self.bar.is_hidden() {
            return tell(&done.map_or_else(|| line.clone(), |done| format!("{:3.0}% {line}", 100.0 * done)));
        }
        let template = if done.is_some() { "{bar:24} {percent:>3}% {wide_msg}" } else { "{spinner} {wide_msg}" };
        self.bar.set_style(ProgressStyle::with_template(template).expect("a valid template"));
        self.bar.set_position((done.unwrap_or(0.0) * BAR_LENGTH as f64) as u64);
        self.bar.set_message(line);
        self.bar.tick();
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }
}
