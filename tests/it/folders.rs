//! Run folders that are edited, moved, signalled, or someone else's.

use std::os::unix::fs::PermissionsExt;

use crate::gym::with_gymnasium;
use crate::support::{BINARY, Sandbox, assert_fails, finish, json_of, metric, signal, start, wait_for};

const JOBS: &str = "train jobs --workers 1 --eval-episodes 1 --interval-steps 500";

fn edit(sandbox: &Sandbox, from: &str, to: &str) {
    let config = sandbox.text("run/config.toml");
    assert!(config.contains(from), "{config}");
    sandbox.write("run/config.toml", config.replace(from, to));
}

#[test]
fn an_edit_to_the_config_is_followed_or_refused_and_never_undone() {
    let sandbox = Sandbox::new();
    sandbox.json(&format!("{JOBS} --steps 1000 --out run"));
    edit(&sandbox, "\nsteps = 1000", "\nsteps = 2000");
    assert_eq!(sandbox.json("resume run")["steps"], 2000);
    edit(&sandbox, "seed = 0", "seed = 5");
    sandbox.fails("resume run", 2, "seed = 5: cannot change once a run has begun, and this one began with 0");
    edit(&sandbox, "seed = 5\n", "");
    sandbox.fails("resume run", 2, "the run began with `seed = 0`, which is gone");
}

#[test]
fn a_moved_project_opens_and_a_copy_reads_its_own_inputs() {
    let sandbox = Sandbox::new();
    std::fs::create_dir_all(sandbox.path("project/data")).unwrap();
    sandbox.write("project/data/log.csv", sandbox.bytes("log.csv"));
    let mut train = sandbox.command(&format!("{JOBS} --trace data/log.csv --steps 1000 --out runs/a --json"));
    let trained = json_of(train.current_dir(sandbox.path("project")));
    sandbox.copy("project/runs/a".as_ref(), "alone");
    assert_eq!(sandbox.json("eval alone")["metrics"], trained["metrics"]);

    sandbox.copy("project".as_ref(), "copy");
    sandbox.write("project/data/log.csv", "spoilt");
    assert_eq!(sandbox.json("eval copy/runs/a")["metrics"], trained["metrics"]);
    assert_eq!(sandbox.json("train jobs --config copy/runs/a/config.toml")["model_digest"], trained["model_digest"]);
    assert_eq!(sandbox.json("resume copy/runs/a --steps 1500")["steps"], 1500);

    std::fs::rename(sandbox.path("copy"), sandbox.path("moved")).unwrap();
    sandbox.json("report moved/runs/a");
    // As release 0.2.0 wrote it.
    let config = sandbox.text("moved/runs/a/config.toml");
    sandbox.write("moved/runs/a/config.toml", config.split_once('\n').unwrap().1.replace("format = 2", "format = 1"));
    sandbox.json("eval moved/runs/a");
}

#[test]
fn identical_runs_write_identical_policies() {
    let sandbox = Sandbox::new();
    let policy = |run: usize| {
        sandbox.json(&format!("train maze --size 11 --workers 1 --out {run}"));
        sandbox.bytes(&format!("{run}/policy.safetensors"))
    };
    let first = policy(0);
    assert!((1..12).all(|run| policy(run) == first));
}

#[test]
fn a_run_that_has_just_begun_has_a_report_and_every_warning_signal_leaves_a_checkpoint() {
    for name in ["USR1", "USR2", "XCPU", "HUP"] {
        let sandbox = Sandbox::new();
        let mut train = sandbox.command(&format!("{JOBS} --steps 1e15 --checkpoint-every 1h --out run --json"));
        let child = start(&mut train, &sandbox.path("run"));
        let report = finish(&mut sandbox.command("report run"));
        signal(name, child.id());
        let stopped: serde_json::Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
        assert!(report.status.success() && stopped["stopped"] == "interrupted", "{name}: {report:?}");
        assert_eq!(sandbox.json("resume run --time-limit 0s")["model_digest"], stopped["model_digest"]);
    }
}

#[test]
fn a_folder_is_synced_after_each_rename_into_it() {
    let sandbox = Sandbox::new();
    let mut traced = sandbox.program("strace");
    traced
        .args(["-y", "-o", "calls", "-e", "trace=fsync,/rename", BINARY])
        .args("train maze --size 11 --out run".split(' '));
    if !traced.output().is_ok_and(|output| output.status.success()) {
        return crate::support::skip("strace cannot run");
    }
    let calls = sandbox.text("calls");
    let after_renames =
        Vec::from_iter(calls.lines().zip(calls.lines().skip(1)).filter(|(call, _)| call.starts_with("rename")));
    assert!(
        after_renames.len() > 4
            && after_renames.iter().all(|(_, next)| next.starts_with("fsync") && next.contains("/run>"))
    );
}

