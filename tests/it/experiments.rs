use crate::support::{Sandbox, json_of};

pub const SMALL: &str = "problem = 'maze'\nsize = 21\nepisodes = 3000\nquality = ['success_rate']\nbaseline = { algo = 'ps' }\n\
    [grid]\nseed = [1, 2]\nalgo = ['ps-v2', 'ps-v4']\nworkers = [1, 60]\n";

pub fn column(sandbox: &Sandbox, file: &str, name: &str) -> Vec<String> {
    let mut reader = csv::Reader::from_path(sandbox.path(file)).unwrap();
    let index = reader.headers().unwrap().iter().position(|other| other == name).unwrap();
    reader.records().map(|record| record.unwrap()[index].to_owned()).collect()
}

#[test]
fn cells_are_the_runs_that_train_makes_and_are_not_run_twice() {
    let sandbox = Sandbox::new();
    sandbox.write("e.toml", SMALL);
    let first = sandbox.json("experiment e.toml --threads 1");
    assert_eq!((&first["runs"], &first["skipped"]), (&10.into(), &0.into()));
    let last = sandbox.json("train maze --size 21 --episodes 3000 --algo ps-v4 --workers 60 --seed 2");
    assert_eq!(column(&sandbox, "results/e/runs.csv", "model_digest")[7], last["model_digest"].as_str().unwrap());

    let runs = sandbox.text("results/e/runs.csv");
    assert_eq!(sandbox.json("experiment e.toml --threads 1")["skipped"], 10);
    assert_eq!(sandbox.text("results/e/runs.csv"), runs);
    sandbox.write("e.toml", SMALL.replace("[1, 2]", "[1, 2, 3]"));
    let more = sandbox.json("experiment e.toml --threads 1");
    assert_eq!((&more["runs"], &more["skipped"]), (&15.into(), &10.into()));
    assert_eq!(sandbox.json("experiment e.toml --threads 1 --set size=19")["skipped"], 0);
    assert_eq!(sandbox.json("experiment e.toml --threads 2")["skipped"], 0, "its times are of another layout");
}

#[test]
fn wall_time_is_no_speed_up_without_cores_and_none_counts_without_quality() {
    let sandbox = Sandbox::new();
    sandbox.write("e.toml", SMALL);
    sandbox.json("experiment e.toml --threads 1 --out e");
    let filled = |name| {
        column(&sandbox, "e/runs.csv", name)
            .iter()
            .map(|value| if value.is_empty() { '-' } else { 'x' })
            .collect::<String>()
    };
    assert_eq!(filled("speedup"), "xx--xx--");
    assert_eq!(filled("projected_speedup"), "xx--xxxx");
    assert_eq!(column(&sandbox, "e/runs.csv", "holds_quality")[2..4], ["false", "false"]);
    let page = sandbox.text("e/report.html");
    assert!(page.contains("quality lost") && page.contains("Projection: not measured"));
    let shares = ["learning_share", "waiting_share", "exchange_share", "merging_share"]
        .map(|name| column(&sandbox, "e/runs.csv", name));
    assert!(
        (0..8)
            .all(|run| (shares.iter().map(|share| share[run].parse::<f64>().unwrap()).sum::<f64>() - 1.0).abs() < 1e-6)
    );
}

#[test]
fn a_bad_cell_is_found_before_any_runs() {
    let sandbox = Sandbox::new();
    for (old, new, message) in [
        ("60", "4000", "e.toml:6: workers = 4000"),
        ("seed", "sead", "did you mean `seed`"),
        ("[1, 2]", "1", "must be a list"),
    ] {
        sandbox.write("e.toml", SMALL.replace(old, new));
        sandbox.fails("experiment e.toml", 2, message);
    }
    assert!(!sandbox.path("results").exists());
}

#[test]
fn every_experiment_has_a_quick_form_that_runs() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/experiments");
    // The folder's own folder has the parts of the scaling study.
    for file in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file()) {
        let Some(sandbox) = crate::gym::with_gymnasium() else { return };
        let mut command = sandbox.command("experiment --quick --out e --json");
        assert!(json_of(command.arg(&file))["runs"].as_u64().unwrap() >= 2);
        let (table, name) = if file.ends_with("scaling.toml") { ("speedups", "learner") } else { ("summary", "mean") };
        assert!(sandbox.text("e/figure.svg").contains("<polyline"), "{file:?}");
        assert!(!column(&sandbox, &format!("e/{table}.csv"), name)[0].is_empty(), "{file:?}");
    }
}

