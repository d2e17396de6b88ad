//! Public maps and logs, from the folder that `DIVIDEND_DATA` names. See docs/data.md.

use std::path::PathBuf;

use crate::support::{Sandbox, metric};

/// A sandbox in which `data` is that folder.
fn with_data() -> Sandbox {
    let data = PathBuf::from(std::env::var_os("DIVIDEND_DATA").expect("DIVIDEND_DATA names the folder"));
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(data.canonicalize().unwrap(), sandbox.path("data")).unwrap();
    sandbox
}

#[test]
#[ignore = "scripts/test runs it if DIVIDEND_DATA is set"]
fn every_map_is_solved_by_best_and_no_variant_hangs() {
    let sandbox = with_data();
    for folder in ["data/maps", "data/micromouse"] {
        let names = std::fs::read_dir(sandbox.path(folder))
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        for map in names.filter(|name| !name.ends_with(".scen")).map(|name| format!("{folder}/{name}")) {
            let best = sandbox.json(&format!("train maze --map {map}"));
            assert_eq!((metric(&best, "success_rate"), metric(&best, "path_stretch")), (1.0, 1.0), "{map}");
            for variant in 1..=5 {
                assert_eq!(
                    sandbox.json(&format!(
                        "train maze --map {map} --algo ps-v{variant} --workers 15 --episodes 150 --step-cap 50000"
                    ))["episodes"],
                    150
                );
            }
        }
    }
}

#[test]
#[ignore = "scripts/test runs it if DIVIDEND_DATA is set"]
fn paths_have_the_published_lengths() {
    let sandbox = with_data();
    for (name, bottom, length) in [
        ("alljapan-001-1980", 15, 29.0),
        ("apec2018", 15, 86.0),
        ("japan2016hef", 31, 132.0),
        ("uk2021-haz-half", 31, 33.0),
    ] {
        sandbox.json(&format!("train maze --map data/micromouse/{name}.txt --out {name}"));
        assert_eq!(metric(&sandbox.json(&format!("eval {name} --from 0,{bottom}")), "path_length"), length, "{name}");
    }
    for (map, scenarios) in
        [("maze-128-128-1.map", "maze-128-128-1-even-1.scen"), ("maze512-1-0.map", "maze512-1-0.map.scen")]
    {
        let scenarios = sandbox.text(&format!("data/maps/{scenarios}"));
        for row in scenarios.lines().skip(1).step_by(scenarios.lines().count() / 8) {
            let [.., from_x, from_y, goal_x, goal_y, length] = Vec::from_iter(row.split('\t'))[..] else {
                panic!("{row}")
            };
            let trained = sandbox.json(&format!("train maze --map data/maps/{map} --goal {goal_x},{goal_y}"));
            let path = sandbox.json(&format!("eval {} --from {from_x},{from_y}", trained["out"].as_str().unwrap()));
            assert_eq!(metric(&path, "path_length"), length.parse::<f64>().unwrap(), "{row}");
        }
    }
}

#[test]
#[ignore = "scripts/test runs it if DIVIDEND_DATA is set"]
fn sixteen_workers_of_best_need_at_most_twice_the_steps_of_one() {
    let sandbox = with_data();
    let steps = |workers, seed| {
        sandbox.json(&format!("train maze --map data/maps/maze512-1-0.map --workers {workers} --seed {seed}"))["steps"]
            .as_u64()
            .unwrap()
    };
    let [one, sixteen] = [1, 16].map(|workers| (0..5).map(|seed| steps(workers, seed)).sum::<u64>());
    assert!(sixteen <= 2 * one, "{sixteen} {one}");
}

