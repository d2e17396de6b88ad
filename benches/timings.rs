//! Prints the table of docs/timings.md: every command and learner, whole, at three sizes and through
//! each interface. Words after `--` pick rows by name.
//!
//!     cargo bench --features mpi --bench timings

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use dividend::engine::{Cluster, stream};
use dividend::live::{self, Subject, dispatch};
use dividend::run::{self, Config, Driver, ExperimentOptions};
use rand::RngExt;
use wait4::Wait4;

/// A small input, the usual one, and ten times that.
const SIZES: [usize; 3] = [1, 10, 100];

/// Each row's name and command. A command's work is in proportion to `size`.
fn rows(size: usize) -> Vec<(String, String)> {
    let mut rows = Vec::new();
    let mut train = |problem: &str, flags: &str, algos: &str, steps: usize| {
        let row = |algo| {
            (
                format!("train {problem} {algo}"),
                format!("train {problem} {flags} --algo {algo} --steps {}", steps * size),
            )
        };
        rows.extend(algos.split(' ').map(row));
    };
    train("maze", "--map map.txt", "ps-best ps ps-v1 ps-v2 ps-v3 ps-v4 ps-v5 dyna q-learning sarsa", 1_000_000);
    train("jobs", "--trace log.csv", "sarsa sarsa-paper", 10_000);
    train("vms", "--trace vms.csv", "evolution", 100_000);
    train("vms", "--trace vms.csv --batch 128", "hasac sac dqn a2c ppo", 300);
    train("market", &format!("--orders {}", 5 * size), "sarsa", 100);
    train("gym", "--id FrozenLake-v1", "q-learning sarsa", 3000);
    train("gym", "--eval-episodes 10", "ppo a2c dqn sac", 1000);
    let others = [
        ("resume maze", format!("resume maze-run --steps {}", 2_000_000 * size)),
        ("eval maze", "eval maze-run".to_owned()),
        ("eval jobs", "eval jobs-run".to_owned()),
        ("report maze", "report maze-run".to_owned()),
        ("report jobs", "report jobs-run".to_owned()),
        ("compare jobs, log", "compare jobs --policies llf,jobs-run".to_owned()),
        ("compare jobs, resources", format!("compare jobs --policies llf --eval-episodes 1 --resources {}", 2 * size)),
        ("compare vms, trace", "compare vms --policies first-fit,vms-run".to_owned()),
        ("compare vms, hosts", format!("compare vms --policies first-fit --hosts {}", 2 * size)),
        ("compare market, grid", format!("compare market --policies contract-net --eval-episodes 1 --resources {} --orders {}", 100 * size, 85 * size)),
        ("compare market, workflow", "compare market --policies contract-net --eval-episodes 1 --orders 1 --resources 200 --workflow workflow.json".to_owned()),
        ("experiment", "experiment grid.toml".to_owned()),
        ("decide jobs", "decide jobs-run".to_owned()),
        ("decide vms", "decide vms-run".to_owned()),
        ("decide maze", "decide maze-run".to_owned()),
        ("dispatch", "dispatch commands".to_owned()),
        ("dispatch contract-net", "dispatch commands --policy contract-net".to_owned()),
    ];
    rows.into_iter().chain(others.map(|(name, command)| (name.to_owned(), command))).collect()
}

