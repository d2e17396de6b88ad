//! Real launches. `DIVIDEND_MPIRUN` names the launcher if it is not `mpirun`.

use std::process::Command;

use dividend::engine::{Cluster, Engine, Learner, Rng, Team, Verdict, Weights, Work};

use crate::support::{
    BINARY, LAUNCHER_SETTINGS, LEARNERS, Sandbox, assert_fails, finish, is_running, json_of, launcher, signal, start,
    wait_for,
};

pub fn launch(sandbox: &Sandbox, ranks: usize) -> Command {
    let mut command = sandbox.program(launcher());
    command.args(["-n", &ranks.to_string()]).envs(LAUNCHER_SETTINGS);
    command
}

fn mpirun(sandbox: &Sandbox, ranks: usize, arguments: &str) -> Command {
    let mut command = launch(sandbox, ranks);
    command.arg(BINARY).args(arguments.split_whitespace());
    command
}

/// The process of a rank that descends from `launcher`.
fn process_of_rank(launcher: u32, rank: usize) -> Option<u32> {
    let read = |process: u32, file: &str| {
        String::from_utf8_lossy(&std::fs::read(format!("/proc/{process}/{file}")).unwrap_or_default()).into_owned()
    };
    let parent = |&process: &u32| read(process, "stat").rsplit(") ").next()?.split(' ').nth(1)?.parse().ok();
    let has_rank = |process| {
        read(process, "environ")
            .split('\0')
            .any(|entry| entry == format!("OMPI_COMM_WORLD_RANK={rank}") || entry == format!("PMI_RANK={rank}"))
    };
    let mut processes =
        std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    processes.find(|&process| {
        std::iter::successors(Some(process), parent).any(|ancestor| ancestor == launcher) && has_rank(process)
    })
}

#[test]
fn every_learner_gives_one_model_on_threads_and_on_any_ranks() {
    for learner in LEARNERS {
        let (sandbox, train) = (Sandbox::new(), format!("train {learner} --workers 15"));
        let on_threads = sandbox.json(&train);
        // Sixteen ranks are slow to start on a small machine.
        let most_ranks = if learner.contains("ps-") { 16 } else { 5 };
        for (ranks, threads) in [(2, 2), (3, 1), (most_ranks, 1)] {
            let on_ranks = json_of(&mut mpirun(&sandbox, ranks, &format!("{train} --threads {threads} --json")));
            assert_eq!((&on_ranks["ranks"], &on_ranks["threads"]), (&ranks.into(), &threads.into()));
            for key in
                ["model_digest", "metrics", "steps", "span_steps", "exchanges", "link_bytes", "bytes_up", "bytes_down"]
            {
                assert_eq!(on_ranks[key], on_threads[key], "{key} of {learner} on {ranks} ranks");
            }
        }
    }
}

#[test]
fn ranks_divide_the_cores_and_only_the_master_prints() {
    let cores = std::thread::available_parallelism().unwrap().get();
    let output = finish(&mut mpirun(&Sandbox::new(), cores + 1, "train maze --size 21"));
    let stdout = String::from_utf8(output.stdout).unwrap();
    assert!(stdout.starts_with(&format!("{0} ranks × 1 thread, {0} workers", cores + 1)), "{stdout}");
    assert!(stdout.matches("model_digest").count() == 1 && !stdout.contains('\u{1b}'), "{stdout}");
}

#[test]
fn bad_input_gets_one_message_and_status_2() {
    let sandbox = crate::bad_input::sandbox();
    for (arguments, message) in &crate::bad_input::CASES[..6] {
        assert_fails(&mut mpirun(&sandbox, 3, arguments), 2, message);
    }
    assert_fails(&mut mpirun(&sandbox, 3, "train jobs --alpha 1000"), 1, "diverged");
}

#[test]
fn a_killed_rank_ends_the_job_and_another_layout_resumes_it() {
    let layout = |sandbox: &Sandbox, arguments: &str, sitting: usize| mpirun(sandbox, 2 + sitting % 3, arguments);
    crate::runs::kill_and_resume(50, layout, |launcher, sitting| process_of_rank(launcher, sitting % 2));
}

