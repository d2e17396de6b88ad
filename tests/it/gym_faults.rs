//! Gymnasium environments that are unusual, or at fault.

use serde_json::{Value, json};

use crate::support::{Sandbox, finish, is_running, metric, wait_for};

fn with_odd_envs() -> Option<Sandbox> {
    crate::gym::with_gymnasium().inspect(|sandbox| sandbox.write("odd_envs.py", include_str!("odd_envs.py")))
}

fn flags(name: &str, arguments: Value) -> String {
    format!("gym --id odd_envs:{name}-v0 --env-args {arguments} --threads 1")
}

fn train(name: &str, arguments: Value) -> String {
    format!("train {} --workers 1 --lanes 4 --steps 2000 --eval-episodes 20", flags(name, arguments))
}

/// What the random policy gets.
fn play(sandbox: &Sandbox, name: &str, arguments: Value, more: &str) -> Value {
    sandbox.json(&format!("compare {} --policies random {more}", flags(name, arguments)))["policies"][0].clone()
}

/// Every environment in the module also parses the command line, and takes only seeds that fit an `int`.
#[test]
fn an_array_of_one_number_is_that_number_and_every_kind_of_part_is_learned_from() {
    let Some(sandbox) = with_odd_envs() else { return };
    let arrays = json!({ "sight": "array", "result": "(seen,numpy.array([reward]),numpy.array([1]),0,{})" });
    for command in [train("Lamp", arrays.clone()), train("Lamp", arrays) + " --algo ppo --steps 10000"] {
        assert_eq!(metric(&sandbox.json(&command), "mean_return"), 1.0, "{command}");
    }
    let mixed = train("Lamp", json!({ "sight": "mixed" })) + " --steps 10000";
    assert_eq!(metric(&sandbox.json(&mixed), "mean_return"), 1.0);
}

#[test]
fn a_vector_is_what_gymnasiums_flatten_gives() {
    let Some(sandbox) = with_odd_envs() else { return };
    sandbox.write("dividend_spaces.py", include_str!("../../src/env/gym/dividend_spaces.py"));
    let check = "
from gymnasium.spaces import *
from dividend_spaces import Observations
space = Dict(z=Tuple([Discrete(3, start=-1), Text(3)]), a=MultiDiscrete([[3, 2], [1, 4]], start=[[-1, 4], [0, 0]]),
             m=MultiBinary((2, 2)), b=Box(0, 9, (2, 3)))
space.seed(1)
for sample in [space.sample() for _ in range(200)]:
    assert Observations(space, []).encoder(False)(sample) == flatten(space, sample).astype('float32').tobytes()";
    let output = finish(sandbox.program("python3").args(["-c", check]));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn a_fault_names_the_part_its_value_and_what_was_expected() {
    let Some(sandbox) = with_odd_envs() else { return };
    let faults = [
        ("sight", "long", "which is not in MultiDiscrete([2 2]): it has 3 numbers, and its space has 2"),
        ("sight", "digit", "entry 0 is 2, not a whole number from 0 to 1"),
        ("sight", "fraction", ".5, which is not in Discrete(2): expected a whole number from 0 to 1"),
        ("sight", "tuple", "expected a tuple of 2 parts"),
        ("sight", "key", "expected a dict with the keys ['side']"),
        ("sight", "nan", "entry 1 of the observation['b'] is NaN"),
        (
            "first",
            "numpy.ones(2)",
            "reset() returned array([1., 1.]); reset(seed=, options=) must return (observation,",
        ),
        ("result", "(seen,reward,True,{})", "and step() five values"),
        ("result", "(seen,[1,2],True,False,{})", "a reward is [1, 2]; expected one finite number"),
        ("result", "(seen,reward,None,False,{})", "returned None as `terminated`; expected True or False"),
        ("result", "(seen,reward,True,False,None)", "returned None as `info`; expected a dict"),
        (
            "first",
            "(seen,dict(action_mask=[0,-1e9]))",
            "is [0, -1000000000.0]; expected a 0 or 1 for each of 2 actions",
        ),
        ("result", "1/0", "raised ZeroDivisionError: division by zero (result:1)"),
    ];
    for (name, value, message) in faults {
        sandbox.fails(&train("Lamp", json!({ name: value })), 1, message);
    }
}

#[test]
fn a_part_that_cannot_be_used_comes_with_the_way_round_it() {
    let Some(sandbox) = with_odd_envs() else { return };
    let command = train("Lamp", json!({ "sight": "mission" }));
    let refusal = "its observations are Orders in the part observation['orders'], which has no fixed size and is not \
        supported: leave it out with --observe side";
    sandbox.fails(&command, 2, refusal);
    assert_eq!(metric(&sandbox.json(&format!("{command} --observe side")), "mean_return"), 1.0);
    sandbox.fails(&format!("{command} --observe sid"), 2, "its observations have side, orders");
}

#[test]
fn every_instance_is_closed_and_no_helper_outlives_the_run() {
    for (fault, status) in [("none", 0), ("raises", 0), ("hangs", 1), ("dies", 1)] {
        let Some(sandbox) = with_odd_envs() else { return };
        let timeout = if fault == "hangs" { "4s" } else { "1m" };
        let command = format!("{} --step-timeout {timeout}", train("Helped", json!({ "fault": fault })));
        // A pipe would make the test wait for children that the command has not waited for.
        let mut command = sandbox.command(&command);
        let silent = command.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null());
        assert_eq!(silent.status().unwrap().code(), Some(status), "{fault}");
        let opened = sandbox.text("opened");
        if fault != "dies" {
            assert_eq!(sandbox.text("closed").lines().count(), opened.lines().count(), "{fault}");
        }
        wait_for("the helpers to end", || !opened.lines().any(is_running));
    }
}

