//! Against the real Gymnasium, in the `python3` on the PATH. `scripts/test` installs it.

use serde_json::json;

use crate::decide::Desk;
use crate::support::{Sandbox, finish, metric, skip};

const CORRIDOR: &str = "train gym --id user_envs:Corridor-v0 --step-cap 50 --eval-episodes 4";

pub fn with_gymnasium() -> Option<Sandbox> {
    let sandbox = Sandbox::new();
    sandbox.write("user_envs.py", include_str!("user_envs.py"));
    let status = sandbox.program("python3").args(["-c", "import gymnasium"]).output();
    status.is_ok_and(|output| output.status.success()).then_some(sandbox).or_else(|| {
        skip("python3 has no Gymnasium");
        None
    })
}

#[test]
fn the_defaults_solve_taxi_frozen_lake_and_cart_pole() {
    let Some(sandbox) = with_gymnasium() else { return };
    let problems = [("Taxi", 2000, 7.5), ("FrozenLake-v1", 2000, 0.7), ("CartPole-v1 --steps 100000", 100, 475.0)];
    for (id, episodes, target) in problems {
        let result = sandbox.json(&format!("train gym --id {id} --workers 2 --eval-episodes {episodes}"));
        assert!(metric(&result, "mean_return") >= target, "{id}: {result}");
    }
}

#[test]
fn every_learner_finds_the_best_return_of_a_users_environment_and_honours_its_mask() {
    let Some(sandbox) = with_gymnasium() else { return };
    for algo in ["q-learning", "sarsa", "ppo", "a2c", "dqn", "sac"] {
        let result = sandbox.json(&format!("{CORRIDOR} --algo {algo} --workers 1 --steps 8003 --out {algo}"));
        assert_eq!((metric(&result, "mean_return"), &result["steps"]), (0.25, &8003.into()), "{algo}");
    }
    assert_eq!(sandbox.json("resume ppo --steps 9000")["steps"], 9000);
    let compared = sandbox.json("compare gym --policies random,sarsa");
    assert!(
        metric(&compared["policies"][0], "mean_return") < 0.0
            && metric(&compared["policies"][1], "mean_return") == 0.25
    );
    let mut desk = Desk::open(&sandbox, "q-learning");
    assert_eq!(desk.ask(json!({ "observation": [11, [1]], "action_mask": [0, 1, 1] })), json!({ "action": 6 }));
    for outside in [json!(3), json!([1, [1]]), json!([15, [0]])] {
        assert!(desk.ask(json!({ "observation": outside }))["error"].is_string());
    }
}

#[test]
fn a_network_learns_from_observations_in_any_units_and_its_policy_takes_them_raw() {
    let Some(sandbox) = with_gymnasium() else { return };
    let train = "train gym --id user_envs:Gauge-v0 --workers 2 --steps 20000";
    assert!(metric(&sandbox.json(&format!("{train} --scale 1")), "mean_return") < 0.7);
    assert!(metric(&sandbox.json(&format!("{train} --out run")), "mean_return") > 0.9);
    assert!(metric(&sandbox.json("resume run --steps 21000"), "mean_return") > 0.9);
    let mut desk = Desk::open(&sandbox, "run");
    for (observation, action) in [([99_500.0, 1e-4], 0), ([100_500.0, 1e-4], 1), ([100_500.0, -1e-4], 0)] {
        assert_eq!(desk.ask(json!({ "observation": observation })), json!({ "action": action }));
    }
    sandbox.fails(&format!("{train} --scale 1,2,3"), 2, "expected 1 or 2 numbers");
}

#[test]
fn a_network_that_unlearns_ends_with_its_best_policy_even_after_a_resume() {
    let Some(sandbox) = with_gymnasium() else { return };
    let train = "train gym --id user_envs:Fickle-v0 --algo dqn --workers 1 --buffer 500 --steps 6000 --out run";
    assert_eq!(metric(&sandbox.json(train), "mean_return"), 1.0);
    assert_eq!(crate::experiments::column(&sandbox, "run/metrics.csv", "mean_return").last().unwrap(), "0");
    assert_eq!(metric(&sandbox.json("resume run"), "mean_return"), 1.0);
    assert_eq!(metric(&sandbox.json("eval run"), "mean_return"), 1.0);
}

#[test]
fn threads_change_neither_the_model_nor_its_evaluation() {
    let Some(sandbox) = with_gymnasium() else { return };
    for flags in ["--id FrozenLake-v1 --episodes 777", "--steps 5000"] {
        let [one, two] =
            [1, 2].map(|threads| sandbox.json(&format!("train gym {flags} --workers 3 --threads {threads}")));
        assert_eq!((&one["model_digest"], &one["metrics"]), (&two["model_digest"], &two["metrics"]));
    }
}

#[test]
fn whatever_goes_wrong_in_python_has_a_clear_outcome() {
    let Some(sandbox) = with_gymnasium() else { return };
    let faulty =
        |fault| format!("{CORRIDOR} --workers 1 --steps 2000 --env-args {{\"fault\":\"{fault}\",\"vector\":true}}");
    assert!(finish(&mut sandbox.command(&format!("{} --json", faulty("prints")))).stdout.starts_with(b"{\"algo\""));
    let failures = [
        ("dies", "Python has died (exit status: 3)"),
        ("raises", "KeyError: 'lost' ("),
        ("nan", "a reward is NaN"),
        ("grows", "it has 2 numbers, and its space has 1"),
    ];
    failures.iter().for_each(|(fault, message)| sandbox.fails(&faulty(fault), 1, message));
    sandbox.fails(&format!("{} --step-timeout 4s", faulty("sleeps")), 1, "has not answered for 4s");

    sandbox.write("bare", "#!/bin/sh\nexec python3 -S \"$@\"\n");
    assert!(sandbox.program("chmod").args(["+x", "bare"]).status().unwrap().success());
    let refusals = [
        ("--python /no/python", "cannot run /no/python"),
        ("--python ./bare", "has no Gymnasium"),
        ("--python true", "Python has died"),
        ("--id CartPoel-v1", "doesn't exist"),
        ("--id Pendulum-v1 --algo dqn", "it needs Discrete actions; Pendulum-v1 has Box([-2.0], [2.0]): try ppo"),
        ("--algo sarsa", "a table needs discrete observations"),
        ("--env-args [1]", "expected a JSON object"),
    ];
    refusals.iter().for_each(|(flags, message)| sandbox.fails(&format!("train gym {flags}"), 2, message));
}
