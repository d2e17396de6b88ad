use std::collections::HashMap;
use std::process::{Command, ExitStatus};

use crate::support::{BINARY, Sandbox, assert_fails, finish, is_running, json_of, signal, wait_for};

pub fn log(sandbox: &Sandbox, out: &str) -> Vec<HashMap<String, String>> {
    let bytes = std::fs::read(sandbox.path(&format!("{out}/jobs.csv"))).unwrap_or_default();
    csv::Reader::from_reader(&bytes[..]).deserialize().map_while(Result::ok).collect()
}

const TYPED: &str = r#"printf '%s|' "two  spaces" 'it'\''s' "\"q\"" naïve 日本語 '$HOME' a\ "#;

/// Kills a dispatch of 1,000 commands three times, each time by the process that `victim` picks.
pub fn kill_and_resume(dispatch: impl Fn(&Sandbox, &str) -> Command, victim: impl Fn(u32, usize) -> Option<u32>) {
    let sandbox = Sandbox::new();
    let line = |job| format!("echo {job} >> ran; while [ $(cat allowed) -lt {job} ]; do sleep 0.01; done; {TYPED}\r\n");
    sandbox.write("commands", (1..=1000).map(line).collect::<String>());
    let runs = |job: &str| sandbox.text("ran").lines().filter(|line| *line == job).count();
    let mut runs_when_logged = HashMap::new();
    for (sitting, policy) in ["llf-tracked", "contract-net", "random"].into_iter().enumerate() {
        sandbox.write("allowed", (250 * sitting + 250).to_string());
        let resume = if sitting > 0 { "--resume" } else { "" };
        let mut child =
            dispatch(&sandbox, &format!("dispatch commands --out out {resume} --policy {policy}")).spawn().unwrap();
        wait_for("some jobs", || log(&sandbox, "out").len() >= 250 * sitting + 150);
        signal("KILL", victim(child.id(), sitting).unwrap());
        assert!(!child.wait().unwrap().success());
        for row in log(&sandbox, "out").into_iter().filter(|row| row["outcome"] == "done") {
            runs_when_logged.entry(row["job"].clone()).or_insert_with(|| runs(&row["job"]));
        }
    }
    sandbox.write("allowed", "1000");
    let summary = json_of(&mut dispatch(&sandbox, "dispatch commands --out out --resume --json"));
    assert_eq!(
        (&summary["skipped"], &summary["done"]),
        (&runs_when_logged.len().into(), &(1000 - runs_when_logged.len()).into())
    );
    // A job that a crash cut off keeps the output of that attempt.
    let mut repeated = (1..=1000).filter(|job| runs(&job.to_string()) > 1);
    assert!(repeated.all(|job| sandbox.path(&format!("out/output/{job}.1.out")).exists()));
    assert!(runs_when_logged.iter().all(|(job, before)| runs(job) == *before));
    for job in 1..=1000 {
        assert_eq!(sandbox.text(&format!("out/output/{job}.out")), "two  spaces|it's|\"q\"|naïve|日本語|$HOME|a |");
    }
}

#[test]
fn a_killed_dispatch_resumes_without_running_a_done_job_again() {
    kill_and_resume(
        |sandbox, arguments| sandbox.command(&format!("{arguments} --slots 2,1")),
        |process, _| Some(process),
    );
}

#[test]
fn failures_are_retried_logged_and_kept_and_decide_the_exit_status() {
    let sandbox = Sandbox::new();
    let commands = "# a comment\necho out; echo err >&2\n\necho try $DIVIDEND_ATTEMPT; test $DIVIDEND_ATTEMPT = 2\n\
                    =1+1; test -e mended\ntrap 'exit 0' TERM; test -e mended || { sleep 600 & wait; }\ntest -e mended || kill 0\n";
    sandbox.write("commands", commands);
    sandbox.fails("dispatch commands --out out --slots 4 --retries 1 --timeout 2s", 1, "3 of 5 jobs are not done");
    let mut rows: Vec<String> = log(&sandbox, "out")
        .iter()
        .map(|row| ["job", "attempt", "outcome", "status"].map(|name| &*row[name]).join(" "))
        .collect();
    rows.sort();
    let expected = "2 1 done 0,4 1 failed 1,4 2 done 0,5 1 failed 1,5 2 failed 1,6 1 timed-out 0,6 2 timed-out 0,\
                    7 1 failed 143,7 2 failed 143";
    assert_eq!(rows.join(","), expected);
    let output = ["2.out", "2.err", "4.1.out", "4.out"].map(|name| sandbox.text(&format!("out/output/{name}")));
    assert_eq!(output, ["out\n", "err\n", "try 1\n", "try 2\n"]);
    assert!(sandbox.text("out/jobs.csv").contains(",'=1+1"));

    sandbox.fails("dispatch commands --out out", 2, "already holds jobs.csv");
    sandbox.write("edited", commands.replace("echo out", "echo other"));
    sandbox.fails("dispatch edited --out out --resume", 2, "edited:2: this line was");
    sandbox.write("mended", "");
    sandbox.write("out/jobs.csv", sandbox.text("out/jobs.csv") + "5,3,0,host,1");
    let summary = sandbox.json("dispatch commands --out out --resume");
    assert_eq!((&summary["skipped"], &summary["done"], log(&sandbox, "out").len()), (&2.into(), &3.into(), 12));
}

