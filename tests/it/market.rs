use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Sandbox, metric};

const ORDER: &str = r#"
[[task]]
name = "split"
runtime = 600

[[task]]
name = "=left"
runtime = "1h"
parents = ["split"]

[[task]]
name = "right"
runtime = 1200.0
parents = ["split"]
"#;

pub const WF_1_5: &str = r#"{"schemaVersion": "1.5", "workflow": {
"specification": {"tasks": [
{"name": "a", "id": "split", "parents": [], "children": ["=left", "right"]},
{"name": "b", "id": "=left", "parents": ["split"], "children": []},
{"name": "b", "id": "right", "parents": [], "children": []}]},
"execution": {"tasks": [
{"id": "right", "runtimeInSeconds": 1200}, {"id": "split", "runtimeInSeconds": 600.0},
{"id": "=left", "runtimeInSeconds": 3600}]}}}"#;

const WF_1_2: &str = r#"{"schemaVersion": "1.2", "workflow": {"jobs": [
{"name": "split", "id": "ID1", "runtime": 600}, {"name": "=left", "runtime": 3600, "parents": ["split"]},
{"name": "right", "runtime": 1200, "runtimeInSeconds": 1200, "parents": ["split"]}]}}"#;

/// Nothing is left to chance, and one order finds the grid idle.
const TWO_PROVIDERS: &str = r#"
orders = 1
eval-episodes = 1
jitter = 0
loss = 0
downtime = 0
delay = "10us"
provider = [{ name = "fast", speed = 2, price = 6 }, { name = "slow", speed = 1, price = 1 }]
"#;

fn policies(sandbox: &Sandbox, arguments: &str) -> Vec<Value> {
    sandbox.json(&format!("compare market {arguments}"))["policies"].as_array().unwrap().clone()
}

#[test]
fn one_order_in_three_formats_costs_what_was_worked_by_hand() {
    for (index, text) in [ORDER, WF_1_5, WF_1_2].into_iter().enumerate() {
        let sandbox = Sandbox::new();
        sandbox.write("grid.toml", TWO_PROVIDERS);
        sandbox.write("order, one", text);
        sandbox.write("both.toml", format!("workflow = [\"order, one\"]\n{TWO_PROVIDERS}"));
        let arguments = "--config both.toml --policies heft,cheapest,contract-net --budget 3.7 --out out";
        // HEFT takes 2,100 s and costs 3.5 + 1/3. By 3,150 s, only `split` can move to the slow provider too.
        for (policy, (seconds, cost, met)) in policies(&sandbox, arguments).iter().zip([
            (2100.0, 3.5 + 1.0 / 3.0, 0.0),
            (5400.0, 1.5, 0.0),
            (2400.0, 3.5, 1.0),
        ]) {
            assert!((metric(policy, "mean_makespan") - seconds).abs() < 0.01, "{index}: {policy}");
            assert!((metric(policy, "mean_cost") - cost).abs() < 1e-9 && metric(policy, "sla_met") == met, "{policy}");
        }
        assert!(sandbox.text("out/slas.csv").contains(",'=left,fast,kept,"));
    }
}

#[test]
fn an_order_that_cannot_be_met_is_declined_with_the_reason_and_counts_as_not_met() {
    let sandbox = Sandbox::new();
    sandbox.write("grid.toml", TWO_PROVIDERS);
    for (terms, reason) in [("deadline = \"30m\"", "deadline"), ("budget = 3", "budget")] {
        sandbox.write("order.toml", format!("{terms}\n{ORDER}"));
        let result = &policies(
            &sandbox,
            &format!("--config grid.toml --workflow order.toml --policies contract-net --out {reason}"),
        )[0];
        let counts = ["sla_met", "declined", "tasks_submitted", "tasks_completed"].map(|name| metric(result, name));
        assert_eq!(counts, [0.0, 1.0, 3.0, 0.0]);
        assert!(sandbox.text(&format!("{reason}/orders.csv")).contains(&format!(",order,declined,{reason},")));
    }
}

#[test]
fn terms_that_the_idle_grid_cannot_meet_get_a_note_with_what_it_can() {
    let sandbox = Sandbox::new();
    sandbox.write("grid.toml", TWO_PROVIDERS);
    sandbox.write("order.toml", ORDER);
    let notes = |terms: &str| {
        let arguments = format!("compare market --config grid.toml --workflow order.toml --policies heft {terms}");
        String::from_utf8(crate::support::finish(&mut sandbox.command(&arguments)).stderr).unwrap()
    };
    assert!(notes("--budget 3 --deadline 3000").contains("costs 3.5"));
    assert!(notes("--deadline 30m").contains("promised in 2100"));
    assert!(!notes("--budget 3.7").contains("decline"));
}

#[test]
fn the_default_terms_can_be_met_for_wide_workflows_and_for_brief_ones() {
    let sandbox = Sandbox::new();
    for (tasks, unit) in [(150, 60.0), (10, 0.05)] {
        let task = |task: u32| format!("[[task]]\nname = \"{task}\"\nruntime = {}\n", unit * f64::from(1 + task % 9));
        sandbox.write("order.toml", (0..tasks).map(task).collect::<String>());
        let arguments = "--workflow order.toml --policies contract-net --eval-episodes 1 --load 0.02";
        assert!(metric(&policies(&sandbox, arguments)[0], "sla_met") > 0.7, "{tasks}");
    }
}

