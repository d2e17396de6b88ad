use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use dividend::engine::stream;
use dividend::env::jobs::{self, Choice, Log, Resource, Span, View};
use dividend::env::maze::Layout;
use serde_json::{Value, json};

use crate::support::{Sandbox, metric};

/// Sends a line only once the one before is answered, so an answer that is held back fails the test.
pub struct Desk(Child, BufReader<ChildStdout>);

impl Desk {
    pub fn open(sandbox: &Sandbox, arguments: &str) -> Self {
        let mut command = sandbox.program("timeout");
        command.args(["120", crate::support::BINARY, "decide"]).args(arguments.split_whitespace());
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        Self(child, answers)
    }

    pub fn ask(&mut self, line: impl std::fmt::Display) -> Value {
        self.0.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
        let mut answer = String::new();
        self.1.read_line(&mut answer).unwrap();
        serde_json::from_str(&answer).unwrap()
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        assert!(self.0.wait().unwrap().success() || std::thread::panicking());
    }
}

struct Remote {
    desk: Desk,
    edition: Option<u64>,
    /// For a log, each job's time limit is not in the view, so this one has none.
    declares: bool,
}

impl jobs::Scheduler for Remote {
    fn choose(&mut self, view: &View) -> Choice {
        let job = if self.declares { json!({ "cpu": view.job.cpu }) } else { json!({}) };
        let mut line = json!({ "job": job, "queue": view.queue, "is_arriving": view.is_arriving });
        if self.edition.replace(view.edition) != Some(view.edition) {
            let report = |seen: &jobs::Seen| {
                let used = seen.reported;
                json!({ "cpu": 1.0 / seen.per_cpu, "mem": 1.0 / seen.per_mem, "cpu_used": used.cpu, "mem_used": used.mem,
                        "jobs": used.jobs, "present": seen.is_present })
            };
            line["resources"] = view.resources.iter().map(report).collect();
        }
        let answer = self.desk.ask(line);
        answer
            .get("resource")
            .unwrap_or_else(|| panic!("{answer}"))
            .as_u64()
            .map_or(Choice::Delay, |index| Choice::Resource(index as usize))
    }
}

#[test]
fn an_episode_of_jobs_played_through_decide_has_the_metrics_of_eval() {
    let (sandbox, grid) = (Sandbox::new(), || Resource::paper_grid(4, 1e15, 0.0));
    let log = Log::parse(&sandbox.text("log.csv"), "log.csv".as_ref()).unwrap();
    let generated = jobs::Scenario::generated(grid(), 120.0, 0.6).unwrap();
    let logged = jobs::Scenario::logged(grid(), 120.0, log, Some(0.6)).unwrap();
    let cases = [("sarsa", "", &generated), ("sarsa-paper", "", &generated), ("sarsa", "--trace log.csv", &logged)];
    for (index, (algo, flag, scenario)) in cases.into_iter().enumerate() {
        let problem = format!("{flag} --resources 4 --downtime 0");
        sandbox.json(&format!("train jobs {problem} --algo {algo} --steps 30000 --eval-episodes 1 --out {index}"));
        let compared =
            sandbox.json(&format!("compare jobs --policies {index},llf-tracked,power-of-two --eval-episodes 1"));
        let subjects = [
            index.to_string(),
            format!("jobs --policy llf-tracked {problem}"),
            format!("jobs --policy power-of-two {problem}"),
        ];
        for (subject, evaluated) in subjects.iter().zip(compared["policies"].as_array().unwrap()) {
            let mut remote = Remote { desk: Desk::open(&sandbox, subject), edition: None, declares: !flag.is_empty() };
            let mut episode = scenario.episode(Span::Evaluation, &mut stream(0, "evaluation", 0));
            let outcome = jobs::play(scenario, &mut episode, &mut remote, |_| ());
            assert_eq!(outcome.mean_response, metric(evaluated, "mean_response"), "{subject} after {algo} {flag}");
        }
    }
}

#[test]
fn vms_placed_through_decide_end_where_eval_ends() {
    let sandbox = Sandbox::new();
    let size = |vm: usize| [(2, 4), (8, 16), (4, 16), (16, 64), (1, 2), (8, 32), (2, 8)][vm * vm % 11 % 7];
    let is_short = |vm: usize| vm.is_multiple_of(3);
    let row = |vm| format!("{},{},{vm},{}\n", size(vm).0, size(vm).1, if is_short(vm) { 4.5 } else { 1e6 });
    sandbox.write("vms.csv", "cpu,mem,at,lt\n".to_owned() + &(0..600).map(row).collect::<String>());
    sandbox.json("train vms --trace vms.csv --steps 20000 --starts 430 --out run");
    let compared = sandbox.json("compare vms --policies run,least-power");
    for (subject, evaluated) in ["run", "vms --policy least-power"].iter().zip(compared["policies"].as_array().unwrap())
    {
        let (mut desk, mut in_use) = (Desk::open(&sandbox, subject), 0);
        let is_placed = |&vm: &usize| {
            if vm >= 435 && is_short(vm - 5) {
                assert_eq!(desk.ask(json!({ "release": vm - 5 })), json!({ "ok": true }));
                in_use -= size(vm - 5).0;
            }
            let answer = desk.ask(json!({ "id": vm, "cpu": size(vm).0, "mem": size(vm).1 }));
            in_use += if answer["host"].is_u64() { size(vm).0 } else { 0 };
            answer["id"] == vm && answer["host"].is_u64()
        };
        assert_eq!((430..600).take_while(is_placed).count() as f64, metric(evaluated, "placed"), "{subject}");
        assert_eq!(f64::from(in_use) / 500.0, metric(evaluated, "cpu_allocated"));
    }
}

