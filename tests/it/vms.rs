use dividend::engine::{Rng, stream};
use dividend::env::vms::{
    Episode, Flat, Heuristic, Host, Hosts, Placer, Placing, Reward, Rules, Scenario, Size, Trace, View,
};
use dividend::env::{Mdp, Sight};
use proptest::prelude::*;
use rand::RngExt;

use crate::support::{Sandbox, metric, seeded};

const RULES: Rules = Rules { split_above: 32.0, min_cpu: 1.0, releases: true };
const EVENTS: &str =
    "vmid,cpu,memory,time,type\na,10,16,0,0\nb,25,64,3600,0\na,10,16,5400,1\nc,50,32,7200,0\nd,100,64,9000,0\n";
const LIFETIMES: &str = "vmid,cpu,mem,at,lt\na,10,16,0,5400\nb,25,64,3600,\nc,50,32,7200,\nd,100,64,9000,\n";

fn trace(text: &str) -> dividend::Result<Trace> {
    Trace::parse(text, "vms".as_ref())
}

fn paper_hosts(count: usize, powers_off: bool) -> Hosts {
    Hosts::new(&Vec::from_iter((0..count).map(|index| Host::paper(index, vec![Size::new(50.0, 160.0); 2]))), powers_off)
}

fn play(scenario: &Scenario, placer: &mut dyn Placer) -> Episode {
    let mut episode = Episode::new(scenario, 0..scenario.requests());
    episode.play(scenario, placer, |_| ());
    episode
}

#[test]
fn energy_equals_a_worked_example() {
    // Host 0 is at 10% for an hour, and then at 35% and 25% for half an hour each. For the last half
    // hour it stays at 25%, while host 1 is at 50%. Then no host has room for the last VM.
    let first_host = 97.0 + (107.5 + 103.0 + 103.0) / 2.0;
    for (powers_off, second_host) in [(false, 2.0 * 93.7 + 116.0 / 2.0), (true, 116.0 / 2.0)] {
        let scenario = Scenario::new(paper_hosts(2, powers_off), trace(EVENTS).unwrap(), RULES).unwrap();
        let outcome = play(&scenario, &mut Heuristic::FirstFit).outcome(&scenario);
        assert_eq!((outcome.placed, outcome.allocated, scenario.placed_bound(0)), (3, [0.375, 0.15], 4));
        assert!((outcome.joules / 3600.0 - (first_host + second_host)).abs() < 1e-9, "{outcome:?}");
    }
}

#[test]
fn the_reward_is_the_papers_and_the_last_request_is_a_cut() {
    let vms = trace("cpu,mem\n10,8\n20,8\n8,8\n8,8\n8,8\n8,8\n8,8\n8,8\n8,8\n8,8\n").unwrap();
    let scenario = Scenario::new(paper_hosts(2, false), vms, RULES).unwrap();
    let (mdp, mut sight, rng) =
        (Flat { scenario: &scenario, reward: Reward::Adaptive }, Sight::default(), &mut stream(0, "test", 0));
    let mut episode = Episode::new(&scenario, 0..2);
    let [first, second] = [0, 1].map(|node| mdp.step(&mut episode, node, rng, &mut sight));
    assert!(
        (first.reward - (1.0 - 0.1 / 2.0 + 0.05)).abs() < 1e-6
            && (second.reward - (1.0 + 0.2 / 10.0 + 0.15)).abs() < 1e-6
    );
    assert_eq!([first.is_cut_off, first.has_ended, second.is_cut_off, second.has_ended], [false, false, true, false]);
}

#[test]
fn each_heuristic_picks_its_own_node() {
    let vms = trace("cpu,mem\n30,8\n10,8\n45,8\n5,8\n4,8\n").unwrap();
    let scenario = Scenario::new(paper_hosts(5, false), vms, RULES).unwrap();
    let mut episode = Episode::new(&scenario, 0..5);
    [1, 2, 4, 5].into_iter().for_each(|node| scenario.place(&mut episode, node));
    let rules =
        [Heuristic::FirstFit, Heuristic::BestFit, Heuristic::WorstFit, Heuristic::NumaBalanced, Heuristic::LeastPower];
    assert_eq!(rules.map(|mut rule| rule.choose(&scenario.view(&episode).unwrap())), [0, 4, 0, 5, 3]);
}

