//! The docs' commands, and the ways in which sites use it, on a real Slurm that `scripts/with-slurm` starts.

use std::process::Command;

use crate::docs::blocks;
use crate::support::{BINARY, Sandbox, assert_fails, finish, json_of, launcher, skip, wait_for};

const SMALL: &str = "dividend train maze --size 11 --rounds 1 --json";

#[test]
fn everything_works_on_a_real_slurm() {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/with-slurm"));
    command.arg(std::env::current_exe().unwrap()).args(["slurm::inside_", "--ignored", "--test-threads", "1"]);
    let output = finish(&mut command);
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    if output.status.code() == Some(77) {
        return skip(stderr.trim());
    }
    assert!(output.status.success() && stdout.contains("5 passed"), "{stdout}{stderr}");
}

fn shell(sandbox: &Sandbox, script: &str) -> Command {
    assert!(std::env::var_os("TEST_SLURM_FOLDER").is_some(), "this must not reach a site's own Slurm");
    let mut command = sandbox.program("sh");
    let bin = std::path::Path::new(BINARY).with_file_name("");
    command.args(["-c", &format!("PATH={}:$PATH\n{script}", bin.display())]);
    command
}

fn printed(sandbox: &Sandbox, script: &str) -> String {
    let output = finish(&mut shell(sandbox, script));
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// The block of a page that holds `word`.
fn documented(page: &'static str, word: &str) -> &'static str {
    blocks(page, "sh").into_iter().find(|block| block.contains(word)).unwrap()
}

fn await_end(sandbox: &Sandbox, job: &str) {
    wait_for("the job to end", || printed(sandbox, "squeue --noheader --format %i").lines().all(|other| other != job));
}

#[test]
#[ignore = "the first test starts it"]
fn inside_the_batch_script_requeues_on_a_warning_and_sacct_gives_a_log_to_train_on() {
    let sandbox = Sandbox::new();
    sandbox.write("job.sh", documented(include_str!("../../docs/cluster.md"), "#SBATCH"));
    sandbox.write("cluster.swf", sandbox.bytes("log.csv"));
    let job = printed(&sandbox, "sbatch --parsable job.sh");
    let history = || std::fs::read_to_string(sandbox.path("runs/cluster/history.log")).unwrap_or_default();
    let learn_for_a_while = |sitting: usize| {
        wait_for("a sitting", || history().matches("from round").count() == sitting);
        std::thread::sleep(std::time::Duration::from_millis(1500));
    };
    learn_for_a_while(1);
    // What Slurm does two minutes before the time limit.
    printed(&sandbox, &format!("scancel --signal USR1 {job}"));
    learn_for_a_while(2);
    printed(&sandbox, &format!("scancel {job}"));
    await_end(&sandbox, &job);
    let round = |line: &str| line.split(" round ").nth(1).unwrap().split(':').next().unwrap().parse::<u64>().unwrap();
    let rounds = Vec::from_iter(history().lines().map(round));
    assert!(matches!(rounds[..], [0, warned, resumed, ..] if warned > 0 && resumed == warned), "{}", history());
    assert!(history().contains("16 ranks") && history().contains("interrupted"));

    let export = documented(include_str!("../../docs/job-logs.md"), "sacct ");
    let attempts = || sandbox.text("cluster.sacct").lines().filter(|row| row.starts_with(&format!("{job}|"))).count();
    wait_for("both attempts", || {
        printed(&sandbox, export);
        attempts() == 2 && !sandbox.text("cluster.sacct").contains("RUNNING")
    });
    sandbox.json("train jobs --trace cluster.sacct --rounds 1 --eval-episodes 1");
    printed(&sandbox, "sacct --json > cluster.json");
    sandbox.fails("train jobs --trace cluster.json", 2, "export with `sacct");
}

#[test]
#[ignore = "the first test starts it"]
fn inside_a_cancelled_dispatch_logs_its_jobs_as_stopped_and_starts_no_more() {
    let sandbox = Sandbox::new();
    sandbox.write("commands.txt", "echo >> started; test -e again || sleep 600\n".repeat(20));
    let dispatch = documented(include_str!("../../docs/dispatch.md"), "srun ").trim();
    let job = printed(&sandbox, &format!("sbatch --parsable -N 2 -n 4 --wrap '{dispatch}'"));
    let started = || std::fs::read(sandbox.path("started")).unwrap_or_default().len();
    wait_for("a job on each rank", || started() == 4);
    printed(&sandbox, &format!("scancel {job}"));
    await_end(&sandbox, &job);
    let outcomes =
        Vec::from_iter(crate::dispatch::log(&sandbox, "batch").into_iter().map(|row| row["outcome"].clone()));
    assert_eq!((started(), outcomes), (4, vec!["stopped".to_owned(); 4]));
    sandbox.write("again", "");
    assert_eq!(sandbox.json("dispatch commands.txt --out batch --resume")["done"], 20);
}

#[test]
#[ignore = "the first test starts it"]
fn inside_what_a_job_submits_outlives_its_dispatch() {
    let sandbox = Sandbox::new();
    let submit = "sbatch --wrap 'touch began; until test -e over; do sleep 0.05; done; touch survived'";
    sandbox.write("commands", format!("{submit}; until test -e began; do sleep 0.05; done; kill $PPID; sleep 600\n"));
    assert_fails(&mut shell(&sandbox, "dividend dispatch commands"), 1, "1 of 1 jobs are not done");
    sandbox.write("over", "");
    wait_for("the queue to empty", || printed(&sandbox, "squeue --noheader").is_empty());
    assert!(sandbox.path("survived").exists());
}

#[test]
#[ignore = "the first test starts it"]
fn inside_srun_gives_one_run_or_one_line_with_the_remedy() {
    let sandbox = Sandbox::new();
    let run = |launch: &str| json_of(&mut shell(&sandbox, &format!("{launch} {SMALL} --workers 3")));
    let alone = run("");
    for launch in ["srun --mpi=pmix -N 2 -n 3".to_owned(), format!("salloc -N 1 -n 3 {} -n 3", launcher())] {
        let together = run(&launch);
        assert_eq!((&together["ranks"], &together["model_digest"]), (&3.into(), &alone["model_digest"]), "{launch}");
    }
    assert_eq!(run("srun -n 1 -c 1")["threads"], 1);
    for plugin in ["", "--mpi=pmi2"] {
        let output = finish(&mut shell(&sandbox, &format!("srun {plugin} -n 3 {SMALL} 2>&1 | grep -v ^srun:")));
        let said = String::from_utf8(output.stdout).unwrap();
        assert!(said.lines().count() == 1 && said.contains("give srun --mpi=pmix"), "{said}");
    }
    printed(&sandbox, documented(include_str!("../../docs/cluster.md"), "DIVIDEND_LAUNCH=alone"));
    assert!(
        (0..4).all(|seed| sandbox.text(&format!("runs/seed-{seed}/config.toml")).contains(&format!("seed = {seed}")))
    );
}

#[test]
#[ignore = "the first test starts it"]
fn inside_an_interactive_shell_only_the_innermost_launcher_counts() {
    let sandbox = Sandbox::new();
    let typed = [
        format!("{SMALL} < /dev/null > redirected"),
        format!("srun --overlap --mpi=pmix -O -n 3 {SMALL} > nested"),
        format!("srun --overlap --mpi=pmix -O -n 3 sh -c '{SMALL}; true' > wrapped"),
        format!("sbatch --wait --output batch --wrap '{SMALL} > submitted'"),
    ];
    sandbox.write("typed.sh", format!("test $SLURM_PROCID = 0 || exit 0\n{}\ntrue\n", typed.join("\n")));
    printed(&sandbox, "script -qec 'srun --mpi=pmi2 -n 2 --pty sh -e typed.sh' /dev/null");
    for (name, ranks) in [("redirected", 1), ("nested", 3), ("wrapped", 3), ("submitted", 1)] {
        assert_eq!(serde_json::from_str::<serde_json::Value>(&sandbox.text(name)).unwrap()["ranks"], ranks, "{name}");
    }
}
