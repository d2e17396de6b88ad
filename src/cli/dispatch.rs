//! The flags of `dispatch`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use dividend::Result;
use dividend::live::dispatch::Options;
use dividend::run::parse_duration;

pub fn command() -> Command {
    let flag = |name: &'static str, value: &'static str, help: &'static str| {
        Arg::new(name).long(name).value_name(value).help(help)
    };
    let switch =
        |name: &'static str, help: &'static str| Arg::new(name).long(name).help(help).action(ArgAction::SetTrue);
    let list = |name, help| flag(name, "N,N", help).value_delimiter(',');
    let time = |name, help| flag(name, "TIME", help).value_parser(parse_duration);
    let path = value_parser!(PathBuf);
    Command::new("dispatch").about("Run a file of shell commands on one machine, or on the ranks of an mpirun").args([
        Arg::new("COMMANDS").help("Shell commands, one a line").required(true).value_parser(path.clone()),
        list("slots", "Jobs that each agent runs at once; without mpirun, each entry is an agent [default: its cores]")
            .value_parser(value_parser!(usize)),
        flag("policy", "NAME", "A heuristic for jobs, contract-net, or a run folder [default: llf-tracked]"),
        switch("learn", "Let the run's policy go on learning, into OUT/learned"),
        flag("out", "DIR", "Folder to write to [default: a new one in runs/]").value_parser(path.clone()),
        flag("folder", "DIR", "Where the jobs run [default: the current folder]").value_parser(path.clone()),
        switch("resume", "Run only the jobs that --out has not logged as done; flags default to its own"),
        flag("retries", "N", "Run a job that fails up to this many more times [default: 0]")
            .value_parser(value_parser!(u8)),
        time("timeout", "Stop a job after this long, and count it as failed"),
        time("every", "Time between submissions [default: all at once]"),
        time("report-every", "Time between load reports [default: 1s]"),
        list("cpus", "Each agent's processors, as the policy sees them [default: its share]")
            .value_parser(value_parser!(f64)),
        list("mem", "Each agent's GiB, as the policy sees them [default: its share]").value_parser(value_parser!(f64)),
        flag("shell", "PATH", "The shell [default: /bin/sh]").value_parser(path),
        flag("seed", "N", "Seed of the heuristics that choose at random [default: 0]").value_parser(value_parser!(u64)),
    ])
}

pub fn options(matches: &ArgMatches) -> Result<Options> {
    fn list<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> Option<Vec<T>> {
        Some(matches.get_many(name)?.cloned().collect())
    }
    let (path, time) =
        (|name| matches.get_one::<PathBuf>(name).cloned(), |name| matches.get_one::<Duration>(name).copied());
    let (commands, resumes) = (path("COMMANDS").expect("clap requires a file"), matches.get_flag("resume"));
    let shell = path("shell");
    let mut defaults = match path("out") {
        Some(out) if resumes => Options::resuming_with(commands, &out, shell, path("folder"))?,
        out => Options {
            out,
            resumes,
            folder: path("folder"),
            shell: shell.unwrap_or(Options::new("").shell),
            ..Options::new(commands)
        },
    };
    let (policy, slots) = (matches.get_one::<String>("policy").cloned(), list(matches, "slots"));
    // The earlier sizes were those of other agents.
    if slots.as_ref().is_some_and(|slots| slots.len() != defaults.slots.len().max(1)) {
        (defaults.cpus, defaults.memory) = Default::default();
    }
    let place = |run: &String| std::fs::canonicalize(run).unwrap_or(run.into());
    Ok(Options {
        learns: matches.get_flag("learn")
            || (defaults.learns && policy.as_ref().is_none_or(|new| place(new) == place(&defaults.policy))),
        policy: policy.unwrap_or(defaults.policy),
        slots: slots.unwrap_or(defaults.slots),
        cpus: list(matches, "cpus").unwrap_or(defaults.cpus),
        memory: list(matches, "mem").unwrap_or(defaults.memory),
        retries: matches.get_one::<u8>("retries").map_or(defaults.retries, |&retries| retries.into()),
        timeout: time("timeout").or(defaults.timeout),
        every: time("every").unwrap_or(defaults.every),
        report_every: time("report-every").unwrap_or(defaults.report_every),
        seed: matches.get_one("seed").copied().unwrap_or(defaults.seed),
        ..defaults
    })
}
