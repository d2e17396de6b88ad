//! What evaluation costs, how it is interrupted, and what the projection counts.

use serde_json::Value;

use crate::support::{Sandbox, metric, signal, wait_for};

const TREADMILL: &str = "train gym --id counted_envs:Treadmill-v0 --algo q-learning --lanes 2";

pub fn with_treadmill() -> Option<Sandbox> {
    let sandbox = crate::gym::with_gymnasium()?;
    sandbox.write("counted_envs.py", include_str!("counted_envs.py"));
    Some(sandbox)
}

/// The steps that each Python process has made, if they mark them in `folder`.
pub fn steps_by_process(sandbox: &Sandbox, folder: &str) -> Vec<u64> {
    std::fs::read_dir(sandbox.path(folder)).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).collect()
}

#[test]
fn the_curve_costs_at_most_a_tenth_even_where_its_episodes_are_far_longer_than_trainings() {
    let Some(sandbox) = with_treadmill() else { return };
    let steps_of = |name: &str, flags: &str| {
        std::fs::create_dir(sandbox.path(name)).unwrap();
        let arguments = format!("--env-args {{\"mark\":\"{name}\"}} --workers 1 --eval-episodes 1 --out {name}-run");
        assert_eq!(
            metric(&sandbox.json(&format!("{TREADMILL} {arguments} --steps 40000 {flags}")), "mean_length"),
            300.0
        );
        steps_by_process(&sandbox, name).iter().sum::<u64>()
    };
    let curve = steps_of("usual", "") - steps_of("none", "--eval-every 1000000");
    assert!((1..=4000).contains(&curve), "{curve}");
}

#[test]
fn a_signal_ends_an_evaluation_and_leaves_the_run_whole() {
    let Some(sandbox) = with_treadmill() else { return };
    // The evaluation would take days.
    let train = format!("{TREADMILL} --workers 2 --steps 400 --env-args {{\"wait\":0.001}} --eval-episodes 1000000");
    let child = sandbox.command(&format!("{train} --out run --json")).spawn().unwrap();
    wait_for("the policy", || sandbox.path("run/policy.safetensors").exists());
    signal("TERM", child.id());
    let output = child.wait_with_output().unwrap();
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(output.status.success() && result["stopped"] == "interrupted" && result["steps"] == 400, "{output:?}");
    assert_eq!(metric(&sandbox.json("eval run --eval-episodes 1"), "mean_length"), 300.0);
}

#[test]
fn the_projection_counts_what_python_computes_and_waits_for_in_training_and_evaluation() {
    let Some(sandbox) = with_treadmill() else { return };
    for cost in ["work", "wait"] {
        let flags = format!("--workers 2 --steps 400 --env-args {{\"{cost}\":0.0005}} --eval-episodes 2");
        let result = sandbox.json(&format!("{TREADMILL} {flags}"));
        // Each of two workers makes 200 steps, and then plays 4 episodes of the curve and 1 of the evaluation.
        let least = 0.0005 * (200.0 + 5.0 * 300.0);
        assert!(result["projected_seconds"]["fast"].as_f64().unwrap() >= 0.9 * least, "{result}");
        assert_eq!(result["span_steps"], 200);
    }
}
