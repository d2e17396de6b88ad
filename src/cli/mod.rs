//! Flags in, text out. Only this module prints.

mod dispatch;
mod flags;
mod progress;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use clap::ArgMatches;
use dividend::engine::{Cluster, speaks_for_launch};
use dividend::live::{self, Subject};
use dividend::run::{self, Config, Driver, ExperimentOptions, Signals, Stop, Summary};
use dividend::{Error, Result};

use progress::{Progress, tell};

const AGENT: &[u8] = b"agent";

pub fn main() -> ExitCode {
    let cluster = match Cluster::join() {
        Ok(cluster) => cluster,
        // The launcher ends all tasks when one fails, so a quiet one leaves time for the message.
        Err(_) if !speaks_for_launch() => {
            std::thread::sleep(std::time::Duration::from_secs(1));
            return ExitCode::from(2);
        }
        Err(error) => return fail(&error),
    };
    if let Err(error) = cluster.check_same_command() {
        return if cluster.is_master() { fail(&error) } else { ExitCode::SUCCESS };
    }
    let interrupt = Arc::new(AtomicBool::new(false));
    // Only the master reads the flags, and it tells the others whether to be agents or workers.
    if !cluster.is_master() {
        // The master decides when to stop, so that it can still take a checkpoint.
        catch_signals(&interrupt);
        let mut role = Vec::new();
        cluster.broadcast(&mut role);
        if let Err(error) =
            if role == AGENT { live::dispatch::serve(&cluster, &interrupt) } else { run::serve(&cluster) }
        {
            fail(&error);
            cluster.abort();
        }
        return ExitCode::SUCCESS;
    }
    let matches = flags::command().try_get_matches();
    let options =
        matches.as_ref().ok().and_then(|matches| matches.subcommand_matches("dispatch")).map(dispatch::options);
    let is_dispatch = matches!(options, Some(Ok(_)));
    cluster.broadcast(&mut if is_dispatch { AGENT.to_vec() } else { Vec::new() });
    let progress = Progress::new();
    let mut driver = (!is_dispatch).then(|| Driver::new(&cluster, &interrupt, |event| progress.show(&event)));
    let matches = match matches {
        Ok(matches) => matches,
        Err(usage) => {
            let _ = usage.print();
            return ExitCode::from(usage.exit_code() as u8);
        }
    };
    let (command, matches) = matches.subcommand().expect("clap requires a command");
    let json = matches.get_flag("json");
    progress.set_json(json);
    if flags::STOPPABLE.contains(&command) {
        catch_signals(&interrupt);
    }
    let output = match options {
        None => execute(
            command,
            matches,
            driver.as_mut().expect("every other command has a driver"),
            cluster.threads(None)[0],
        ),
        Some(options) => options.and_then(|options| {
            live::dispatch::dispatch(&cluster, &options, &interrupt, |event| progress.show_dispatch(&event))
                .map(dispatched)
        }),
    };
    progress.clear();
    let printed = output.and_then(|output| {
        let text = if json && !output.json.is_null() { format!("{}\n", output.json) } else { output.text };
        match std::io::stdout().write_all(text.as_bytes()) {
            Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => {
                Err(Error::Failed(format!("cannot print: {cause}")))
            }
            _ => output.shortfall.map_or(Ok(()), |shortfall| Err(Error::Failed(shortfall))),
        }
    });
    printed.map_or_else(|error| fail(&error), |()| ExitCode::SUCCESS)
}

fn fail(error: &Error) -> ExitCode {
    tell(&format!("error: {error}"));
    ExitCode::from(if matches!(error, Error::Input(_)) { 2 } else { 1 })
}

/// Until the process ends, since a launcher takes a rank that a signal has killed for a failure.
fn catch_signals(interrupt: &Arc<AtomicBool>) {
    std::mem::forget(Signals::catch(interrupt));
}

/// A command's result, for people and for programs.
#[derive(Default)]
struct Output {
    text: String,
    json: serde_json::Value,
    /// Why the exit status is 1 although there is a result.
    shortfall: Option<String>,
}

impl Output {
    fn new(text: String, json: serde_json::Value) -> Self {
        Self { text, json, shortfall: None }
    }
}

