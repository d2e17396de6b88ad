//! Run folders, checkpoints and resuming.

use std::process::Command;
use std::time::Duration;

use rand::RngExt;

use crate::support::{BINARY, LEARNERS, Sandbox, assert_fails, json_of, signal, start, wait_for};

#[test]
fn every_learner_gives_one_model_on_any_threads_and_after_a_resume() {
    for learner in LEARNERS {
        let sandbox = Sandbox::new();
        let train = |flags: &str| sandbox.json(&format!("train {learner} --workers 15 {flags}"));
        let whole = train("--threads 1 --out whole");
        assert_eq!(train("--threads 2")["model_digest"], whole["model_digest"], "{learner}");
        assert_ne!(train("--threads 2 --rounds 3 --out cut")["model_digest"], whole["model_digest"], "{learner}");
        sandbox.json("resume cut --rounds 9 --threads 1");
        let resumed = sandbox.json(&format!("resume cut --rounds {} --threads 3", whole["rounds"]));
        for key in ["model_digest", "steps", "episodes", "bytes_up", "bytes_down", "metrics"] {
            assert_eq!(resumed[key], whole[key], "{key} of {learner}");
        }
        assert_eq!(sandbox.text("cut/metrics.csv"), sandbox.text("whole/metrics.csv"), "{learner}");
    }
}

/// Kills runs `kills` times in all, at random moments, and resumes each to its end. As checkpoints
/// are written after every round, many kills fall inside a write. Returns how many did.
///
/// `launch` gives the command for some arguments in the nth sitting, and `victim` the process to kill.
pub fn kill_and_resume(
    kills: usize,
    launch: impl Fn(&Sandbox, &str, usize) -> Command,
    victim: impl Fn(u32, usize) -> Option<u32>,
) -> usize {
    let (mut rng, mut killed, mut inside_a_write) = (dividend::engine::stream(0, "kills", 0), 0, 0);
    for learner in LEARNERS.iter().rev().cycle() {
        let sandbox = Sandbox::new();
        let whole = sandbox.json(&format!("train {learner} --workers 4 --out whole"));
        let mut arguments = format!("train {learner} --workers 4 --checkpoint-every 0s --out run");
        for _ in 0..5 {
            let child = start(&mut launch(&sandbox, &arguments, killed), &sandbox.path("run"));
            std::thread::sleep(Duration::from_micros(rng.random_range(0..30_000)));
            victim(child.id(), killed).into_iter().for_each(|process| signal("KILL", process));
            if child.wait_with_output().unwrap().status.success() {
                break;
            }
            let names = std::fs::read_dir(sandbox.path("run")).unwrap().map(|entry| entry.unwrap().file_name());
            inside_a_write += usize::from(names.into_iter().any(|name| name.to_string_lossy().starts_with(".partial")));
            (killed, arguments) = (killed + 1, "resume run".to_owned());
        }
        let resumed = json_of(&mut launch(&sandbox, "resume run --checkpoint-every 1h --json", killed));
        assert_eq!(resumed["model_digest"], whole["model_digest"], "{learner}");
        assert_eq!(sandbox.text("run/metrics.csv"), sandbox.text("whole/metrics.csv"), "{learner}");
        assert_eq!(
            std::fs::read_dir(sandbox.path("run")).unwrap().count(),
            std::fs::read_dir(sandbox.path("whole")).unwrap().count()
        );
        if killed >= kills {
            break;
        }
    }
    println!("{killed} kills, {inside_a_write} of them inside a write");
    inside_a_write
}

#[test]
fn a_run_killed_at_any_moment_resumes_to_the_same_model() {
    let launch = |sandbox: &Sandbox, arguments: &str, sitting: usize| {
        sandbox.command(&format!("{arguments} --threads {}", 1 + sitting % 3))
    };
    assert!(kill_and_resume(50, launch, |process, _| Some(process)) > 0);
}

