//! The deep learners on Gymnasium: spaces, environments in every form, diagnostics, and the policy file.

use serde_json::{Value, json};

use crate::decide::Desk;
use crate::experiments::column;
use crate::support::{Sandbox, metric};

const TRAIN: &str = "train gym --workers 1 --eval-episodes 20 --hidden 16";
const QUICK_PPO: &str = "--algo ppo --batch 128 --minibatches 2 --alpha 0.01 --gamma 0.3 --steps 4001";

fn with_environments() -> Option<Sandbox> {
    crate::gym::with_gymnasium().inspect(|sandbox| sandbox.write("envs.py", include_str!("network_envs.py")))
}

fn aim(kind: &str) -> String {
    format!("--id envs:Aim --env-args {}", json!({ "kind": kind }))
}

fn numbers(value: &Value) -> Vec<f64> {
    value.as_array().map_or_else(|| vec![value.as_f64().unwrap()], |list| list.iter().flat_map(numbers).collect())
}

#[test]
fn every_kind_of_action_is_learned_and_decided_without_python() {
    let Some(sandbox) = with_environments() else { return };
    let cases = [
        ("multi-discrete", QUICK_PPO, json!([6, 0])),
        ("multi-binary", "--algo a2c --batch 32 --alpha 0.02 --gamma 0.3 --steps 4000", json!([0, 1])),
        ("whole", QUICK_PPO, json!([2])),
        ("box", "--alpha 0.01 --batch 32 --gamma 0.3 --steps 4000", json!([[1.6, 10.5]])),
    ];
    for (kind, flags, _) in &cases {
        let result = sandbox.json(&format!("{TRAIN} {} {flags} --out {kind}", aim(kind)));
        assert!(metric(&result, "mean_return") > -0.5, "{kind}: {result}");
    }
    assert!(sandbox.text("box/config.toml").contains("algo = \"sac\""));
    let compared = sandbox.json("compare gym --policies random,box --eval-episodes 20");
    assert!(metric(&compared["policies"][0], "mean_return") < -2.0);

    std::fs::remove_file(sandbox.path("envs.py")).unwrap();
    for (kind, _, best) in &cases {
        let action = &Desk::open(&sandbox, kind).ask(json!({ "observation": [1] }))["action"];
        assert_eq!(action[0].is_array(), best[0].is_array(), "{action}");
        assert!(
            numbers(action).iter().zip(numbers(best)).all(|(number, best)| (number - best).abs() < 0.15),
            "{action}"
        );
    }
    let mut desk = Desk::open(&sandbox, "multi-discrete");
    assert_eq!(desk.ask(json!({ "observation": [1], "action_mask": [0, 0, 1, 1, 0] })), json!({ "action": [7, -1] }));
    assert!(desk.ask(json!({ "observation": [1], "action_mask": [1, 1, 1, 0, 0] }))["error"].is_string());
}

#[test]
fn evolution_learns_and_sends_as_little_for_a_large_network_as_for_a_small_one() {
    let Some(sandbox) = with_environments() else { return };
    let train =
        |hidden| format!("train gym {} --algo evolution --workers 2 --steps 30000 --hidden {hidden}", aim("box"));
    let [small, large] = [8, 64].map(|hidden| sandbox.json(&train(hidden)));
    assert!(metric(&small, "mean_return") > -1.0, "{small}");
    assert_eq!(small["link_bytes"], large["link_bytes"]);
}

#[test]
fn rewards_of_any_size_are_learned_by_every_learner() {
    let Some(sandbox) = with_environments() else { return };
    for algo in ["ppo --batch 256", "a2c --batch 32", "dqn", "sac", "evolution"] {
        for unit in [1e4, 1e-4] {
            let arguments = json!({ "unit": unit });
            let result =
                sandbox.json(&format!("{TRAIN} --id envs:Aim --env-args {arguments} --algo {algo} --steps 5000"));
            assert_eq!(metric(&result, "mean_return"), 0.0, "{algo} {unit}");
        }
    }
}

