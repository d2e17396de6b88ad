//! The command line, built from the library's table of settings.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use dividend::run::keys::{self, Form, Key};
use dividend::run::{KINDS, Kind};

/// The commands that stop at a round's edge on a signal.
pub const TRAINING_COMMANDS: [&str; 3] = ["train", "resume", "experiment"];

const EXAMPLES: &str = "Examples:
  dividend train maze --map den312d.map --out runs/den
  dividend eval runs/den --from 20,10
  mpirun -n 16 dividend train maze --algo ps-v5 --workers 15
  dividend train jobs --trace cluster.swf --out runs/cluster
  dividend compare jobs --policies llf,llf-tracked,runs/cluster
  dividend train vms --trace requests.csv --hosts 20";

pub fn command() -> Command {
    let run = || Arg::new("RUN").help("A run folder").required(true).value_parser(value_parser!(PathBuf));
    let json = Arg::new("json").long("json").help("Print one JSON object").action(ArgAction::SetTrue).global(true);
    let by_problem = |name, about, flags: fn(Command, &Kind) -> Command| {
        let problem = |kind: &Kind| flags(Command::new(kind.name).about(kind.about), kind).arg(config());
        Command::new(name)
            .about(about)
            .subcommand_required(true)
            .subcommand_value_name("PROBLEM")
            .subcommands(KINDS.iter().map(problem))
    };
    let moved_inputs =
        || any_problem(Key::is_path).into_iter().map(|flag| flag.help("Where the run's input file is now"));
    Command::new("dividend")
        .about("Parallel reinforcement learning on threads or MPI")
        .version(env!("CARGO_PKG_VERSION"))
        .after_help(EXAMPLES)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .args_override_self(true)
        .arg(json)
        .subcommand(by_problem("train", "Learn a policy", train))
        .subcommand(
            Command::new("resume")
                .about("Continue a run, on any layout")
                .arg(run())
                .args(flags(keys::BUDGET, "Budget"))
                .args(moved_inputs()),
        )
        .subcommand(
            Command::new("eval")
                .about("Evaluate a run's policy; flags default to the run's own")
                .arg(run())
                .arg(config())
                .args(flags(keys::SPEED, "Options"))
                .args(any_problem(|_| true))
                .args(flags(keys::EVALUATION, "Evaluation")),
        )
        .subcommand(by_problem("compare", "Evaluate heuristics and runs on the same episodes", compare))
        .subcommand(experiment())
        .subcommand(Command::new("report").about("Write a run's HTML report").arg(run()).args(moved_inputs()))
}

fn config() -> Arg {
    let flag = Arg::new("config").long("config").value_name("FILE").value_parser(value_parser!(PathBuf));
    flag.help("A TOML file of settings, which flags override")
}

fn experiment() -> Command {
    let path = |name| Arg::new(name).value_parser(value_parser!(PathBuf));
    let setting = |text: &str| {
        text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
    };
    Command::new("experiment")
        .about("Run a grid of algorithms × workers × intervals × seeds, and report on it")
        .arg(path("FILE").help("An experiment, in TOML").required(true))
        .arg(
            path("out")
                .long("out")
                .value_name("DIR")
                .help("Folder to write to [default: results/ and the file's name]"),
        )
        .arg(Arg::new("quick").long("quick").help("Run the file's [quick] form").action(ArgAction::SetTrue))
        .arg(
            Arg::new("set")
                .long("set")
                .value_name("KEY=VALUE")
                .help("Override a setting in every run")
                .value_parser(setting)
                .action(ArgAction::Append),
        )
        .args(flags(keys::SPEED, "Options"))
}

fn train(command: Command, kind: &Kind) -> Command {
    let command = command.args(flags(kind.problem_keys, "Problem")).args(flags(kind.learner_keys, "Learner"));
    let command = command.args(flags(keys::TRAINING, "Rounds")).args(flags(keys::BUDGET, "Budget"));
    command.args(flags(keys::EVALUATION, "Run")).args(flags(keys::OUTPUT, "Run"))
}

fn compare(command: Command, kind: &Kind) -> Command {
    let policies = Arg::new("policies").long("policies").value_name("A,B").value_delimiter(',');
    command
        .arg(policies.help("Heuristics and run folders").default_values(kind.heuristics))
        .args(flags(kind.problem_keys, "Problem"))
        .args(flags(keys::EVALUATION, "Evaluation"))
        .args(flags(keys::OUTPUT, "Evaluation"))
        .args(flags(keys::SPEED, "Evaluation"))
}

fn flags<'a>(keys: impl IntoIterator<Item = &'a Key>, heading: &'static str) -> Vec<Arg> {
    let flag = |key: &Key| match Arg::new(key.name).long(key.name).help(key.help) {
        flag if key.form == Form::Switch => {
            flag.value_name("BOOL").num_args(0..=1).require_equals(true).default_missing_value("true")
        }
        flag if key.form == Form::Paths => flag.value_name(key.placeholder).action(ArgAction::Append),
        flag => flag.value_name(key.placeholder).allow_negative_numbers(true),
    };
    keys.into_iter().filter(|key| key.form != Form::Tables).map(|key| flag(key).help_heading(heading)).collect()
}

/// The problem flags of every kind, for commands that learn the kind from a run folder.
fn any_problem(is_wanted: fn(&Key) -> bool) -> Vec<Arg> {
    let mut all: Vec<Arg> = Vec::new();
    for flag in KINDS.iter().flat_map(|kind| flags(kind.problem_keys.iter().filter(|key| is_wanted(key)), kind.name)) {
        if all.iter().all(|other| other.get_id() != flag.get_id()) {
            all.push(flag);
        }
    }
    all
}

/// The names and values of the flags that are settings.
pub fn settings(matches: &ArgMatches) -> Vec<(String, String)> {
    let values = |name: &str| matches.try_get_many::<String>(name).ok().flatten().into_iter().flatten().cloned();
    let names = matches.ids().map(|id| id.as_str()).filter(|&name| name != "policies");
    names.flat_map(|name| values(name).map(|value| (name.to_owned(), value))).collect()
}
