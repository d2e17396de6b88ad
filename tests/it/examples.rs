//! The programs in examples/, which a plain `cargo test` builds.

use std::path::Path;

use crate::support::{BINARY, Sandbox, json_of, metric, signal, skip, start};

#[test]
fn the_examples_learn_and_resume_to_one_model_on_threads_and_on_ranks() {
    // Value iteration gives the shop's best policy a profit of 2.59 a day.
    // A cart that is left alone stays 0.5 from its place on average.
    let examples = [
        ("environment", "daily_profit", 2.45..=f64::MAX, 100),
        ("learner", "chance_of_favourite", 0.55..=1.0, 100),
        ("network", "last_distance", 0.0..=0.05, 200),
    ];
    for (name, measure, expected, most_lines) in examples {
        let (sandbox, program) = (Sandbox::new(), Path::new(BINARY).with_file_name("examples").join(name));
        if !program.exists() {
            return skip("the examples are not built");
        }
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("examples/{name}.rs"));
        assert!(std::fs::read_to_string(source).unwrap().lines().count() < most_lines);
        let unbroken = json_of(sandbox.program(&program).arg("workers=4"));
        assert!(expected.contains(&metric(&unbroken, measure)), "{unbroken}");

        let half = json_of(sandbox.program(&program).args(["workers=4", "threads=1", "out=run", "rounds=7"]));
        assert_ne!(half["model_digest"], unbroken["model_digest"]);
        #[cfg(feature = "mpi")]
        let mut rest = crate::mpi::launch(&sandbox, 3);
        #[cfg(not(feature = "mpi"))]
        let mut rest = sandbox.program("env");
        let resumed =
            json_of(rest.arg(&program).args(["workers=4", "out=run", &format!("steps={}", unbroken["steps"])]));
        assert_eq!(resumed["model_digest"], unbroken["model_digest"], "{name}");
        let child = start(sandbox.program(&program).args(["out=endless", "steps=1e15"]), &sandbox.path("endless"));
        signal("USR1", child.id());
        let stopped: serde_json::Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
        let kept = json_of(sandbox.program(&program).args(["out=endless", "time-limit=0s"]));
        assert_eq!((&stopped["stopped"], &stopped["model_digest"]), (&"interrupted".into(), &kept["model_digest"]));
        sandbox.fails("eval run", 2, "only that program can use it");
    }
}

#[test]
#[cfg(feature = "mpi")]
fn a_program_whose_master_aborts_tells_why() {
    let program = Path::new(BINARY).with_file_name("examples").join("learner");
    if !program.exists() {
        return skip("the examples are not built");
    }
    // No thread can have a stack of this size.
    let script =
        "test $OMPI_COMM_WORLD_RANK = 0 && export RUST_MIN_STACK=1000000000000000; exec $0 workers=4 threads=2";
    let sandbox = Sandbox::new();
    let output = crate::support::finish(crate::mpi::launch(&sandbox, 2).args(["sh", "-c", script]).arg(program));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot start 2 threads"), "{output:?}");
}