fn write_inputs(size: usize) {
    let mut rng = stream(size as u64, "timings", 0);
    let mut write = |name: &str, head: &str, count: usize, line: &dyn Fn(usize, usize) -> String| {
        let lines: String = (0..count).map(|index| line(index, rng.random_range(0..1 << 30))).collect();
        fs::write(name, head.to_owned() + &lines).unwrap();
    };
    let side = (10_000 * size).isqrt();
    let cell = |index: usize, luck: usize| {
        let (x, y) = (index % side, index / side);
        [
            if luck.is_multiple_of(3) && x % 2 == 1 && y % 2 == 1 { "#" } else { "." },
            if x + 1 == side { "\n" } else { "" },
        ]
        .concat()
    };
    write("map.txt", "", side * side, &cell);
    write("log.csv", "submit,runtime,cpus\n", 5000 * size, &|job, luck| {
        format!("{},{},{}\n", 60 * job, 10 << (luck % 11), 1 << (luck % 7))
    });
    let vm = |vm, luck: usize| format!("{},{},{vm},{}\n", 1 << (luck % 5), 2 << (luck % 5 + luck % 2), luck % 1000 + 1);
    write("vms.csv", "cpu,mem,at,lt\n", 10_000 * size, &vm);
    let task = |task: usize, luck: usize| {
        let parents =
            task.checked_sub(50).map_or(String::new(), |above| format!("\"{}\"", above / 50 * 50 + luck % 50));
        let end = if task + 1 == 500 * size { "]}}" } else { "," };
        format!("{{\"name\": \"{task}\", \"runtime\": {}, \"parents\": [{parents}]}}{end}\n", 10 + luck % 600)
    };
    write("workflow.json", "{\"workflow\": {\"tasks\": [", 500 * size, &task);
    write("commands", "", 30 * size, &|_, _| "true\n".to_owned());
    write("grid.toml", "problem = \"maze\"\nsize = 31\nworkers = 2\n[grid]\nseed = [", 2 * size, &|seed, _| {
        format!("{seed}{}", if seed + 1 == 2 * size { "]\n" } else { ", " })
    });
    let resource = |luck: usize| format!("{{\"cpu\": 64, \"cpu_used\": {}, \"jobs\": {}}}", luck % 70, luck % 9);
    write("jobs-run.jsonl", "", 5000 * size, &|id, luck| {
        let resources: Vec<String> = (0..8).map(|index| resource(luck >> index)).collect();
        format!("{{\"id\": {id}, \"job\": {{\"cpu\": {}}}, \"resources\": [{}]}}\n", 1 + luck % 8, resources.join(", "))
    });
    write("vms-run.jsonl", "", 5000 * size, &|line, luck| match line {
        60.. if line % 2 == 1 => format!("{{\"release\": {}}}\n", line - 61),
        _ => format!("{{\"id\": {line}, \"cpu\": {}, \"mem\": {}}}\n", 1 << (luck % 4), 2 << (luck % 4)),
    });
    write("maze-run.jsonl", "", 5000 * size, &|_, luck| {
        format!("{{\"x\": {}, \"y\": {}}}\n", (luck % side) & !1, luck / side % side)
    });
    for (problem, file) in [("maze", "--map map.txt"), ("jobs", "--trace log.csv"), ("vms", "--trace vms.csv")] {
        as_command(&[], &format!("train {problem} {file} --workers 2 --steps {} --out {problem}-run", 1000 * size));
    }
}

fn requests(arguments: &str) -> Option<File> {
    File::open(format!("{}.jsonl", arguments.strip_prefix("decide ")?)).ok()
}

/// Seconds and peak MB.
fn as_command(launcher: &[&str], arguments: &str) -> (f64, f64) {
    let mut words = launcher.iter().copied().chain([env!("CARGO_BIN_EXE_dividend")]).chain(arguments.split(' '));
    let mut command = Command::new(words.next().unwrap());
    command.args(words).stdin(requests(arguments).map_or(Stdio::null(), Stdio::from));
    let (began, child) = (Instant::now(), command.stdout(Stdio::null()).stderr(File::create("log").unwrap()).spawn());
    let used = child.unwrap().wait4().unwrap();
    assert!(used.status.success(), "{arguments}: {}", fs::read_to_string("log").unwrap());
    (began.elapsed().as_secs_f64(), used.rusage.maxrss as f64 / 1e6)
}