#[test]
fn a_signal_or_a_time_limit_ends_a_run_with_a_checkpoint_and_a_config_that_repeats_it() {
    let sandbox = Sandbox::new();
    let endless = "train maze --size 21 --algo ps-v4 --workers 2 --steps 1e15";
    let child = start(&mut sandbox.command(&format!("{endless} --out signalled --json")), &sandbox.path("signalled"));
    sandbox.fails("resume signalled", 2, "another run is writing");
    sandbox.fails("train maze --out signalled", 2, "already holds");
    signal("INT", child.id());
    let signalled = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    let timed = sandbox.json(&format!("{endless} --out timed --time-limit 50ms"));
    for (run, result, reason) in [("signalled", signalled, "interrupted"), ("timed", timed, "time-limit")] {
        assert_eq!(result["stopped"], reason);
        assert_eq!(
            sandbox.json(&format!("train maze --config {run}/config.toml"))["model_digest"],
            result["model_digest"]
        );
        let steps = result["steps"].as_u64().unwrap() + 100_000;
        assert_eq!(
            sandbox.json(&format!("resume {run} --steps {steps}"))["model_digest"],
            sandbox.json(&endless.replace("1e15", &steps.to_string()))["model_digest"]
        );
    }
}

#[test]
fn a_running_run_has_a_checkpoint_at_once_and_can_be_evaluated_after_the_next() {
    let sandbox = Sandbox::new();
    let mut child = start(
        &mut sandbox.command("train maze --size 21 --steps 1e15 --checkpoint-every 20ms --out run"),
        &sandbox.path("run"),
    );
    assert!(sandbox.path("run/checkpoint.bin").exists());
    wait_for("a policy", || sandbox.path("run/policy.safetensors").exists());
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(sandbox.json("eval run")["metrics"]["success_rate"].is_number());
    assert!(sandbox.text(sandbox.json("report run")["report"].as_str().unwrap()).contains("Learning curves"));
}

#[test]
fn a_new_budget_replaces_a_time_limit_and_is_saved_before_its_first_round() {
    let sandbox = Sandbox::new();
    sandbox.json("train maze --size 21 --algo ps --time-limit 0s --out run");
    assert_eq!(sandbox.json("resume run --steps 100000")["steps"], 100_000);
    let before = sandbox.bytes("run/checkpoint.bin");
    let mut child = start(&mut sandbox.command("resume run --steps 1e15 --checkpoint-every 1h"), &sandbox.path("run"));
    wait_for("a checkpoint", || sandbox.bytes("run/checkpoint.bin") != before);
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(sandbox.json("resume run --time-limit 0s")["stopped"], "time-limit");
}

#[test]
fn faults_of_the_disk_and_the_files_leave_the_last_good_state_whole() {
    let sandbox = Sandbox::new();
    let train = "train jobs --trace log.csv --workers 2 --interval-steps 500";
    sandbox.json(&format!("{train} --steps 2000 --out run"));
    let files = || {
        ["checkpoint.bin", "policy.safetensors", "config.toml", "metrics.csv"]
            .map(|name| sandbox.bytes(&format!("run/{name}")))
    };
    let (good, resume) = (files(), "resume run --steps 4000");

    // A limit on file sizes makes writes fail as a full disk does.
    assert_fails(
        sandbox.program("sh").args(["-c", &format!("trap '' XFSZ; ulimit -f 8; exec '{BINARY}' {resume}")]),
        1,
        "cannot write",
    );
    sandbox.fails("train maze --out log.csv/run", 1, "cannot write");
    sandbox.fails("resume run --steps 1000", 2, "has already made 2000");
    let log = sandbox.text("log.csv");
    sandbox.write("log.csv", format!("{log}9999999,5,1\n"));
    sandbox.fails(resume, 2, "log.csv: has changed since the run began");
    sandbox.fails("report run", 2, "log.csv: has changed since the run began");
    sandbox.write("moved.csv", log);
    assert_eq!(files(), good);

    let (resume, length) = (format!("{resume} --trace moved.csv"), good[0].len());
    let damages = (0..12).map(|part| (part * length / 12, "damaged")).chain([
        (length - 1, "damaged"),
        (19, "damaged"),
        (9, "is newer than this release"),
    ]);
    for (at, message) in damages {
        let mut damaged = good[0].clone();
        damaged[at] ^= 0x40;
        sandbox.write("run/checkpoint.bin", &damaged);
        sandbox.fails(&resume, 2, message);
        sandbox.write("run/checkpoint.bin", &damaged[..at]);
        sandbox.fails(&resume, 2, "damaged");
        assert_eq!(files()[1..], good[1..]);
    }
    sandbox.write("run/checkpoint.bin", &good[0]);
    assert_eq!(
        sandbox.json(&resume)["model_digest"],
        sandbox.json(&format!("{train} --steps 4000 --trace moved.csv"))["model_digest"]
    );

    let policy = sandbox.bytes("run/policy.safetensors");
    let version = policy.windows(12).position(|bytes| bytes == b"\"format\":\"2\"").unwrap() + 10;
    sandbox.write("run/policy.safetensors", [&policy[..version], b"3", &policy[version + 1..]].concat());
    sandbox.fails("eval run", 2, "policy.safetensors: format version 3 is newer");
    sandbox.write("run/policy.safetensors", &policy[..policy.len() - 1]);
    sandbox.fails("eval run", 2, "damaged");
    sandbox.write("run/config.toml", sandbox.text("run/config.toml").replace("format = 2", "format = 3\nnovelty = 1"));
    sandbox.fails("eval run", 2, "config.toml: format version 3 is newer");
}