#[test]
fn a_signal_to_every_rank_ends_the_job_with_a_checkpoint() {
    let sandbox = Sandbox::new();
    let child =
        start(&mut mpirun(&sandbox, 3, "train maze --algo ps-v4 --steps 1e15 --out run --json"), &sandbox.path("run"));
    [2, 1, 0].into_iter().for_each(|rank| signal("TERM", process_of_rank(child.id(), rank).unwrap()));
    let stopped: serde_json::Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(sandbox.json("resume run --time-limit 0s")["model_digest"], stopped["model_digest"]);
}

#[test]
fn an_experiment_runs_inside_one_launch() {
    let sandbox = Sandbox::new();
    sandbox.write("e.toml", crate::experiments::SMALL);
    json_of(&mut mpirun(&sandbox, 3, "experiment e.toml --out ranks --json"));
    sandbox.json("experiment e.toml --out threads");
    let digests = |out: &str| crate::experiments::column(&sandbox, &format!("{out}/runs.csv"), "model_digest");
    assert_eq!(digests("ranks"), digests("threads"));
}

#[test]
fn cells_run_side_by_side_on_single_ranks_and_on_groups_of_them() {
    for (workers, ranks_in_a_group) in [(1, "1"), (2, "2")] {
        let sandbox = Sandbox::new();
        sandbox.write("e.toml", crate::experiments::SWEEP.replace("workers = 1", &format!("workers = {workers}")));
        // In groups of two, one rank is left over.
        json_of(&mut mpirun(&sandbox, 5, "experiment e.toml --threads 1 --out ranks --json"));
        sandbox.json("experiment e.toml --threads 1 --out turn");
        let of = |out: &str, name| crate::experiments::column(&sandbox, &format!("{out}/runs.csv"), name);
        assert_eq!(of("ranks", "ranks"), [ranks_in_a_group; 6]);
        assert_eq!(
            [of("ranks", "model_digest"), of("ranks", "success_rate")],
            [of("turn", "model_digest"), of("turn", "success_rate")]
        );
        sandbox.write("e.toml", sandbox.text("e.toml").replace("0.5]", "1e9]"));
        assert_fails(&mut mpirun(&sandbox, 5, "experiment e.toml --threads 1"), 1, "diverged");
    }
}

#[test]
fn a_signal_to_the_master_ends_cells_and_evaluations_on_all_ranks() {
    let sandbox = Sandbox::new();
    let endless = crate::experiments::SWEEP.replace("20000", "1e15");
    sandbox.write("one.toml", &endless);
    sandbox.write("two.toml", endless.replace("workers = 1", "workers = 2"));
    let evaluation = "train jobs --rounds 1 --eval-episodes 1000000 --out run";
    for (arguments, sign, status) in [
        ("experiment one.toml --out one", "one/cells", 1),
        ("experiment two.toml --out two", "two/cells", 1),
        (evaluation, "run/policy.safetensors", 0),
    ] {
        let launch = mpirun(&sandbox, 4, &format!("{arguments} --threads 1")).spawn().unwrap();
        wait_for(sign, || sandbox.path(sign).exists());
        signal("TERM", process_of_rank(launch.id(), 0).unwrap());
        let output = launch.wait_with_output().unwrap();
        assert!(
            output.status.code() == Some(status) && String::from_utf8_lossy(&output.stderr).contains("interrupted"),
            "{output:?}"
        );
    }
}

