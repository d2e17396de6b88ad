use serde_json::Value;

use crate::support::{Sandbox, metric};

fn policies(comparison: &Value) -> &[Value] {
    comparison["policies"].as_array().unwrap()
}

#[test]
fn a_short_run_balances_far_better_than_llf_on_any_number_of_resources() {
    let sandbox = Sandbox::new();
    let trained = sandbox.json("train jobs --steps 6e6 --workers 2 --eval-episodes 2 --out run");
    assert_eq!(sandbox.json("eval run")["metrics"], trained["metrics"]);
    for (resources, share) in [(8, 0.37), (4, 0.6), (32, 0.4)] {
        let comparison =
            sandbox.json(&format!("compare jobs --policies run,llf --resources {resources} --eval-episodes 2"));
        let [learned, llf] = policies(&comparison) else { panic!("{comparison}") };
        assert_eq!((&learned["name"], &llf["name"]), (&"run".into(), &"llf".into()));
        assert!(metric(learned, "load_std") < share * metric(llf, "load_std"), "{comparison}");
        assert!(metric(learned, "mean_response") < metric(llf, "mean_response"), "{comparison}");
        assert_eq!(metric(learned, "completed"), metric(llf, "submitted"));
    }
}

#[test]
fn it_stops_by_itself_and_sixty_four_workers_end_as_well_as_one() {
    let sandbox = Sandbox::new();
    let [one, many] = [1, 64].map(|workers| sandbox.json(&format!("train jobs --workers {workers} --eval-episodes 4")));
    assert_eq!(one["stopped"], "converged");
    assert!(one["steps"].as_u64() < Some(10_000_000), "{one}");
    assert!(metric(&many, "load_std") < 1.03 * metric(&one, "load_std"), "{many} against {one}");
}

#[test]
fn the_default_step_size_does_not_diverge_on_a_large_grid() {
    let sandbox = Sandbox::new();
    let trained = sandbox.json("train jobs --resources 128 --workers 1 --steps 1.5e6 --eval-episodes 1");
    assert!(metric(&trained, "load_std") < 0.13, "{trained}");
}

#[test]
fn it_learns_from_a_log_whose_jobs_all_came_at_once() {
    let sandbox = Sandbox::new();
    let rows: String = (0..600).map(|job| format!("0,{},{}\n", 100 + job * 37 % 900, 1 + job % 4)).collect();
    sandbox.write("burst.csv", format!("submit,runtime,cpus\n{rows}"));
    sandbox.write("grid.toml", "trace = 'burst.csv'\ndowntime = 0\nresource = [{ cpu = 16, mem = 1, count = 3 }]");
    for seed in 1..=3 {
        sandbox.json(&format!("train jobs --config grid.toml --workers 2 --seed {seed} --out {seed}"));
        let compared = sandbox.json(&format!("compare jobs --policies llf-tracked,{seed}"));
        let [rival, learned] = [0, 1].map(|place| metric(&compared["policies"][place], "mean_response"));
        assert!(learned < 1.2 * rival, "{learned} against {rival}");
    }
}

#[test]
fn on_a_log_it_responds_sooner_than_llf_and_never_sees_the_last_jobs() {
    let sandbox = Sandbox::new();
    let train = |out: &str| sandbox.json(&format!("train jobs --trace log.csv --steps 1e6 --workers 2 --out {out}"));
    let trained = train("run");
    let comparison = sandbox.json("compare jobs --policies llf,run");
    assert_eq!(metric(&trained, "submitted"), 900.0);
    assert!(
        metric(&trained, "mean_response") < 0.95 * metric(&policies(&comparison)[0], "mean_response"),
        "{comparison}"
    );
    assert!(sandbox.text(&format!("{}/load.svg", comparison["out"].as_str().unwrap())).contains("llf"));

    let log = sandbox.text("log.csv");
    let rows =
        log.lines().enumerate().map(|(index, row)| if index > 2100 { format!("{row}0\n") } else { format!("{row}\n") });
    sandbox.write("log.csv", rows.collect::<String>());
    let with_other_end = train("other");
    assert_eq!(with_other_end["model_digest"], trained["model_digest"]);
    assert_ne!(with_other_end["metrics"], trained["metrics"]);
}

#[test]
fn the_heuristics_rank_as_their_knowledge_does_with_intervals() {
    let comparison = Sandbox::new()
        .json("compare jobs --policies random,round-robin,llf,power-of-two,llf-tracked --eval-episodes 3");
    let [random, in_turn, llf, two, tracked] =
        [0, 1, 2, 3, 4].map(|index| metric(&policies(&comparison)[index], "load_std"));
    assert!(tracked < two && two < in_turn && in_turn < random && random < llf, "{comparison}");
    let interval = &policies(&comparison)[2]["intervals"]["load_std"];
    assert!(interval[0].as_f64().unwrap() < llf && llf < interval[1].as_f64().unwrap());
}

#[test]
fn own_resources_are_used_as_given_and_kept_in_the_config() {
    let sandbox = Sandbox::new();
    sandbox.write("grid.toml", "trace = 'log.csv'\ndowntime = 0\n[[resource]]\ncpu = 100000\nmem = 8\ncount = 2\n");
    let trained = sandbox.json("train jobs --config grid.toml --steps 1000 --out run");
    let run_times = sandbox
        .text("log.csv")
        .lines()
        .skip(2101)
        .map(|row| row.split(',').nth(1).unwrap().parse::<f64>().unwrap())
        .sum::<f64>();
    assert!((metric(&trained, "mean_response") - run_times / 900.0).abs() < 1e-6);
    assert_eq!(sandbox.json("eval run")["metrics"], trained["metrics"]);
    sandbox.write("small.toml", "[[resource]]\ncpu = 100\nmem = 8\n");
    assert!(
        metric(&sandbox.json("eval run --config small.toml --threads 1"), "mean_response") > 1.1 * run_times / 900.0
    );
    assert!(metric(&sandbox.json("eval run --load 0.9"), "mean_response") > 1.5 * run_times / 900.0);
}

#[test]
fn the_papers_policy_drains_and_fits_one_grid_only() {
    let sandbox = Sandbox::new();
    let trained = sandbox.json("train jobs --algo sarsa-paper --workers 1 --eval-episodes 2 --out run");
    assert_eq!((metric(&trained, "completed"), &trained["episodes"]), (metric(&trained, "submitted"), &1.into()));
    sandbox.fails("eval run --resources 4", 2, "fits 8 resources only");
}

#[test]
fn a_learner_that_diverges_keeps_its_last_good_policy() {
    let sandbox = Sandbox::new();
    for (run, flags) in [
        ("a", "jobs --algo sarsa-paper --alpha 1 --eval-episodes 1"),
        ("b", "jobs --alpha 1000"),
        ("c", "maze --size 11 --algo sarsa --alpha 3"),
    ] {
        let flags = format!("{flags} --workers 2 --interval-steps 20");
        sandbox.fails(&format!("train {flags} --out {run}"), 1, "diverged");
        let error = String::from_utf8(sandbox.command(&format!("resume {run}")).output().unwrap().stderr).unwrap();
        let round = error.split("of round ").nth(1).unwrap().split(',').next().unwrap();
        sandbox.json(&format!("train {flags} --rounds {round} --out {run}-stopped"));
        let policy = |run: &str| sandbox.json(&format!("eval {run}"));
        assert_eq!(policy(run), policy(&format!("{run}-stopped")));
    }
}