#[test]
fn all_forms_of_a_trace_read_alike_and_oddities_are_counted() {
    let clean = trace(EVENTS).unwrap();
    assert_eq!(trace(LIFETIMES).unwrap(), clean);
    assert_eq!(trace(&EVENTS.replace("vmid", "id").replace("time", "timestamp")).unwrap(), clean);
    assert_eq!(
        trace(&format!("March\r\n\r\n{}", EVENTS.replace(',', ";").replace('\n', "\r\n").to_uppercase())).unwrap(),
        clean
    );

    let odd =
        trace(&format!("{EVENTS}x,,,9001,1\nb,1,1,9002,0\nb,1,1,9003,1\ne,500,1,10,0\nf,0.5,1,9004,0\n")).unwrap();
    assert_eq!((odd.vms[2].end, odd.vms[5].end), (Some((9003.0, 6)), None));
    let notes = Scenario::new(paper_hosts(1, false), odd, RULES).unwrap().notes().join("\n");
    let expected = [
        "1 out of time order, which were sorted (first at line 10)",
        "1 deleting an unknown VM",
        "1 repeating the id",
        "1 of 7 VMs, which fit on no host",
        "1 of 7 VMs, which have fewer cores",
    ];
    assert!(expected.iter().all(|note| notes.contains(note)), "{notes}");

    let faults = [
        (EVENTS.replace("25", "-25"), "vms:3: \"-25\" in column `cpu` is not a size above 0"),
        (EVENTS.replace("5400,1", "5400,2"), "vms:4: \"2\" in column `type`"),
        (LIFETIMES.replace("5400", "-1"), "vms:2: \"-1\" in column `lt`"),
        (EVENTS.replace("type", "kind"), "vms:1: no column `type` or `lt`"),
        ("cpu,mem\n#DIV/0!,4\n".to_owned(), "vms:2: \"#DIV/0!\" in column `cpu`"),
        (LIFETIMES.replace(",at,", ",when,"), "vms:1: no column `time`"),
        (EVENTS[..EVENTS.len() - 8].to_owned(), "vms:6: the file is cut off"),
    ];
    faults.iter().for_each(|(text, message)| {
        assert!(trace(text).unwrap_err().to_string().starts_with(message), "{:?}", trace(text))
    });
}

#[test]
fn no_time_in_a_trace_is_ignored_in_silence() {
    let clean = trace("vmid,cpu,mem,at,lt\n0,4,8,0,50\n1,2,8,60,\n").unwrap();
    let forms = [
        "vmId,priority,cores,memory,starttime,endtime\n0,0,4,8,0,50\n1,0,2,8,60,NULL\n",
        "vmid,cpu,mem,arrival,lifetime,type\n0,4,8,0,50,0\n1,2,8GB,60,,1\n",
        "vmid,cpu,mem,at,lt\n0,4,8,1970-01-01 00:00:00,50\n1,2,8,1970-01-01 00:01:00,\n",
        "vmid,cpu,mem,time,type,duration\n0,4,8,0,0,9\n0,4,8,50,1,9\n1,2,8,60,0,9\n",
        "vmid,cpu,mem,at,lt\n0,4,8,0,50\n1,2,8,60,\nTotal,6,16\n",
    ];
    forms.iter().for_each(|text| assert_eq!(trace(text).unwrap().vms, clean.vms, "{text}"));
    assert!(trace("cpu,mem,born,died\n4,8,0,50\n").unwrap().notes[0].contains("not used: born, died"));
    let faults = [
        ("cpu,mem,start,end\n4,8,45301.25,45302\n", "vms:1: the submit times look like a spreadsheet's day numbers"),
        ("cpu,mem,start,end\n4,8,50,0\n", "vms:2: this VM ends before it starts"),
        ("cpu,mem,at,lt\n4,8,01/02/2024,5\n", "vms:2: \"01/02/2024\" may have the day or the month first"),
    ];
    crate::support::assert_refused(trace, &faults);
}