#[test]
fn every_rank_plays_its_share_of_an_evaluation_and_the_figures_are_those_of_one() {
    let Some(sandbox) = crate::evaluation::with_treadmill() else { return };
    std::fs::create_dir(sandbox.path("steps")).unwrap();
    sandbox.json("train gym --id counted_envs:Treadmill-v0 --steps 300 --eval-episodes 6 --out run");
    let on_ranks = json_of(&mut mpirun(&sandbox, 3, "eval run --threads 1 --env-args {\"mark\":\"steps\"} --json"));
    assert_eq!(on_ranks, sandbox.json("eval run"));
    assert_eq!(crate::evaluation::steps_by_process(&sandbox, "steps"), [600; 3]);
    for compare in
        ["jobs --policies llf,random", "vms --policies first-fit,best-fit", "market --policies heft,contract-net"]
    {
        let compare = format!("compare {compare} --eval-episodes 4");
        assert_eq!(
            json_of(&mut mpirun(&sandbox, 3, &format!("{compare} --json")))["policies"],
            sandbox.json(&compare)["policies"]
        );
    }
}

#[test]
fn sixteen_ranks_on_four_hosts_need_no_shared_disk() {
    for train in [
        "train maze --map map.txt --algo ps-v4 --workers 15 --episodes 3000",
        "train jobs --trace log.csv --workers 15 --steps 50000 --interval-steps 1000",
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("map.txt", format!("{}\n", ".".repeat(60)).repeat(60));
        let mut command = sandbox.program(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/on-test-hosts"));
        let output = finish(
            command
                .env("DIVIDEND_MPIRUN", launcher())
                .arg(BINARY)
                .args(train.split(' '))
                .args(["--out", "run", "--json"]),
        );
        let stderr = String::from_utf8_lossy(&output.stderr);
        if output.status.code() == Some(77) {
            return crate::support::skip(stderr.trim());
        }
        let on_hosts: serde_json::Value = serde_json::from_slice(&output.stdout).expect(&stderr);
        assert_eq!((&on_hosts["ranks"], &on_hosts["model_digest"]), (&16.into(), &sandbox.json(train)["model_digest"]));
        assert_eq!(sandbox.json("resume run")["model_digest"], on_hosts["model_digest"]);
    }
}

/// Each worker holds, and sends, more than fits one chunk. Worker `panics` does so when it learns.
struct Bulky {
    panics: usize,
}

const BULK: usize = 20_000_000;

impl Learner for Bulky {
    type Master = ();
    type Worker = (usize, Vec<u8>);

    fn master(&self) {}

    fn worker(&self, index: usize, _rng: Rng) -> Self::Worker {
        (index, (0..BULK).map(|place| (place / 7 + index) as u8).collect())
    }

    fn learn(&self, worker: &mut Self::Worker, quota: Work) -> dividend::Result<Work> {
        assert_ne!(worker.0, self.panics, "a bug in one worker");
        Ok(quota)
    }

    fn delta(&self, worker: &mut Self::Worker, delta: &mut Vec<u8>) {
        delta.extend_from_slice(&worker.1);
    }

    fn merge(&self, _master: &mut (), deltas: &[&[u8]], update: &mut Vec<u8>) -> dividend::Result<Verdict> {
        assert!(
            deltas
                .iter()
                .enumerate()
                .all(|(index, delta)| *delta == self.worker(index, dividend::engine::stream(0, "", 0)).1)
        );
        update.extend_from_slice(deltas[0]);
        Ok(Verdict::Learning)
    }

    fn apply(&self, worker: &mut Self::Worker, update: &[u8]) {
        assert!(
            update.len() == BULK
                && update.iter().zip(&worker.1).all(|(first, own)| first.wrapping_add(worker.0 as u8) == *own)
        );
    }

    fn weights(&self, _master: &(), _private: &[&[u8]]) -> Weights {
        Weights::default()
    }
}

#[test]
#[ignore = "the next test starts it on every rank"]
fn rank_of_a_bulky_job() {
    let panics = std::env::var("WORKER_THAT_PANICS").map_or(usize::MAX, |worker| worker.parse().unwrap());
    let cluster = Cluster::join().unwrap();
    let mut engine = Engine::new(&cluster, Bulky { panics }, Team { workers: 6, seed: 0, threads: Some(2) }).unwrap();
    if !cluster.is_master() {
        return engine.serve().unwrap();
    }
    let mut saved = std::collections::VecDeque::new();
    engine.round(Work::steps(1), Work::UNLIMITED).unwrap();
    engine
        .save(|state| {
            saved.push_back(state.to_vec());
            Ok(())
        })
        .unwrap();
    engine.restore(*engine.totals(), || Ok(saved.pop_front().unwrap())).unwrap();
    engine.round(Work::steps(1), Work::UNLIMITED).unwrap();
    println!("sent {} bytes", engine.totals().bytes_up);
}

#[test]
fn large_states_travel_whole_and_a_panic_on_any_rank_ends_the_job() {
    let job = |panics: usize| {
        let mut command = launch(&Sandbox::new(), 3);
        command.current_dir("/").env("WORKER_THAT_PANICS", panics.to_string()).arg(std::env::current_exe().unwrap());
        finish(command.args(["--exact", "mpi::rank_of_a_bulky_job", "--ignored", "--nocapture"]))
    };
    let sound = job(99);
    assert!(
        sound.status.success() && String::from_utf8_lossy(&sound.stdout).contains(&format!("sent {} bytes", 12 * BULK)),
        "{sound:?}"
    );
    // The first thread of another rank, its second thread, and the master.
    for worker in [0, 4, 2] {
        let output = job(worker);
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("a bug in one worker"), "{output:?}");
    }
}