#[test]
fn a_log_that_an_editor_has_saved_loses_no_row() {
    let sandbox = Sandbox::new();
    sandbox.write("commands", "echo 1 >> ran\necho \"2, too\" >> ran\n");
    sandbox.json("dispatch commands --slots 1 --out out");
    let logged = sandbox.text("out/jobs.csv");
    sandbox.write("out/grid.toml", "# edited");
    for saved in [logged.trim_end(), &logged.replace('\n', "\r"), &format!("\u{feff}{}", logged.replace('\n', "\r\n"))]
    {
        sandbox.write("out/jobs.csv", saved);
        assert_eq!(sandbox.json("dispatch commands --out out --resume")["skipped"], 2, "{saved:?}");
        assert_eq!((log(&sandbox, "out").len(), &*sandbox.text("ran")), (2, "1\n2, too\n"));
    }
    sandbox.write("out/jobs.csv", logged.trim_end());
    sandbox.write("changed", "echo 1 >> ran\necho other\n");
    sandbox.fails("dispatch changed --out out --resume", 2, "changed:2: this line was");
    sandbox.write("out/jobs.csv", "someone,else's");
    sandbox.fails("dispatch commands --out out --resume", 2, "jobs.csv:1: not a row of a dispatch's log");
    assert_eq!([sandbox.text("out/jobs.csv"), sandbox.text("out/grid.toml")], ["someone,else's", "# edited"]);
}

#[test]
fn a_resumed_dispatch_keeps_its_options_unless_flags_replace_them() {
    let sandbox = Sandbox::new();
    sandbox.write("commands", "echo {1..3}\n");
    sandbox.json("dispatch commands --shell bash --slots 1,1,1 --cpus 1,2,3 --timeout 0.5s --out out");
    sandbox.write("commands", "echo {1..3}\necho {4..6}\nsleep 1\n");
    sandbox.fails("dispatch commands --out out --resume", 1, "1 of 3 jobs are not done");
    assert_eq!(sandbox.text("out/output/2.out"), "4 5 6\n");
    let summary = sandbox.json("dispatch commands --out out --resume --timeout 1h --slots 1,1");
    assert_eq!((&summary["done"], summary["attempts"].as_array().unwrap().len()), (&1.into(), 2));
}

/// Of its two jobs on three agents, the second failed.
pub fn resume_stored(folder: &std::path::Path) {
    let sandbox = Sandbox::new();
    sandbox.copy(folder, "out");
    sandbox.write("mended", "");
    let summary = sandbox.json("dispatch out/commands --out out --resume");
    assert_eq!((&summary["skipped"], &summary["done"], log(&sandbox, "out").len()), (&1.into(), &1.into(), 3));
    assert_eq!(summary["attempts"].as_array().unwrap().len(), 3);
    sandbox.json("train jobs --config out/grid.toml --steps 100");
}

#[test]
fn a_retry_waits_for_all_of_the_attempt_that_timed_out_and_none_escapes() {
    let sandbox = Sandbox::new();
    sandbox.write("tool", "trap 'sleep 0.3; rm result; exit' TERM; touch result; sleep 600 & wait\n");
    let first = "test $DIVIDEND_ATTEMPT = 2 ||";
    let commands = format!(
        "{first} env -i sh tool; mv result early; touch result\n{first} exec env -i timeout 600 sleep 600\n\
         {first} {{ trap '' USR1 TERM; kill -USR1 0; sleep 600; }}\n"
    );
    sandbox.write("commands", commands);
    let summary = sandbox.json("dispatch commands --slots 6 --retries 1 --timeout 1s --out out");
    assert_eq!((&summary["done"], log(&sandbox, "out").len()), (&3.into(), 6));
    assert!(sandbox.path("result").exists() && !sandbox.path("early").exists());
}

#[test]
fn many_slots_get_the_open_files_that_they_need() {
    let sandbox = Sandbox::new();
    sandbox.write("commands", "echo >> here; until test $(wc -l < here) = 40; do sleep 0.2; done\n".repeat(40));
    let limited = |flag: &str| {
        let mut command = sandbox.program("sh");
        command.args(["-c", &format!("ulimit {flag} 32; exec \"$0\" dispatch commands --slots 40 --json"), BINARY]);
        command
    };
    assert_fails(&mut limited("-n"), 1, "40 slots need");
    assert_eq!(json_of(&mut limited("-Sn"))["done"], 40);
}