#[test]
fn wrappers_and_vector_environments_are_taken_as_they_are() {
    let Some(sandbox) = with_environments() else { return };
    let wrappers = "wrappers = ['FrameStackObservation(2)', 'envs:Tip(2, times=5)', 'envs.Tip(amount=1)']";
    sandbox.write("wrapped.toml", format!("id = 'envs:Aim'\n{wrappers}"));
    let wrapped = sandbox.json(&format!("{TRAIN} --config wrapped.toml {QUICK_PPO} --out wrapped"));
    assert_eq!((metric(&wrapped, "mean_return"), metric(&sandbox.json("eval wrapped"), "mean_return")), (33.0, 33.0));

    let of_mode = |mode| format!("--id envs:of_any_size --env-args {}", json!({ "mode": mode }));
    for id in [of_mode("NextStep"), of_mode("SameStep"), of_mode("Disabled"), "--id envs:of_three".to_owned()] {
        let result = sandbox.json(&format!("{TRAIN} {id} {QUICK_PPO}"));
        assert_eq!((metric(&result, "mean_return"), metric(&result, "mean_length")), (0.0, 3.0), "{id}");
        // The steps in which an instance only restarts are not counted.
        assert_eq!(result["steps"], 4001);
        assert!((1320..=1334).contains(&result["episodes"].as_u64().unwrap()), "{id}: {result}");
    }
    let pole = sandbox.json("train gym --vector --workers 2 --steps 60000 --eval-episodes 4");
    assert!(metric(&pole, "mean_return") > 150.0, "{pole}");

    let refusals = [
        ("--id envs:not_an_environment".to_owned(), "returned 7; expected a gymnasium.Env"),
        ("--wrappers Missing".to_owned(), "`Missing`, which gymnasium.wrappers does not have"),
        ("--wrappers TimeLimit(open('x'))".to_owned(), "expected names with plain values"),
        (aim("tuple"), "expected Discrete, MultiDiscrete, MultiBinary or Box"),
        (aim("multi-binary") + " --algo sac", "it needs Discrete actions, or a Box with bounds"),
    ];
    refusals.iter().for_each(|(flags, message)| sandbox.fails(&format!("train gym {flags}"), 2, message));
}

#[test]
fn a_run_shows_its_diagnostics_and_another_can_start_from_its_policy() {
    let Some(sandbox) = with_environments() else { return };
    sandbox.json(&format!("{TRAIN} {} {QUICK_PPO} --out first", aim("multi-binary")));
    let figures = |name| {
        Vec::from_iter(column(&sandbox, "first/metrics.csv", name).iter().map(|cell| cell.parse::<f64>().unwrap()))
    };
    // The first policy is even: two fair choices, which miss three times an episode.
    let (entropy, returns) = (figures("entropy"), figures("training_return"));
    assert!((entropy[0] - 4f64.ln()).abs() < 0.2 && entropy[entropy.len() - 1] < 0.3, "{entropy:?}");
    assert!((returns[0] + 3.0).abs() < 0.7 && returns[returns.len() - 1] > -0.5, "{returns:?}");
    assert!(figures("approx_kl")[0] > 0.0 && figures("clip_fraction").iter().all(|share| (0.0..=1.0).contains(share)));
    assert!(figures("explained_variance").iter().all(|&share| share <= 1.0) && figures("value_loss")[0] > 0.0);
    let report = sandbox.text("first/report.html");
    assert!(["first: envs:Aim", "Diagnostics of training", "distributed"].iter().all(|words| report.contains(words)));

    let tuned = sandbox.json("train gym --init first --clip 0.1 --batch 64 --steps 64 --workers 2 --out second");
    assert_eq!((&tuned["algo"], metric(&tuned, "mean_return")), (&json!("ppo"), 0.0));
    sandbox.fails("train gym --init first --hidden 8", 2, "its hidden layers are [16]");
    sandbox.fails(&format!("train gym --init first {}", aim("box")), 2, "it has 1 inputs and MultiBinary(2)");
    sandbox.fails("train gym --init first --id Taxi --env-args {} --algo sarsa", 2, "only a deep network can start");
    std::fs::remove_dir_all(sandbox.path("first")).unwrap();
    assert_eq!(metric(&sandbox.json("resume second --steps 128"), "mean_return"), 0.0);
}

#[test]
fn a_learner_that_diverges_says_so_and_keeps_a_policy_that_works() {
    let Some(sandbox) = with_environments() else { return };
    sandbox.fails(&format!("{TRAIN} --id envs:Aim --algo dqn --alpha 1e7 --steps 3000 --out run"), 1, "diverged");
    assert!(metric(&sandbox.json("eval run"), "mean_return").is_finite());
}

#[test]
fn the_workers_change_only_the_span() {
    let Some(sandbox) = with_environments() else { return };
    for algo in ["ppo --batch 256", "sac"] {
        let train = |workers| {
            format!("train gym --id Pendulum-v1 --algo {algo} --steps 1536 --eval-episodes 1 --workers {workers}")
        };
        let [one, four] = [1, 4].map(|workers| sandbox.json(&train(workers)));
        assert_eq!((&one["model_digest"], &one["span_steps"]), (&four["model_digest"], &json!(1536)), "{algo}");
        assert_eq!(four["span_steps"], 384);
    }
}