#[test]
fn the_simple_rules_find_the_few_fast_providers_of_a_large_grid() {
    let sandbox = Sandbox::new();
    sandbox.write("order.toml", ORDER);
    let providers = "provider = [{ speed = 1, price = 0, count = 200 }, { speed = 3, price = 9, count = 2 }]";
    sandbox.write("grid.toml", format!("orders = 1\njitter = 0\nloss = 0\ndowntime = 0\n{providers}"));
    for policy in policies(&sandbox, "--config grid.toml --workflow order.toml --policies heft,fastest --domains 101") {
        assert!((metric(&policy, "mean_makespan") - 1400.0).abs() < 10.0, "{policy}");
    }
}

#[test]
fn a_faulty_order_gets_a_message_that_names_the_task() {
    let sandbox = Sandbox::new();
    let cases = [
        (ORDER.replace("600", "600\nparents = [\"right\"]"), ":2: task \"split\" depends on itself"),
        (ORDER.replace("[\"split\"]", "[\"spilt\"]"), ":6: task \"=left\" has the parent \"spilt\""),
        (ORDER.replace("runtime = 1200.0", ""), ":11: task \"right\" needs a runtime"),
        (ORDER.replace("1200.0", "-1"), ":11: task \"right\" has a run time of -1"),
        (ORDER.replace("600", "600\ntype = \"fpga\""), "task \"split\" needs the type \"fpga\", which no provider"),
        (ORDER.replace("right", "split"), ":11: there are two tasks named \"split\""),
        (format!("min-quality = 7\n{ORDER}"), ":1: a minimum is from 0 to 1"),
        (WF_1_5.replace("\"runtimeInSeconds\": 1200", "\"x\": 0"), ":5: task \"right\" has no runtimeInSeconds"),
        (WF_1_5.replace("\"children\": []", "\"children\": [\"split\"]"), ":3: task \"split\" depends on itself"),
        (WF_1_5.replace("[\"=left\", ", "[\"lost\", "), ":3: task \"split\" has the child \"lost\""),
        (WF_1_5[..200].to_owned(), ":4: not WfFormat: EOF"),
        (String::new(), ":1: there is no task"),
    ];
    for (text, message) in cases {
        sandbox.write("order", text);
        sandbox.fails("train market --workflow order", 2, message);
    }
}

#[test]
fn providers_that_are_all_alike_meet_the_default_terms() {
    let sandbox = Sandbox::new();
    sandbox.write("alike.toml", "provider = [{ speed = 1, price = 1, count = 16 }]");
    assert!(metric(&policies(&sandbox, "--config alike.toml --policies contract-net")[0], "sla_met") > 0.8);
}

#[test]
fn reputation_at_least_halves_the_violations_of_overpromising_agents() {
    let sandbox = Sandbox::new();
    let [with, without] = ["", "--no-reputation"]
        .map(|flag| policies(&sandbox, &format!("--policies contract-net --overpromising 0.2 {flag}")).remove(0));
    assert!(2.0 * metric(&with, "violated") < metric(&without, "violated"), "{with} {without}");
    assert!(metric(&with, "sla_met") > metric(&without, "sla_met"));
}

#[test]
fn learned_prices_beat_the_best_fixed_price_under_demand_that_they_were_not_trained_on() {
    let sandbox = Sandbox::new();
    sandbox.json("train market --workers 16 --steps 50000 --eval-every 1000 --eval-episodes 1 --out run");
    let compared = policies(&sandbox, "--policies run,best-fixed-price --eval-episodes 10");
    assert!(metric(&compared[0], "seller_earned") > 1.1 * metric(&compared[1], "seller_earned"), "{compared:?}");
}

/// Reads one expression by the grammar of FIPA's SC00070, as a word, a string or a list of them.
fn expression<'t>(text: &mut &'t str) -> Vec<&'t str> {
    *text = text.trim_start();
    if let Some(rest) = text.strip_prefix('(') {
        let mut items = Vec::new();
        *text = rest;
        while !text.trim_start().starts_with(')') {
            let start = text.trim_start();
            expression(text);
            items.push(&start[..start.len() - text.len()]);
        }
        *text = &text.trim_start()[1..];
        return items;
    }
    let end = text.strip_prefix('"').map_or(text.find([' ', '(', ')']), |rest| Some(rest.find('"')? + 2)).unwrap();
    *text = &text[end..];
    Vec::new()
}

#[test]
fn the_conversation_is_acl_and_has_the_whole_contract_net() {
    let sandbox = Sandbox::new();
    let arguments =
        "--policies contract-net --conversation --eval-episodes 1 --orders 30 --loss 0.05 --uptime 3h --out out";
    let (result, text) = (policies(&sandbox, arguments), sandbox.text("out/conversation.acl"));
    assert_eq!(text.lines().count() as f64, metric(&result[0], "messages"));
    let standard = ["sender", "receiver", "content", "ontology", "protocol", "conversation-id", "reply-by"];
    let mut performatives = BTreeSet::new();
    for mut line in text.lines() {
        let parts = expression(&mut line);
        assert!(line.is_empty() && parts.len() % 2 == 1 && parts[2].starts_with("(agent-identifier :name "));
        for [name, value] in parts[1..].as_chunks().0 {
            assert!(standard.contains(&&name[1..]) || name.starts_with(":X-"), "{name}");
            assert!(*name != ":reply-by" || (value.len() == 19 && &value[8..9] == "T" && value.ends_with('Z')));
        }
        performatives.insert(parts[0]);
    }
    let expected = "accept-proposal cancel cfp confirm failure inform not-understood propose query-ref refuse \
                    reject-proposal request";
    assert_eq!(performatives, expected.split(' ').collect());
    assert!(text.contains("-round-1 ") && text.contains("(reason too-dear "));
    let is_answer = |line: &str| {
        line.starts_with("(inform :sender (agent-identifier :name resource-") && line.contains("((cancelled ")
    };
    assert!(text.lines().any(is_answer));
}
