use crate::support::Sandbox;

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
    assert_eq!(sandbox.json("experiment e.toml")["skipped"], 10);
    assert_eq!(sandbox.text("results/e/runs.csv"), runs);
    sandbox.write("e.toml", SMALL.replace("[1, 2]", "[1, 2, 3]"));
    let more = sandbox.json("experiment e.toml");
    assert_eq!((&more["runs"], &more["skipped"]), (&15.into(), &10.into()));
    assert_eq!(sandbox.json("experiment e.toml --set size=19")["skipped"], 0);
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
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/experiments")).unwrap() {
        let sandbox = Sandbox::new();
        std::fs::copy(file.unwrap().path(), sandbox.path("e.toml")).unwrap();
        assert!(sandbox.json("experiment e.toml --quick --out e")["runs"].as_u64().unwrap() >= 2);
        assert!(
            sandbox.text("e/figure.svg").contains("<polyline")
                && !column(&sandbox, "e/summary.csv", "mean")[0].is_empty()
        );
    }
}