fn as_library(arguments: &str) -> dividend::Result<f64> {
    let words: Vec<&str> = arguments.split(' ').collect();
    let mut flags = Vec::from_iter(words[2..].chunks(2).map(|pair| (pair[0][2..].to_owned(), pair[1].to_owned())));
    let policies = flags.extract_if(.., |(name, _)| name.starts_with("polic")).next().map(|(_, names)| names);
    let (cluster, interrupt, path, began) =
        (Cluster::local(), AtomicBool::new(false), Path::new(words[1]), Instant::now());
    let (mut driver, config) =
        (Driver::new(&cluster, &interrupt, |_| ()), || Config::from_flags(words[1], None, &flags));
    match words[0] {
        "train" => driver.train(config()?).map(drop),
        "resume" => driver.resume(path, &flags).map(drop),
        "eval" => run::evaluate(path, None, &flags, |_| ()).map(drop),
        "report" => run::report(path, &flags).map(drop),
        "compare" => {
            run::compare(config()?, &Vec::from_iter(policies.unwrap().split(',').map(String::from)), |_| ()).map(drop)
        }
        "experiment" => {
            driver.experiment(path, &ExperimentOptions { quick: false, out: None, settings: flags }).map(drop)
        }
        "decide" => {
            live::decide(Subject::Run(path), None, &[], (requests(arguments).unwrap(), std::io::sink()), |_| ())
        }
        _ => {
            let defaults = dispatch::Options::new(path);
            let options = dispatch::Options { policy: policies.unwrap_or(defaults.policy.clone()), ..defaults };
            dispatch::dispatch(&cluster, &options, &interrupt, |_| ()).map(drop)
        }
    }?;
    Ok(began.elapsed().as_secs_f64())
}

/// Seconds through the library, the command on one thread and on two, and two ranks; and the command's MB.
fn measure(arguments: &str) -> [f64; 5] {
    let verb = arguments.split(' ').next().unwrap();
    let arguments =
        format!("{arguments}{}", if verb == "train" && !arguments.contains(" ps ") { " --workers 2" } else { "" });
    let one = match verb {
        "dispatch" => " --slots 1",
        "report" | "decide" => "",
        _ => " --threads 1",
    };
    let afresh = || {
        Command::new("sh").args(["-c", "rm -rf runs results maze-run; cp -R maze-kept maze-run"]).status().unwrap();
    };
    let mpirun = std::env::var("DIVIDEND_MPIRUN").unwrap_or("mpirun".to_owned());
    let timed = |launcher: &[&str], flags| {
        afresh();
        as_command(launcher, &format!("{arguments}{flags}"))
    };
    let has_ranks = cfg!(feature = "mpi") && ["train", "resume", "experiment", "dispatch"].contains(&verb);
    // The growth is a ratio of these, which one slow spell of the machine would spoil.
    let mut alone = [(); 3].map(|()| timed(&[], one).0);
    alone.sort_by(f64::total_cmp);
    let (alone, both) = (alone[1], timed(&[], ""));
    let ranks = if has_ranks { timed(&[&mpirun, "-n", "2"], "").0 } else { f64::NAN };
    afresh();
    let library = Command::new(std::env::current_exe().unwrap()).args(["library", &arguments]).output().unwrap();
    [String::from_utf8_lossy(&library.stdout).trim().parse().unwrap(), alone, both.0, ranks, both.1]
}

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with("--")).collect();
    // A child's peak memory starts at its parent's, so whatever takes memory gets a process of its own.
    match &wanted[..] {
        [mode, arguments] if mode == "library" => return println!("{}", as_library(arguments).unwrap()),
        [mode, size] if mode == "inputs" => return write_inputs(size.parse().unwrap()),
        _ => {}
    }
    let is_wanted = |(name, _): &(String, String)| wanted.is_empty() || wanted.iter().any(|word| name.contains(word));
    let by_size = SIZES.map(|size| {
        let folder = tempfile::tempdir().unwrap();
        std::env::set_current_dir(&folder).unwrap();
        let itself = Command::new(std::env::current_exe().unwrap()).args(["inputs", &size.to_string()]).status();
        assert!(itself.unwrap().success());
        fs::rename("maze-run", "maze-kept").unwrap();
        rows(size)
            .into_iter()
            .filter(is_wanted)
            .map(|(name, arguments)| (name, measure(&arguments)))
            .collect::<Vec<_>>()
    });
    println!("| Work | Library | 1 thread | 2 threads | 2 ranks | MB | Growth |\n|---|---|---|---|---|---|---|");
    for (row, (name, _)) in by_size[0].iter().enumerate() {
        let column = |column: usize| by_size.each_ref().map(|rows| rows[row].1[column]);
        let cell = |index| match column(index) {
            values if values[0].is_nan() => String::new(),
            values => values.map(|value| format!("{:.0}", if index < 4 { 1e3 * value } else { value })).join(", "),
        };
        println!("| {name} | {} | {:.1} |", [0, 1, 2, 3, 4].map(cell).join(" | "), column(1)[2] / column(1)[1]);
    }
}