#[test]
#[ignore = "scripts/test runs it if DIVIDEND_DATA is set"]
fn every_row_of_the_logs_is_used_or_counted() {
    let sandbox = with_data();
    let columns = "jobid|jobidraw|cluster|partition|qos|account|group|gid|user|uid|submit|eligible|start|end|elapsed|exitcode|state|nnodes|ncpus|reqcpus|reqmem|reqtres|alloctres|timelimit|nodelist|jobname";
    sandbox.write("headed.sacct", format!("{columns}\n{}", sandbox.text("data/jobs/xdmod-phillips.sacct")));
    sandbox.fails("train jobs --trace data/jobs/xdmod-phillips.sacct", 2, "needs its header");
    let logs = [
        ("data/jobs/NASA-iPSC-1993-3.1-cln.swf.gz", 18_239),
        ("data/jobs/KTH-SP2-1996.swf", 28_489),
        ("data/jobs/LCG.swf.gz", 188_041),
        ("data/jobs/slurm2sql-test-data1.sacct", 5),
        ("headed.sacct", 4285),
    ];
    for (file, rows) in logs {
        let log = dividend::env::jobs::Log::parse(
            &dividend::input::read_text(&sandbox.path(file), 100).unwrap(),
            file.as_ref(),
        )
        .unwrap();
        let skipped = log.skipped().map_or(0, |note| note.split(' ').nth(1).unwrap().parse().unwrap());
        assert_eq!(log.jobs().len() + skipped, rows, "{file}");
        let trained = sandbox.json(&format!("train jobs --trace {file} --steps 100000 --eval-episodes 1"));
        assert_eq!(metric(&trained, "completed") as usize, log.jobs().len() - log.jobs().len() * 7 / 10, "{file}");
    }
}

#[test]
#[ignore = "scripts/test runs it if DIVIDEND_DATA is set"]
fn first_fit_gives_the_published_counts_from_both_forms_of_the_trace() {
    let sandbox = with_data();
    let expected = sandbox.text("data/vms/first-fit-expected.csv");
    assert_eq!(expected.lines().count(), 21);
    for (row, form) in expected.lines().skip(1).flat_map(|row| [(row, "events"), (row, "lifetimes")]) {
        let [hosts, cpu, mem, split, release, start, placed] = Vec::from_iter(row.split(','))[..] else {
            panic!("{row}")
        };
        let cluster = format!(
            "--hosts {hosts} --node-cpu {cpu} --node-mem {mem} --split-above {split} {}",
            if release == "true" { "" } else { "--no-release" }
        );
        let comparison = sandbox.json(&format!(
            "compare vms --policies first-fit --trace data/vms/huawei-east-1-{form}.csv {cluster} --starts {start}"
        ));
        assert_eq!(metric(&comparison["policies"][0], "placed"), placed.parse::<f64>().unwrap(), "{row} from {form}");
    }
}

#[test]
#[ignore = "scripts/test runs it if DIVIDEND_DATA is set"]
fn a_request_list_is_placed_on_unequal_hosts() {
    let sandbox = with_data();
    let trained = sandbox.json("train vms --trace data/vms/huawei-requests-c1.csv --cluster data/vms/huawei-hosts.csv --steps 20000 --starts 4000");
    assert_eq!(metric(&trained, "placed"), 998.0);
}

#[test]
#[ignore = "scripts/test runs it if DIVIDEND_DATA is set"]
fn contract_net_meets_most_slas_on_real_workflows_and_costs_less_than_the_fast_brokers() {
    let sandbox = with_data();
    for (name, tasks) in
        [("bacass-dirt02", 11.0), ("montage-chameleon-dss-05d", 58.0), ("srasearch-chameleon-10a", 22.0)]
    {
        let policies = "contract-net,fastest,heft,cheapest,random";
        let compared =
            sandbox.json(&format!("compare market --workflow data/workflows/{name}-001.json --policies {policies}"));
        let [ours, rivals @ ..] = &compared["policies"].as_array().unwrap()[..] else { panic!("{compared}") };
        assert_eq!(metric(ours, "tasks_submitted"), 100.0 * tasks);
        assert!(rivals.iter().all(|rival| metric(ours, "sla_met") > metric(rival, "sla_met")), "{compared}");
        assert!(rivals[..2].iter().all(|rival| metric(ours, "mean_cost") < metric(rival, "mean_cost")), "{compared}");
    }
}