#[test]
fn a_dispatch_over_four_ranks_resumes_after_any_of_them_is_killed() {
    let dispatch = |sandbox: &Sandbox, arguments: &str| mpirun(sandbox, 4, arguments);
    crate::dispatch::kill_and_resume(dispatch, |launcher, sitting| process_of_rank(launcher, [0, 2, 0][sitting]));
}

#[test]
fn jobs_on_every_rank_keep_their_output_and_see_no_launcher() {
    let sandbox = Sandbox::new();
    let meet = "touch on-$DIVIDEND_AGENT; until test -e on-0 -a -e on-1 -a -e on-2; do sleep 0.01; done";
    let command = format!(
        "{meet}; seq 400000; env | grep -E '^(OMPI_COMM|OMPI_MCA_(ess|orte)|PMI_|PMIX_[^M]|HYDI_)' >&2; : {}\n",
        "x".repeat(100_000)
    );
    sandbox.write("commands", command.repeat(9));
    let summary = json_of(&mut mpirun(&sandbox, 3, "dispatch commands --slots 1,2 --out out --json"));
    assert!(summary["attempts"].as_array().unwrap().iter().all(|count| count != 0));
    let numbers: String = (1..=400_000).map(|number| format!("{number}\n")).collect();
    for job in 1..=9 {
        assert!(sandbox.text(&format!("out/output/{job}.out")) == numbers);
        assert_eq!(sandbox.text(&format!("out/output/{job}.err")), "");
    }
    assert_fails(&mut mpirun(&sandbox, 3, "dispatch missing"), 2, "missing: No such file");
    assert_fails(&mut mpirun(&sandbox, 3, "dispatch commands --shell /no/shell"), 1, "cannot run /no/shell");
}

/// A dispatch of two ranks whose jobs all run on the second.
fn on_second_rank(sandbox: &Sandbox, commands: &str, flags: &str) -> Command {
    sandbox.write("commands", commands);
    std::fs::create_dir_all(sandbox.path("out/drain")).unwrap();
    sandbox.write("out/drain/0", "");
    mpirun(sandbox, 2, &format!("dispatch commands --slots 1 --out out {flags}"))
}

#[test]
fn output_on_other_ranks_arrives_while_the_job_runs_and_from_the_background() {
    let sandbox = Sandbox::new();
    let commands = "echo early; until grep -q early out/output/1.out; do sleep 0.01; done; \
                    setsid env -i sh -c 'sleep 0.3; echo late' &\n";
    json_of(&mut on_second_rank(&sandbox, commands, "--json"));
    assert_eq!(sandbox.text("out/output/1.out"), "early\nlate\n");
}