/// No speed-up is asked for, so its cells can run side by side.
pub const SWEEP: &str = "problem = 'maze'\nsize = 21\nslip = 0.1\nalgo = 'q-learning'\nsteps = 20000\nrivals = ['shortest']\n\
    workers = 1\n[grid]\nalpha = [0.1, 0.5]\nseed = [1, 2, 3]\n";

#[test]
fn cells_side_by_side_give_what_they_give_in_turn_and_keep_their_policies() {
    let sandbox = Sandbox::new();
    sandbox.write("e.toml", SWEEP);
    sandbox.json("experiment e.toml --threads 1 --out turn");
    sandbox.json("experiment e.toml --threads 3 --out side");
    let of = |out: &str, name| column(&sandbox, &format!("{out}/runs.csv"), name);
    assert_eq!(
        (of("side", "threads"), of("side", "model_digest")),
        (of("turn", "threads"), of("turn", "model_digest"))
    );
    let evaluated = sandbox.json(&format!("eval side/{}", of("side", "run")[4]));
    assert_eq!(evaluated["metrics"]["success_rate"], of("side", "success_rate")[4].parse::<f64>().unwrap());

    // On another layout the results stand, but their times do not.
    assert_eq!(sandbox.json("experiment e.toml --threads 2 --out side")["skipped"], 6);
    assert!(of("side", "seconds").concat().is_empty() && of("side", "steps") == ["20000"; 6]);
    sandbox.write("e.toml", format!("timed = true\n{SWEEP}"));
    assert_eq!(sandbox.json("experiment e.toml --threads 3 --out side")["skipped"], 0);
    assert_eq!(of("side", "threads"), ["3"; 6]);
}

#[test]
fn a_cell_that_fails_ends_the_experiment_and_the_others_are_kept() {
    let sandbox = Sandbox::new();
    sandbox.write("e.toml", SWEEP.replace("0.5]", "1e9]"));
    sandbox.fails("experiment e.toml --threads 2", 1, "diverged");
    sandbox.write("e.toml", SWEEP);
    assert_eq!(sandbox.json("experiment e.toml --threads 2")["skipped"], 3);
}

#[test]
fn a_change_to_an_environments_code_makes_its_cells_run_again() {
    let Some(sandbox) = crate::evaluation::with_treadmill() else { return };
    let experiment = "problem = 'gym'\nid = 'counted_envs:Treadmill-v0'\nsteps = 300\nworkers = 1\neval-episodes = 1\n";
    sandbox.write("e.toml", format!("{experiment}[grid]\nseed = [1, 2]\n"));
    let skipped = || sandbox.json("experiment e.toml")["skipped"].clone();
    assert_eq!([skipped(), skipped()], [0, 2]);
    sandbox.write("counted_envs.py", sandbox.text("counted_envs.py").replace("0.01", "0.125"));
    assert_eq!(skipped(), 0);
    assert_eq!(column(&sandbox, "results/e/runs.csv", "mean_return"), ["37.5"; 2]);
}

#[test]
fn a_study_draws_the_medians_of_its_experiments_and_labels_projections() {
    let sandbox = Sandbox::new();
    let part = "title = 'dyna'\nproblem = 'maze'\nlayout = 'open'\nsize = 40\nslip = 0.2\nuntil-success = 0.99\ntarget = 0.99\n";
    sandbox.write("part.toml", format!("{part}[grid]\nworkers = [4]\nseed = [1, 2, 3]\n"));
    sandbox.write("study.toml", "experiments = ['part.toml']\n");
    assert_eq!(sandbox.json("experiment study.toml --out s")["runs"], 6);
    let speedup: f64 = column(&sandbox, "s/speedups.csv", "span_speedup_to_quality")[0].parse().unwrap();
    assert!((3.9..=4.0).contains(&speedup), "{speedup}");
    assert_eq!(sandbox.text("s/figure.svg").matches("Projected").count(), 2);
}