fn execute(command: &str, matches: &ArgMatches, driver: &mut Driver, cores: usize) -> Result<Output> {
    let run = || matches.get_one::<PathBuf>("RUN").expect("clap requires a run");
    let note = |note: &str| tell(&format!("note: {note}"));
    size_global_pool(matches, cores)?;
    match command {
        "train" => driver.train(problem_config(matches)?.0).map(trained),
        "resume" => driver.resume(run(), &flags::settings(matches)).map(trained),
        "eval" => {
            let metrics = driver.evaluate(run(), config_file(matches), &flags::settings(matches))?;
            Ok(Output::new(metrics.to_table().to_string(), metrics.to_json().into()))
        }
        "compare" => {
            let (config, matches) = problem_config(matches)?;
            let names = matches.get_many::<String>("policies").into_iter().flatten();
            let comparison = driver.compare(config, &names.map(|name| name.trim().to_owned()).collect::<Vec<_>>())?;
            let text =
                format!("{}\nThe plot and the report are in {}\n", comparison.to_table(), comparison.out.display());
            Ok(Output::new(text, comparison.to_json()))
        }
        "experiment" => {
            let set = matches.get_many::<(String, String)>("set").into_iter().flatten().cloned();
            let (quick, out) = (matches.get_flag("quick"), matches.get_one("out").cloned());
            let options = ExperimentOptions { quick, out, settings: set.chain(flags::settings(matches)).collect() };
            let findings =
                driver.experiment(matches.get_one::<PathBuf>("FILE").expect("clap requires a file"), &options)?;
            let text = format!("\n{}\nThe tables and the report are in {}\n", findings.table, findings.out.display());
            Ok(Output::new(text, findings.to_json()))
        }
        "report" => {
            let page = driver.report(run(), &flags::settings(matches))?.display().to_string();
            Ok(Output::new(format!("{page}\n"), serde_json::json!({ "report": page })))
        }
        "decide" => {
            let (named, policy) = (run().to_string_lossy(), matches.get_one::<String>("policy"));
            if policy.is_none()
                && !run().is_dir()
                && let Ok(config) = Config::new(&named)
            {
                let heuristics = config.kind().heuristics.join(", ");
                return Err(Error::Input(format!("`decide {named}` needs a --policy: one of {heuristics}")));
            }
            let subject = policy.map_or(Subject::Run(run()), |policy| Subject::Named(&named, policy));
            let streams = (std::io::stdin().lock(), std::io::stdout().lock());
            live::decide(subject, config_file(matches), &flags::settings(matches), streams, note)
                .map(|()| Output::default())
        }
        "completions" => {
            let (shell, mut script) =
                (matches.get_one::<clap_complete::Shell>("SHELL").expect("clap requires a shell"), Vec::new());
            clap_complete::generate(*shell, &mut flags::command(), "dividend", &mut script);
            Ok(Output { text: String::from_utf8_lossy(&script).into_owned(), ..Output::default() })
        }
        _ => unreachable!("clap knows no other command"),
    }
}

/// The flags after a problem's name, laid over its config file.
fn problem_config(matches: &ArgMatches) -> Result<(Config, &ArgMatches)> {
    let (problem, matches) = matches.subcommand().expect("clap requires a problem");
    Ok((Config::from_flags(problem, config_file(matches), &flags::settings(matches))?, matches))
}

fn config_file(matches: &ArgMatches) -> Option<&Path> {
    matches.get_one::<PathBuf>("config").map(PathBuf::as_path)
}

/// Pictures are drawn on rayon's global pool, which `--threads` sizes too.
fn size_global_pool(matches: &ArgMatches, cores: usize) -> Result<()> {
    let matches = matches.subcommand().map_or(matches, |(_, of_problem)| of_problem);
    let threads = match matches.try_get_one::<String>("threads") {
        Ok(Some(threads)) => threads.clone(),
        // Left alone, the pool starts only when it is needed, with a thread for each core that it can see.
        _ if std::thread::available_parallelism().is_ok_and(|seen| seen.get() <= cores) => return Ok(()),
        _ => cores.min(1024).to_string(),
    };
    let count = threads.parse().ok().filter(|count| (1..=1024).contains(count));
    let count = count.ok_or_else(|| Error::Input(format!("--threads {threads}: expected a number from 1 to 1024")))?;
    rayon::ThreadPoolBuilder::new().num_threads(count).build_global().map_err(|cause| Error::Failed(cause.to_string()))
}

fn trained(summary: Summary) -> Output {
    let out = summary.out.clone().unwrap_or_default();
    let advice = match summary.stopped {
        Stop::TimeLimit | Stop::Interrupted => ", and `dividend resume` continues it",
        Stop::Stalled => ". It stalled: some moves lie beyond --step-cap from the start",
        _ => "",
    };
    Output::new(format!("\n{}\nThe run is in {}{advice}\n", summary.to_table(), out.display()), summary.to_json())
}

fn dispatched(summary: live::dispatch::Summary) -> Output {
    let (out, left) = (summary.out.display(), summary.jobs - summary.skipped - summary.done);
    let shortfall = format!("{left} of {} jobs are not done; `--resume --out {out}` runs them", summary.jobs);
    let text = format!("\n{}\nThe log and the output are in {out}\n", summary.to_table());
    Output { text, json: summary.to_json(), shortfall: (!summary.is_success()).then_some(shortfall) }
}