#[test]
fn a_row_of_totals_is_no_host() {
    let parse = |last: &str| Host::parse_all(&format!("name,cpu1,ram1\na,16,32\nb,8,8\n{last}"), "c".as_ref());
    assert!(["Total,24,40", "SUM:,24,40", "Total (2 hosts),24,40"].iter().all(|last| parse(last) == parse("")));
    assert!(parse(",24,40").unwrap_err().to_string().starts_with("c:4: this row is the sum"));
    assert_eq!(parse("totality,24,40").unwrap().len(), 3);
}

#[test]
fn ids_that_differ_only_in_their_last_digits_are_different_vms() {
    let requests = "{\"id\": 100000000000000000001, \"cpu\": 1, \"mem\": 1}\n\
        {\"id\": 100000000000000000002, \"cpu\": 1, \"mem\": 1}\n{\"id\": \"\\u0061\", \"cpu\": 1, \"mem\": 1}\n\
        {\"release\": \"a\"}\n{\"release\": 100000000000000000002}\n{\"release\": 100000000000000000003}\n";
    let (subject, mut answers) = (dividend::live::Subject::Named("vms", "first-fit"), Vec::new());
    dividend::live::decide(subject, None, &[], (requests.as_bytes(), &mut answers), |_| ()).unwrap();
    let are_errors = Vec::from_iter(str::from_utf8(&answers).unwrap().lines().map(|line| line.contains("error")));
    assert_eq!(are_errors, [false, false, false, false, false, true]);
}

#[test]
fn a_cluster_reads_from_toml_or_a_table() {
    let parse = |text: &str| Host::parse_all(text, "c".as_ref());
    let table = parse("CPU1,RAM1,CPU2,RAM2\n16,32,32,64\n16,32,32,64\n8,8,0,0\n").unwrap();
    assert_eq!(
        parse("[[host]]\nnodes = [[16, 32], [32, 64]]\ncount = 2\n[[host]]\nnodes = [[8, 8]]\nmodel = 'dl360g7'\n")
            .unwrap(),
        table
    );
    assert_eq!(
        parse("[[host]]\nnodes = [[1, 1]]\nwatts = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]\n").unwrap()[0].power[7],
        7.0
    );
    for (text, message) in [
        ("cpu1,ram1\n4,8\n4,-8\n", "c:3: a host needs"),
        ("\n[[host]]\nnodes = []\n", "c:2: a host needs"),
        ("[[host]]\nnode = 1\n", "c:2: unknown field"),
    ] {
        assert!(parse(text).unwrap_err().to_string().starts_with(message), "{:?}", parse(text));
    }
}

#[test]
fn the_default_learner_beats_first_fit_on_a_larger_cluster_too_and_can_save_energy() {
    let sandbox = Sandbox::new();
    let train = |flags: &str| {
        sandbox.json(&format!("train vms --power-off --workers 2 --steps 4e6 --interval-steps 20000 {flags}"))
    };
    let trained = train("--out run");
    assert_eq!(sandbox.json("eval run")["metrics"], trained["metrics"]);
    train("--energy-weight 30 --out thrifty");
    for hosts in [5, 12] {
        let comparison = sandbox.json(&format!("compare vms --policies first-fit,run,thrifty --hosts {hosts}"));
        let each = |name| [0, 1, 2].map(|policy| metric(&comparison["policies"][policy], name));
        let (placed, energy) = (each("placed"), each("shared_kwh"));
        assert!(placed[0] < placed[1] && placed[1] < each("placed_bound")[1] && energy[2] < energy[1], "{comparison}");
    }
}