#[test]
fn jobs_keep_the_users_own_mpi_settings() {
    let sandbox = Sandbox::new();
    let mut command = on_second_rank(&sandbox, "echo $OMPI_CC $OMPI_MCA_pml $OPAL_X $HYDRA_X $PMIX_MCA_x\n", "--json");
    json_of(command.envs([("OMPI_CC", "clang"), ("OPAL_X", "a"), ("HYDRA_X", "b"), ("PMIX_MCA_x", "c")]));
    assert_eq!(sandbox.text("out/output/1.out"), "clang ob1 a b c\n");
}

#[test]
fn a_stopped_rank_does_not_defeat_the_time_out() {
    let sandbox = Sandbox::new();
    let child = on_second_rank(&sandbox, "echo $$ > job; sleep 600\n", "--timeout 1s").spawn().unwrap();
    wait_for("the job", || std::fs::read(sandbox.path("job")).is_ok_and(|id| !id.is_empty()));
    signal("STOP", process_of_rank(child.id(), 1).unwrap());
    wait_for("the job to be ended", || !is_running(&sandbox.text("job")));
    let output = child.wait_with_output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("was given up"), "{output:?}");
    assert!(sandbox.text("out/history.log").contains("has not answered"));
}

#[test]
fn tasks_with_commands_of_their_own_are_refused_or_run_alone() {
    let sandbox = Sandbox::new();
    let each = |script: &str| {
        let mut command = launch(&sandbox, 3);
        command.args(["sh", "-c", &format!("n=$OMPI_COMM_WORLD_RANK$PMI_RANK; {script}"), BINARY]);
        command
    };
    let own_seed = "exec $0 train maze --size 11 --seed $n --out run$n";
    assert_fails(&mut each(own_seed), 2, "task 1 was given other arguments, `train maze --size 11 --seed 1");
    assert_fails(&mut each("mkdir $n; cd $n; exec $0 train maze"), 2, "set DIVIDEND_LAUNCH=alone");
    assert!(finish(each(own_seed).env("DIVIDEND_LAUNCH", "alone")).status.success());
    assert!((0..3).all(|n| sandbox.text(&format!("run{n}/config.toml")).contains(&format!("seed = {n}"))));
}

#[test]
fn no_job_outlives_a_launcher_that_is_stopped() {
    let sandbox = Sandbox::new();
    crate::dispatch::stop_stubborn_jobs(&sandbox, mpirun(&sandbox, 3, "dispatch commands --slots 1 --out out"), "TERM");
}

#[test]
fn gymnasium_gives_one_model_on_threads_and_on_ranks() {
    let Some(sandbox) = crate::gym::with_gymnasium() else { return };
    sandbox.json("train gym --id Pendulum-v1 --workers 1 --steps 300 --eval-episodes 1 --out first");
    let learners = [
        "--steps 6000",
        "--id Pendulum-v1 --algo ppo --learners all --batch 500 --steps 1100",
        "--init first --learners all --learning-starts 100 --steps 400",
        "--algo dqn --steps 1500",
        "--algo evolution --steps 5000",
    ];
    for flags in learners {
        let train = format!("train gym {flags} --workers 3 --eval-episodes 2");
        let on_ranks = json_of(&mut mpirun(&sandbox, 3, &format!("{train} --json")));
        assert_eq!(on_ranks["model_digest"], sandbox.json(&train)["model_digest"], "{flags}");
    }
}

#[test]
#[ignore = "the next test starts it on every rank"]
fn rank_of_a_ring() {
    crate::peers::check_on(&Cluster::join().unwrap(), 2);
}

#[test]
fn letters_and_sums_are_right_on_any_ranks_and_a_failure_ends_the_round_on_all() {
    // With 9 ranks, two have no worker.
    for ranks in [2, 3, 9] {
        let mut command = launch(&Sandbox::new(), ranks);
        command.current_dir("/").arg(std::env::current_exe().unwrap());
        let output = finish(command.args(["--exact", "mpi::rank_of_a_ring", "--ignored"]));
        assert!(output.status.success(), "{output:?}");
    }
}