#[test]
fn a_report_is_self_contained_and_keeps_names_as_text() {
    let sandbox = Sandbox::new();
    sandbox.write("<script>.txt", "...G\n");
    sandbox.json("train maze --map <script>.txt --out <b>");
    let comparison = sandbox.json("compare maze --policies <b>,shortest");
    for page in ["<b>/report.html".to_owned(), format!("{}/report.html", comparison["out"].as_str().unwrap())]
        .map(|page| sandbox.text(&page))
    {
        assert!(page.contains("&lt;script&gt;.txt") && !page.contains("<script") && !page.contains("<b>"));
        assert_eq!(page.matches("src=").count(), page.matches("src=\"data:").count());
    }
}

/// The folders in tests/stored were written by the release of each format version.
#[test]
fn stored_runs_open_and_resume() {
    for version in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored")).unwrap() {
        for run in std::fs::read_dir(version.unwrap().path()).unwrap() {
            let run = run.unwrap().path();
            if run.ends_with("dispatch") {
                crate::dispatch::resume_stored(&run);
                continue;
            }
            let needs_python = std::fs::read_to_string(run.join("config.toml")).unwrap().contains("\"gym\"");
            let Some(sandbox) = (if needs_python { crate::gym::with_gymnasium() } else { Some(Sandbox::new()) }) else {
                continue;
            };
            sandbox.copy(&run, "run");
            let stored: serde_json::Value = serde_json::from_str(&sandbox.text("run/result.json")).unwrap();
            // What a deep network computes is the same on one CPU model only, so it is not on record.
            let agrees = |key: &str, found: &serde_json::Value| {
                assert!(stored.get(key).is_none_or(|stored| stored == found), "{key} of {run:?}")
            };
            agrees("metrics", &sandbox.json("eval run")["metrics"]);
            assert_eq!(sandbox.json("resume run")["model_digest"], stored["model_digest"], "{run:?}");
            let further = sandbox.json("resume run --rounds 5");
            assert_eq!(further["steps"], stored["steps_after_5_rounds"], "{run:?}");
            agrees("digest_after_5_rounds", &further["model_digest"]);
        }
    }
}

/// The test above shows that the policies are kept. Format 1 stored floats as they lie in memory, as today's does.
#[test]
fn a_deep_run_of_format_1_keeps_its_critics_optimiser_and_every_workers_transitions() {
    let holds = |file: &[u8], part: &[u8]| file.windows(part.len()).any(|window| window == part);
    // A block of bytes follows its length, which here takes two bytes of seven bits.
    let blocks_of = |file: &[u8], length: usize| -> Vec<Vec<u8>> {
        let is_block = |window: &&[u8]| window[..2] == [length as u8 | 0x80, (length >> 7) as u8];
        file.windows(2 + length).filter(is_block).map(|window| window[2..].to_vec()).collect()
    };
    let resumed = |name: &str| {
        let sandbox = Sandbox::new();
        sandbox.copy(&std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/1").join(name), "run");
        let stored = sandbox.bytes("run/checkpoint.bin");
        sandbox.json("resume run");
        (stored, sandbox.bytes("run/checkpoint.bin"))
    };
    // Two workers have each stored 20 observations of 7 numbers, from before their steps and from after.
    let (stored, today) = resumed("dqn");
    let columns = blocks_of(&stored, 20 * 7 * 4);
    assert!(columns.len() == 4 && columns.iter().all(|column| holds(&today, column)));
    // The first worker has three networks of 42 weights, with two moments each, and two targets.
    let (stored, today) = resumed("hasac");
    let networks = blocks_of(&stored, 42 * 4);
    assert!(networks.len() >= 22 && networks[..11].iter().all(|network| holds(&today, network)));
}