#[test]
fn evolution_shares_a_generation_among_its_workers_who_send_only_seeds_and_scores() {
    let sandbox = Sandbox::new();
    let trained = sandbox.json("train vms --workers 16 --rounds 4 --out run");
    let count = |key: &str| trained[key].as_u64().unwrap();
    assert_eq!((count("steps"), count("span_steps")), (4 << 19, 4 << 15));
    // Eight bytes for a pair of episodes, and a count from each worker in each round.
    assert!(count("bytes_up") <= 4 * count("episodes") + 8 * 16 * 4, "{trained}");
    let comparison = sandbox.json("compare vms --policies first-fit,run");
    let [rival, learned] = [0, 1].map(|policy| metric(&comparison["policies"][policy], "placed"));
    assert!(rival < learned, "{comparison}");
}

#[test]
fn a_flat_policy_fits_its_own_cluster_only() {
    let sandbox = Sandbox::new();
    let trained = sandbox
        .json("train vms --algo dqn --hidden 8 --batch 16 --steps 1000 --no-release --eval-episodes 5 --out run");
    assert!(
        metric(&trained, "loss") > 0.0
            && metric(&trained, "placed") < metric(&sandbox.json("eval run --no-release=false"), "placed")
    );
    sandbox.fails("eval run --hosts 6", 2, "of the size that it was trained on");
}

struct Anywhere(Rng);

impl Placer for Anywhere {
    fn choose(&mut self, view: &View) -> usize {
        let nodes: Vec<usize> = (0..view.hosts.capacity().len()).filter(|&node| view.fits(node)).collect();
        assert_eq!(nodes[0], view.first_fit);
        nodes[self.0.random_range(0..nodes.len())]
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn capacity_is_conserved_and_never_exceeded(
        hosts in prop::collection::vec(prop::collection::vec((8..40u32, 16..90u32), 1..5), 1..12),
        vms in prop::collection::vec((1..12u32, 1..48u32, 0..200u32, 0..100u32), 30..200),
        seed: u64,
    ) {
        let size = |cpu: u32, mem: u32| Size::new(cpu.into(), mem.into());
        let hosts: Vec<Host> = hosts.iter().map(|nodes| Host::paper(0, nodes.iter().map(|&(cpu, mem)| size(cpu, mem)).collect())).collect();
        let mut trace = Trace::of_lifetimes(vms.iter().map(|&(cpu, mem, at, lifetime)| (size(cpu, mem), at.into(), Some(lifetime.into()))).collect());
        trace.vms.iter_mut().for_each(|vm| vm.size = Size { cpu: vm.size.cpu.min(size(8, 0).cpu), mem: vm.size.mem.min(size(0, 16).mem) });
        let scenario = Scenario::new(Hosts::new(&hosts, false), trace.clone(), Rules { split_above: 9.0, ..RULES }).unwrap();
        let (hosts, mut placer) = (scenario.hosts(), Anywhere(stream(seed, "test", 0)));
        let (mut episode, mut placed) = (Episode::new(&scenario, 0..scenario.requests()), Vec::<usize>::new());
        while let Some(view) = scenario.view(&episode) {
            // What is free, worked out afresh from the VMs that are still alive.
            let mut free = hosts.capacity().to_vec();
            for (vm, &node) in trace.vms.iter().zip(&placed).filter(|(vm, _)| vm.end.unwrap().0 > trace.vms[placed.len()].at) {
                let nodes = if vm.size.mem > size(0, 9).mem { hosts.nodes_of(hosts.host_of(node)) } else { node..node + 1 };
                let count = nodes.len() as i32;
                free[nodes].iter_mut().for_each(|free| *free = Size { cpu: free.cpu - vm.size.cpu / count, mem: free.mem - vm.size.mem / count });
            }
            prop_assert!(free.iter().enumerate().all(|(node, &free)| view.occupancy.free(node) == free && free.holds(Size::default())));
            placed.push(placer.choose(&view));
            scenario.place(&mut episode, placed[placed.len() - 1]);
        }
        prop_assert!(placed.len() <= scenario.placed_bound(0));
    }
}