#[test]
fn the_step_cap_is_only_for_an_environment_without_a_limit_and_a_finished_one_is_not_asked_for_its_mask() {
    let Some(sandbox) = with_odd_envs() else { return };
    let cases = [
        (json!({ "length": 12_000, "ending": "truncated" }), "", 12_000),
        (json!({ "length": 90, "ending": "terminated" }), "--step-cap 50", 90),
        (json!({ "length": 90, "ending": "truncated" }), "--step-cap 50 --own-limit false", 50),
        (json!({ "length": 1_000_000, "ending": "none" }), "--step-cap 50", 50),
        (json!({ "length": 90, "ending": "truncated", "max_episode_steps": 90 }), "--step-cap 50", 90),
    ];
    for (arguments, more, length) in cases {
        let played = play(&sandbox, "Clock", arguments.clone(), &format!("--eval-episodes 1 {more}"));
        assert_eq!(metric(&played, "mean_length"), f64::from(length), "{arguments} {more}");
    }
}

#[test]
fn running_normalisers_never_change_the_figure_shown() {
    let Some(sandbox) = with_odd_envs() else { return };
    // CartPole pays 1 a step.
    let played = play(&sandbox, "Normalised", json!({ "what": "reward" }), "");
    assert_eq!(metric(&played, "mean_return"), metric(&played, "mean_length"));
    sandbox.fails(&train("Normalised", json!({ "what": "observation" })), 2, "Remove the wrapper");
    assert_eq!(play(&sandbox, "Normalised", json!({ "what": "frozen" }), ""), played);
    let notes = finish(&mut sandbox.command(&train("Tiring", json!({})))).stderr;
    assert!(String::from_utf8_lossy(&notes).contains("two different episodes for one seed"));
}

#[test]
fn an_episode_that_draws_from_the_global_generator_does_not_depend_on_the_others() {
    let Some(sandbox) = with_odd_envs() else { return };
    // Without the trial, the draws first show among the episodes that count.
    let [one, many, untried] =
        ["--lanes 1", "--lanes 7", "--lanes 5 --own-limit false"].map(|lanes| play(&sandbox, "Dice", json!({}), lanes));
    assert_eq!((&one, &one), (&many, &untried));
}

#[test]
fn modules_in_the_current_folder_do_not_run_unless_the_id_names_one() {
    let Some(sandbox) = with_odd_envs() else { return };
    for module in ["json", "gymnasium", "__future__", "pygame"] {
        sandbox.write(&format!("{module}.py"), "open('ran', 'w')");
    }
    sandbox.json("compare gym --policies random --eval-episodes 1 --threads 1");
    assert!(!sandbox.path("ran").exists());
}