/// Sends `signal_name` to a dispatch of jobs that are hard to stop, and waits until none of their processes is left.
pub fn stop_stubborn_jobs(sandbox: &Sandbox, mut dispatch: Command, signal_name: &str) -> ExitStatus {
    let sleeper = "sh -c 'echo $$ >> processes; exec sleep 600'";
    sandbox.write(
        "commands",
        format!("(setsid {sleeper} &); {sleeper}\ntrap '' TERM; {sleeper}\nexec timeout 600 {sleeper}\n"),
    );
    sandbox.write("processes", "");
    let mut child = dispatch.spawn().unwrap();
    wait_for("the jobs to start", || sandbox.text("processes").lines().count() == 4);
    signal(signal_name, child.id());
    let status = child.wait().unwrap();
    wait_for("the jobs to end", || !sandbox.text("processes").lines().any(is_running));
    assert!(log(sandbox, "out").iter().all(|row| row["outcome"] != "done"));
    status
}

#[test]
fn no_process_outlives_a_dispatch_that_is_stopped_or_killed() {
    for signal_name in ["INT", "KILL"] {
        let sandbox = Sandbox::new();
        assert!(
            !stop_stubborn_jobs(&sandbox, sandbox.command("dispatch commands --slots 3 --out out"), signal_name)
                .success()
        );
    }
}

#[test]
fn a_drained_agent_gets_no_job_until_it_returns_and_slots_are_never_exceeded() {
    for policy in ["round-robin", "contract-net"] {
        let sandbox = Sandbox::new();
        let alone = "mkdir on-$DIVIDEND_AGENT && rmdir on-$DIVIDEND_AGENT\n".repeat(20);
        let meet = |me, other| format!("touch {me}; until test -e {other}; do sleep 0.01; done\n");
        sandbox.write("commands", [&*alone, "rm out/drain/1\n", &meet("a", "b"), &meet("b", "a"), &alone].concat());
        std::fs::create_dir_all(sandbox.path("out/drain")).unwrap();
        sandbox.write("out/drain/1", "");
        sandbox.json(&format!("dispatch commands --slots 1,1 --out out --policy {policy}"));
        let on_second = log(&sandbox, "out").into_iter().filter(|row| row["agent"] == "1");
        assert_eq!(on_second.map(|row| row["job"].parse::<u32>().unwrap()).min(), Some(23), "{policy}");
    }
}

#[test]
fn the_use_of_jobs_is_measured_and_llf_goes_by_it() {
    let sandbox = Sandbox::new();
    let hog = "x=$(head -c 60000000 /dev/zero | tr '\\0' x); touch full; until test -e over; do :; done\n";
    let wait = "until test -e full; do sleep 0.05; done; sleep 0.5; touch ready\n";
    sandbox.write(
        "commands",
        [hog, wait, &"true\n".repeat(40), "until test -e ready; do sleep 0.05; done; touch over\n"].concat(),
    );
    sandbox.json("dispatch commands --slots 2,2 --cpus 1 --policy llf --every 30ms --report-every 100ms --out out");
    let rows = log(&sandbox, "out");
    let row = |job: usize| rows.iter().find(|row| row["job"] == job.to_string()).unwrap();
    let number = |job, name: &str| row(job)[name].parse::<f64>().unwrap();
    assert!(number(1, "mem") > 0.055 && number(2, "mem") < 0.055 && number(1, "cpus") > 2.0 * number(2, "cpus"));
    assert!((13..43).filter(|&job| row(job)["agent"] != row(1)["agent"]).count() > 20);
}

#[test]
fn a_run_places_jobs_and_goes_on_learning_into_another_run() {
    let sandbox = Sandbox::new();
    sandbox.write("commands", "sleep 0.05\n".repeat(30));
    sandbox.json("train jobs --steps 5000 --eval-episodes 1 --out run");
    sandbox.json("dispatch commands --slots 2,1 --policy run --learn --report-every 100ms --out out");
    assert_ne!(sandbox.bytes("out/learned/policy.safetensors"), sandbox.bytes("run/policy.safetensors"));
    assert_eq!(sandbox.json("dispatch commands --slots 9,9 --policy out/learned")["done"], 30);
    assert!(finish(&mut sandbox.command("train jobs --trace out/jobs.csv --steps 500")).status.success());
}

