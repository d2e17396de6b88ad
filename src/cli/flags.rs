//! The command line, built from the library's table of settings.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use dividend::run::keys::{self, Form, Key, PROGRAMS};
use dividend::run::{KINDS, Kind};

/// The commands that stop in good order on a signal.
pub const STOPPABLE: [&str; 4] = ["train", "resume", "experiment", "dispatch"];

/// Each command's examples, one a line. Those of `train` and `compare` come from the problems.
const EXAMPLES: [(&str, &str); 7] = [
    ("resume", "dividend resume runs/cluster --steps 1e8"),
    ("eval", "dividend eval runs/cluster --resources 32 --load 0.8"),
    ("experiment", "dividend experiment experiments/interval.toml --quick"),
    ("report", "dividend report runs/cluster"),
    (
        "decide",
        "echo '{\"x\": 1, \"y\": 1}' | dividend decide runs/maze\ndividend decide vms --policy first-fit --hosts 20",
    ),
    (
        "dispatch",
        "dividend dispatch commands.txt --slots 4 --out batch
mpirun -n 16 dividend dispatch commands.txt --policy runs/cluster --out batch --resume",
    ),
    ("completions", "dividend completions bash > ~/.local/share/bash-completion/completions/dividend"),
];
const FIRST_STEPS: &str = "dividend train maze
mpirun -n 16 dividend train maze --algo ps-v5 --workers 15
dividend train jobs --trace cluster.swf --out runs/cluster
dividend compare jobs --policies llf,llf-tracked,runs/cluster
dividend dispatch commands.txt --slots 4";

fn with_examples(command: Command, examples: &str) -> Command {
    command.after_help(format!("Examples:\n  {}", examples.replace('\n', "\n  ")))
}

pub fn command() -> Command {
    let run = || Arg::new("RUN").help("A run folder").required(true).value_parser(value_parser!(PathBuf));
    let json = Arg::new("json").long("json").help("Print one JSON object").action(ArgAction::SetTrue).global(true);
    let by_problem = |name, about, flags: fn(Command, &Kind) -> Command| {
        let problem = |kind: &Kind| {
            with_examples(flags(Command::new(kind.name).about(kind.about), kind).arg(config()), kind.examples)
        };
        with_examples(Command::new(name), FIRST_STEPS)
            .about(about)
            .subcommand_required(true)
            .subcommand_value_name("PROBLEM")
            .subcommands(KINDS.iter().map(problem))
    };
    let moved_inputs = || {
        let help = |flag: Arg| match PROGRAMS.contains(&flag.get_id().as_str()) {
            true => flag.help("The run's own value, to allow the code that someone else's run names"),
            false => flag.help("Where the run's input file is now"),
        };
        any_problem(|key| key.is_path() || PROGRAMS.contains(&key.name)).into_iter().map(help)
    };
    let command = Command::new("dividend")
        .about("Parallel reinforcement learning on threads or MPI")
        .version(env!("CARGO_PKG_VERSION"))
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
                .args(flags(keys::SPEED, None))
                .args(any_problem(|_| true))
                .args(flags(keys::EVALUATION, "Evaluation")),
        )
        .subcommand(by_problem("compare", "Evaluate heuristics and runs on the same episodes", compare))
        .subcommand(experiment())
        .subcommand(Command::new("report").about("Write a run's HTML report").arg(run()).args(moved_inputs()))
        .subcommand(decide())
        .subcommand(super::dispatch::command())
        .subcommand(
            Command::new("completions")
                .about("Print completions for a shell")
                .arg(Arg::new("SHELL").required(true).value_parser(value_parser!(clap_complete::Shell))),
        );
    EXAMPLES.into_iter().fold(with_examples(command, FIRST_STEPS), |command, (name, examples)| {
        command.mut_subcommand(name, |subcommand| with_examples(subcommand, examples))
    })
}

fn decide() -> Command {
    let subject = Arg::new("RUN")
        .help("A run folder or its policy file, or a problem with --policy")
        .value_parser(value_parser!(PathBuf));
    Command::new("decide")
        .about("Answer JSON Lines on standard input with a policy's choices")
        .arg(subject.value_name("RUN | PROBLEM").required(true))
        .arg(Arg::new("policy").long("policy").value_name("NAME").help("One of the problem's heuristics"))
        .arg(config())
        .args(flags(&keys::EVALUATION[..1], None))
        .args(any_problem(|_| true))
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
        .args(flags(keys::SPEED, None))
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

fn flags<'a>(keys: impl IntoIterator<Item = &'a Key>, heading: impl Into<Option<&'static str>>) -> Vec<Arg> {
    let heading = heading.into();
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
    let names = matches.ids().map(|id| id.as_str()).filter(|&name| name != "policies" && name != "policy");
    names.flat_map(|name| values(name).map(|value| (name.to_owned(), value))).collect()
}
