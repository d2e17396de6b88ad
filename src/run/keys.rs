//! The settings that all problems share. Each key is both a flag and a line of a config file.

/// What a key's value is, where that changes how it is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// A number or a word.
    Plain,
    /// A file or folder. In a config file it is relative to that file.
    Path,
    /// Files. Its flag may be repeated.
    Paths,
    /// A path, or a name to find on the `PATH`.
    Program,
    /// True or false. Its flag takes no value.
    Switch,
    /// An array of tables, which only a config file can give.
    Tables,
}

/// One setting.
#[derive(Debug, Clone, Copy)]
pub struct Key {
    /// The flag without its dashes.
    pub name: &'static str,
    /// Stands for the value in help text.
    pub placeholder: &'static str,
    /// One line of help.
    pub help: &'static str,
    /// How the value is read.
    pub form: Form,
    /// Keys that cannot be given with this one. A flag displaces its rivals from a config file.
    pub rivals: &'static [&'static str],
}

impl Key {
    pub(super) const fn new(name: &'static str, placeholder: &'static str, help: &'static str) -> Self {
        Self { name, placeholder, help, form: Form::Plain, rivals: &[] }
    }

    pub(super) const fn form(self, form: Form) -> Self {
        Self { form, ..self }
    }

    pub(super) const fn instead_of(self, rivals: &'static [&'static str]) -> Self {
        Self { rivals, ..self }
    }

    /// Whether it names files or a folder.
    pub fn is_path(&self) -> bool {
        matches!(self.form, Form::Path | Form::Paths | Form::Program)
    }

    pub(super) fn is_among(&self, keys: &[Self]) -> bool {
        keys.iter().any(|other| other.name == self.name)
    }

    pub(super) fn excludes(&self, other: &Self) -> bool {
        self.rivals.contains(&other.name) || other.rivals.contains(&self.name)
    }
}

pub(super) const SEED: Key = Key::new("seed", "N", "Seed of all random streams [default: 0]");
pub(super) const EVAL_EPISODES: Key = Key::new("eval-episodes", "N", "Episodes to evaluate on, where they are sampled");
pub(super) const WORKERS: Key =
    Key::new("workers", "N", "Logical workers, which define the result [default: ranks × threads]");
pub(super) const INTERVAL: Key =
    Key::new("interval", "N", "Episodes per worker between merges").instead_of(&["interval-steps"]);
pub(super) const INTERVAL_STEPS: Key = Key::new("interval-steps", "N", "Steps per worker between merges");
pub(super) const EVAL_EVERY: Key = Key::new(
    "eval-every",
    "N",
    "Rounds between rows of metrics.csv [default: four rows to each doubling, within a tenth of the run]",
);
pub(super) const OUT: Key = Key::new("out", "DIR", "Folder to write to [default: a new one in runs/]").form(Form::Path);
pub(super) const INIT: Key =
    Key::new("init", "RUN", "Start a network from this run's policy, with its problem and learner by default")
        .form(Form::Path);
pub(super) const EPISODES: Key =
    Key::new("episodes", "N", "Budget in episodes, over all workers").instead_of(&["steps"]);
pub(super) const STEPS: Key = Key::new("steps", "N", "Budget in steps, over all workers");
pub(super) const ROUNDS: Key = Key::new("rounds", "N", "Stop after this many rounds");
pub(super) const TIME_LIMIT: Key =
    Key::new("time-limit", "TIME", "Stop with a checkpoint after this long, such as 90s");
pub(super) const UNTIL_CONVERGED: Key =
    Key::new("until-converged", "", "Stop once the learner has converged [default: unless a budget is given]")
        .form(Form::Switch);
pub(super) const THREADS: Key = Key::new("threads", "N", "Threads in each rank [default: its share of the cores]");
pub(super) const CHECKPOINT_EVERY: Key =
    Key::new("checkpoint-every", "TIME", "Time between checkpoints [default: adapts to their cost]");

/// Choose the episodes of an evaluation.
pub const EVALUATION: &[Key] = &[SEED, EVAL_EPISODES];
/// Fixed once a run has begun.
pub const TRAINING: &[Key] = &[WORKERS, INTERVAL, INTERVAL_STEPS, EVAL_EVERY];
/// May be given again to `resume`.
pub const BUDGET: &[Key] = &[EPISODES, STEPS, ROUNDS, TIME_LIMIT, UNTIL_CONVERGED, THREADS, CHECKPOINT_EVERY];
/// Changes only the speed, of any command.
pub const SPEED: &[Key] = &[THREADS];
/// Where results go.
pub const OUTPUT: &[Key] = &[OUT];
/// The names of the settings that can make code run. Those in someone else's run count only if they are given again.
pub const PROGRAMS: [&str; 4] = ["python", "id", "wrappers", "env-args"];