#[test]
fn bad_input_is_refused_before_any_job_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("commands", "touch ran\n");
    sandbox.write("latin", b"touch ran\necho caf\xe9\n");
    sandbox.write("long", format!("touch ran\n: {}\n", "x".repeat(200_000)));
    let cases = [
        ("latin", "latin:2: this is not UTF-8"),
        ("long", "long:2: past the limit"),
        ("missing", "missing: No such file"),
        ("commands --policy lff", "neither a run folder nor one of"),
        ("commands --slots 0", "--slots"),
        ("commands --cpus 1,2", "more entries than there are agents"),
        ("commands --timeout 0", "must be above 0"),
        ("commands --resume --out typo", "no dispatch here to resume"),
        ("commands --learn", "--learn needs a run folder"),
        ("commands --resume", "--resume needs the --out"),
    ];
    cases.iter().for_each(|(arguments, message)| sandbox.fails(&format!("dispatch {arguments}"), 2, message));
    sandbox.fails("dispatch commands --shell /no/shell", 1, "cannot run /no/shell");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_job_is_done_only_when_its_work_in_the_background_is() {
    let sandbox = Sandbox::new();
    let commands = "sleep 0.3 && touch plain &\n\
                    timeout 60 sh -c 'sleep 0.3; touch grouped' >/dev/null 2>&1 &\n\
                    setsid sh -c 'sleep 0.3; touch session' &\n\
                    sleep 0.4; (sleep 0.2; (sleep 0.2; touch later) &) &\n\
                    test -e plain -a -e grouped -a -e session -a -e later\n";
    sandbox.write("commands", commands);
    assert_eq!(sandbox.json("dispatch commands --slots 1 --out out")["done"], 5);
    assert!(log(&sandbox, "out").iter().take(4).all(|row| row["runtime"].parse::<f64>().unwrap() >= 0.3));
    sandbox.write("commands", "sleep 600 &\n");
    sandbox.fails("dispatch commands --timeout 0.3s --out late", 1, "1 of 1 jobs are not done");
}

#[test]
fn a_daemon_of_a_job_that_is_done_survives_however_the_dispatch_ends() {
    let daemon = "setsid sh -c 'echo $$ > daemon; exec sleep 100' >/dev/null 2>&1 &\n";
    let endings = [("true", ""), ("sleep 600", "--timeout 1s"), ("kill $PPID; sleep 600", ""), ("kill -9 $PPID", "")];
    for (last_job, flags) in endings {
        let sandbox = Sandbox::new();
        sandbox.write("commands", format!("{daemon}until test -s daemon; do sleep 0.01; done; {last_job}\n"));
        finish(&mut sandbox.command(&format!("dispatch commands --slots 1 {flags}")));
        // After SIGKILL, the sweep runs on its own.
        std::thread::sleep(std::time::Duration::from_millis(if last_job.contains("-9") { 1000 } else { 0 }));
        assert!(is_running(&sandbox.text("daemon")), "{last_job}");
        signal("KILL", sandbox.text("daemon").trim().parse().unwrap());
    }
}

#[test]
fn jobs_that_the_dispatchers_signal_reached_first_are_stopped_and_no_other_starts() {
    for job in ["setsid sh -c \"sleep 0.2; kill $PPID\" >/dev/null 2>&1 & kill $$", "kill -USR1 $PPID; sleep 0.01"] {
        let sandbox = Sandbox::new();
        sandbox.write("commands", format!("{job}\ntouch started\n"));
        sandbox.fails("dispatch commands --slots 1 --out out", 1, "2 of 2 jobs are not done");
        assert_eq!(Vec::from_iter(log(&sandbox, "out").iter().map(|row| &*row["outcome"])), ["stopped"], "{job}");
        assert!(!sandbox.path("started").exists());
    }
}

#[test]
fn a_dispatch_resumes_in_its_own_folder_from_anywhere_and_after_a_move() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("project")).unwrap();
    sandbox.write("project/commands", "test -e mended && touch made\n");
    std::os::unix::fs::symlink("/bin/sh", sandbox.path("project/shell")).unwrap();
    let mut first = sandbox.command("dispatch commands --shell ./shell --out out");
    assert_fails(first.current_dir(sandbox.path("project")), 1, "1 of 1 jobs are not done");
    sandbox.write("project/mended", "");
    ["copy", "foreign"].iter().for_each(|name| sandbox.copy("project".as_ref(), name));
    let resume = |name: &str| format!("dispatch {name}/commands --out {name}/out --resume");
    sandbox.json(&resume("copy"));
    assert!(sandbox.path("copy/made").exists() && !sandbox.path("project/made").exists());
    sandbox.json(&resume("project"));
    assert!(sandbox.path("project/made").exists() && !sandbox.path("made").exists());

    // Without the key, they are someone else's.
    std::fs::remove_dir_all(sandbox.path(".state")).unwrap();
    sandbox.fails(&resume("foreign"), 2, "give --folder");
    sandbox.fails(&format!("{} --folder foreign", resume("foreign")), 2, "give --shell");
    sandbox.json(&format!("{} --folder foreign --shell sh", resume("foreign")));
}