#[test]
fn a_walk_through_decide_is_as_long_as_eval_says() {
    let (sandbox, grid) = (Sandbox::new(), Layout::Backtracker.generate(21, 0).unwrap());
    let length = metric(&sandbox.json("train maze --size 21 --from 1,1 --out run"), "path_length");
    let (mut desk, mut cell) = (Desk::open(&sandbox, "run"), 22);
    let step = || {
        let answer = desk.ask(json!({ "x": grid.point(cell).x, "y": grid.point(cell).y }));
        cell =
            grid.neighbour(cell, ["up", "down", "left", "right"].iter().position(|name| answer["move"] == *name)?)?;
        Some(())
    };
    assert_eq!(std::iter::from_fn(step).take(1000).count() as f64, length);
}

#[test]
fn a_bad_line_gets_an_error_line_and_changes_nothing() {
    let sandbox = Sandbox::new();
    let mut desk = Desk::open(&sandbox, "jobs --policy llf-tracked");
    assert!(desk.ask(r#"{"job": {}}"#)["error"].as_str().unwrap().contains("no report"));
    assert_eq!(desk.ask("\u{feff}{\"resources\": [{\"cpu\": 4}, {\"cpu\": 2}]}\r"), json!({ "ok": true }));
    let (deep, long) = (format!("{{\"id\": {}}}", "[".repeat(100_000)), "x".repeat(17 << 20));
    let bad =
        ["{", "[]", "{}", r#"{"jbo": {}}"#, r#"{"job": {"cpu": -1}}"#, r#"{"resources": [{"cpu": 0}]}"#, &deep, &long];
    for (number, line) in (3..).zip(bad) {
        let answer = desk.ask(line);
        assert!(answer["error"].is_string() && answer["line"] == number, "{answer}");
    }
    let mut place = |id| desk.ask(json!({ "id": id, "job": { "cpu": 1 } }));
    assert_eq!([place("a"), place("b")], [json!({ "resource": 0, "id": "a" }), json!({ "resource": 1, "id": "b" })]);
    sandbox.fails("decide jobs", 2, "needs a --policy");
}

#[test]
fn a_policy_file_alone_answers_as_its_run_does() {
    let sandbox = Sandbox::new();
    let job =
        |job| format!("{job} {} 0 {} {} -1 -1 -1 -1 -1 1 1 1 -1 1 -1 -1 -1\n", 60 * job, 50 + job % 700, 1 + job % 8);
    let vm = |vm| format!("{vm},{},{},{vm},0\n", 1 << (vm % 4), 2 << (vm % 5));
    let inputs = [
        ("map.txt", "..#.\n.G#.\n".to_owned()),
        ("log.swf", (0..500).map(job).collect()),
        ("vms.csv", "vmid,cpu,memory,time,type\n".to_owned() + &(0..500).map(vm).collect::<String>()),
    ];
    inputs.iter().for_each(|(name, text)| sandbox.write(name, text));
    let cells = Vec::from_iter((0..10).map(|cell| json!({ "x": cell % 5, "y": cell / 5 })));
    let report = json!({ "resources": [{ "cpu": 8, "cpu_used": 5 }, { "cpu": 4 }, { "cpu": 16, "cpu_used": 9 }] });
    let jobs = (0..20).map(|job| json!({ "job": { "cpu": 1 + job % 3, "limit": 100 * job } }));
    let vms = Vec::from_iter((0..40).map(|vm| json!({ "cpu": 1 + vm % 7, "mem": 4 + vm % 5 * 10 })));
    let situation = json!({
        "generosity": 1.5, "reach": 0.5, "length": 1, "haste": 0.3, "typed_share": 0, "is_repeat": false,
        "booked": 0.2, "utilisation": 0.4, "calls": [1, 2], "wins": 0.5, "going_markup": 1,
    });
    let cases = [
        ("maze --map map.txt", cells),
        ("jobs --trace log.swf --rounds 2", [report].into_iter().chain(jobs).collect()),
        ("vms --trace vms.csv --hosts 4 --power-off --steps 20000", vms.clone()),
        ("vms --trace vms.csv --algo ppo --hidden 8 --batch 16 --steps 64", vms),
        ("market --rounds 1", vec![situation]),
    ];
    let answers = |arguments: &str, requests: &[Value]| {
        let mut desk = Desk::open(&sandbox, arguments);
        Vec::from_iter(requests.iter().map(|request| desk.ask(request)))
    };
    let mut expected = Vec::new();
    for (run, (problem, requests)) in cases.iter().enumerate() {
        sandbox.json(&format!("train {problem} --workers 1 --eval-episodes 1 --out {run}"));
        // A flag has the run's problem loaded.
        expected.push(answers(&format!("{run} --seed 0"), requests));
        std::fs::rename(sandbox.path(&format!("{run}/policy.safetensors")), sandbox.path(&format!("{run}.policy")))
            .unwrap();
    }
    inputs.iter().for_each(|(name, _)| std::fs::remove_file(sandbox.path(name)).unwrap());
    for (run, ((problem, requests), expected)) in cases.iter().zip(expected).enumerate() {
        assert!(expected[0].get("error").is_none(), "{problem}: {expected:?}");
        assert_eq!(answers(&format!("{run}.policy"), requests), expected, "{problem}");
    }
}