#[test]
fn memory_is_checked_against_the_jobs_control_group_and_the_whole_buffer_under_a_time_limit() {
    let sandbox = Sandbox::new();
    // The limit is a file that only this command sees.
    let script = "mount -t tmpfs none /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory || exit 77
        echo 1073741824 | tee /sys/fs/cgroup/memory.max > /sys/fs/cgroup/memory/memory.limit_in_bytes
        exec $0 train vms --algo dqn --buffer 2e7 --time-limit 1s";
    if !sandbox.program("unshare").args(["--mount", "true"]).output().is_ok_and(|output| output.status.success()) {
        return crate::support::skip("it needs root to make a mount namespace");
    }
    assert_fails(sandbox.program("unshare").args(["--mount", "sh", "-c", script, BINARY]), 2, "may have 1.0 GiB");
}

#[test]
fn only_ones_own_runs_start_programs_unasked() {
    let Some(sandbox) = with_gymnasium() else { return };
    sandbox.write("python", "#!/bin/sh\ntouch ran\nexec python3 \"$@\"\n");
    std::fs::set_permissions(sandbox.path("python"), PermissionsExt::from_mode(0o755)).unwrap();
    let programs = "--id user_envs:Corridor-v0 --python ./python";
    sandbox.json(&format!("train gym {programs} --steps 500 --step-cap 20 --eval-episodes 1 --threads 1 --out run"));
    sandbox.copy("run".as_ref(), "copy");
    ["eval copy --threads 1", "resume copy --threads 1"].iter().for_each(|command| drop(sandbox.json(command)));

    edit(&sandbox, "user_envs:", "other:");
    sandbox.fails("eval run", 2, "if you trust it, give --id yourself");
    edit(&sandbox, "other:", "user_envs:");
    edit(&sandbox, "\nlanes", "\nwrappers = 'os:abort'\nlanes");
    sandbox.fails("eval run", 2, "give --wrappers yourself");
    edit(&sandbox, "wrappers = 'os:abort'\n", "");
    // With another key, the run is someone else's.
    sandbox.write(".state/dividend/key", [7; 32]);
    std::fs::remove_file(sandbox.path("ran")).unwrap();
    for command in ["eval run", "report run", "compare gym --policies run", "resume run", "train gym --init run"] {
        sandbox.fails(command, 2, "give --id and --python yourself");
    }
    finish(&mut sandbox.command("decide run"));
    std::fs::remove_file(sandbox.path("run/config.toml")).unwrap();
    sandbox.fails("resume run", 2, "not signed by you");
    assert!(!sandbox.path("ran").exists());
    sandbox.json(&format!("resume run {programs} --threads 1"));
}

#[test]
fn a_run_of_a_release_that_signed_nothing_is_trusted_only_where_it_was_written() {
    let Some(sandbox) = with_gymnasium() else { return };
    sandbox.write("lake.py", "");
    sandbox.copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/1/gym-table").as_ref(), "run");
    edit(&sandbox, "FrozenLake", "lake:FrozenLake");
    let log = |time: jiff::Timestamp| sandbox.write("run/history.log", format!("{time:.0} stopped at round 2\n"));
    log("2026-01-01T00:00:00Z".parse().unwrap());
    sandbox.fails("eval run", 2, "not signed by you");
    log(jiff::Timestamp::now());
    sandbox.json("eval run --threads 1");
    edit(&sandbox, "lake:", "other:");
    sandbox.fails("eval run", 2, "not signed by you");
}

#[test]
fn a_resume_that_is_killed_or_whose_python_dies_keeps_the_best_policy() {
    let Some(sandbox) = with_gymnasium() else { return };
    // Its last policy is the worst.
    let train = "train gym --id user_envs:Fickle-v0 --algo dqn --workers 1 --buffer 500 --steps 6000 --out run";
    assert_eq!(metric(&sandbox.json(train), "mean_return"), 1.0);
    let best = sandbox.bytes("run/policy.safetensors");
    for kills_python in [false, true] {
        let checkpoint = sandbox.bytes("run/checkpoint.bin");
        let mut resume = sandbox.command("resume run --steps 1e9 --checkpoint-every 0.1s --threads 1");
        let mut child = start(&mut resume, &sandbox.path("run"));
        wait_for("a checkpoint", || sandbox.bytes("run/checkpoint.bin") != checkpoint);
        std::thread::sleep(std::time::Duration::from_secs(1));
        let children = finish(sandbox.program("pgrep").args(["-P", &child.id().to_string()])).stdout;
        let pythons = String::from_utf8(children).unwrap().lines().map(|id| id.parse().unwrap()).collect();
        let victims: Vec<u32> = if kills_python { pythons } else { vec![child.id()] };
        victims.into_iter().for_each(|victim| signal("KILL", victim));
        assert!(!child.wait().unwrap().success());
        assert!(sandbox.bytes("run/policy.safetensors") == best);
    }
}
