//! Seeded mutations of every kind of file, through loading and an evaluation. `DIVIDEND_FUZZ` sets their number.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::AtomicBool;

use dividend::engine::{Cluster, Rng, stream};
use dividend::live::{Subject, decide};
use dividend::run::{Driver, evaluate};
use rand::RngExt;

use crate::support::Sandbox;

const TOKENS: &str = "0~-1~1e308~1e-320~nan~inf~99999999999999999999~1e9~0.0001~\"~\n~\r~,~;~|~\t~ ~#~[~]~{~}~=~:~-~.~é~日\
                      ~\u{feff}~\0~null~[[~true~G~o~---~1-00:00:00~2024-02-30~4294967296";

fn mutate(sample: &[u8], rng: &mut Rng) -> Vec<u8> {
    let (mut bytes, tokens) = (sample.to_vec(), Vec::from_iter(TOKENS.split('~')));
    for _ in 0..rng.random_range(1..4) {
        let start = rng.random_range(0..=bytes.len());
        let end = bytes.len().min(start + rng.random_range(0..1usize << 5));
        let is_in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'.';
        let word = start - bytes[..start].iter().rev().take_while(is_in_word).count()
            ..start + bytes[start..].iter().take_while(is_in_word).count();
        let token = tokens[rng.random_range(0..tokens.len())].bytes().collect();
        let (range, new): (_, Vec<u8>) = match rng.random_range(0..8) {
            0 => (start..end, Vec::new()),
            1 => (start..start, bytes[start..end].to_vec()),
            2 => (start..end, (start..end).map(|_| rng.random()).collect()),
            3 => (start..start, token),
            4 if rng.random() => (start..bytes.len(), Vec::new()),
            _ => (word, token),
        };
        bytes.splice(range, new);
    }
    bytes
}

/// Writes mutations of `sample` to `file`. `read` must accept the sample, and must never panic.
fn fuzz(file: &Path, sample: &[u8], mut read: impl FnMut() -> dividend::Result<()>) {
    std::fs::write(file, sample).unwrap();
    read().unwrap_or_else(|error| panic!("the sample is refused: {error}"));
    for case in 0..std::env::var("DIVIDEND_FUZZ").map_or(150, |cases| cases.parse().unwrap()) {
        let bytes = mutate(sample, &mut stream(sample.len() as u64, "fuzz", case));
        std::fs::write(file, &bytes).unwrap();
        assert!(catch_unwind(AssertUnwindSafe(&mut read)).is_ok(), "{file:?}, case {case}: {}", bytes.escape_ascii());
    }
    std::fs::write(file, sample).unwrap();
}

/// A copy of a stored run.
fn stored(sandbox: &Sandbox, name: &str) -> std::path::PathBuf {
    let run = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/1").join(name);
    sandbox.copy(&run, name);
    sandbox.path(name)
}

#[test]
fn no_input_file_causes_a_panic() {
    let swf = "; Version: 2\n1 0 5 90 4 -1 -1 4 600 2048 1 1 1 -1 1 -1 -1 -1\n2 30 5 45 2 -1 100 2 -1 -1 0 1 1 -1 1 -1 -1 -1\n";
    let sacct = "JobID|Submit|Elapsed|NCPUS|ReqMem|AllocTRES|Timelimit|State\n1|2024-02-01T10:00:00|1-02:03:04|4|2Gc||10:00|FAILED\n\
                 1.0|2024-02-01T10:00:00|00:03|4|||10:00|FAILED\n2|2024-02-01T11:00:00|03:04|2K|0n|cpu=2,mem=5G|UNLIMITED|COMPLETED\n";
    let order = "deadline = \"1h\"\nbudget = 9.5\nmin-quality = 0.5\nweights = { time = 2, price = 1 }\n[[task]]\nname = \"a\"\n\
                 runtime = 60\ntype = \"gpu\"\n[[task]]\nname = \"b\"\nruntime = \"2m\"\nparents = [\"a\"]\n";
    let market = "orders = 3\nload = 0.2\nloss = 0.1\ndelay = 0.5\njitter = 0.1\nslack = 2\nuptime = 900\ndowntime = 60\n\
                  provider = [{ speed = 2, price = 3, count = 2, quality = 0.9, domain = 1, overpromise = 1.5 }]\n";
    let samples = [
        ("ps-best", "map", "type octile\nheight 3\nwidth 4\nmap\n..@.\n.T..\n....\n"),
        ("ps-best", "map", "o---o---o\n| G     |\no   o---o\n| S     |\no---o---o\n"),
        ("ps-best", "map", "#####\n#..G#\n#.#.#\n#####\n"),
        ("sarsa", "trace", swf),
        ("sarsa", "trace", sacct),
        (
            "sarsa",
            "trace",
            "Log\nsubmit;runtime;cpus;mem;limit\n13/02/2024 10:00;1,5;2;512M;60\n14/02/2024 11:00;1.200;1;2;\n",
        ),
        ("evolution", "trace", "vmid,cpu,memory,time,type\n1,2,4,0,0\n2,8,64,5,0\n1,2,4,9,1\n3,1,2,12,0\n"),
        ("evolution", "trace", "cpu,mem,at,lt\n2,4,0,30\n4,16,7.5,\n1,1,9,2\n"),
        ("evolution", "cluster", "cpu1,ram1,cpu2,ram2\n16,32,16,32\n8,16,0,0\n"),
        ("evolution", "cluster", "[[host]]\nnodes = [[16, 32], [8, 64]]\ncount = 2\nmodel = \"DL360G7\"\n"),
        ("pricing", "workflow", order),
        ("pricing", "workflow", crate::market::WF_1_5),
        ("pricing", "config", market),
        (
            "sarsa",
            "config",
            "load = 0.5\nreport-every = \"9m\"\n[[resource]]\ncpu = 4\nmem = 8\ncount = 2\nuptime = \"3h\"\n",
        ),
    ];
    for (name, flag, sample) in samples {
        let sandbox = Sandbox::new();
        let (mut run, file) = (stored(&sandbox, name), sandbox.path("input"));
        let flags = [(flag.to_owned(), file.display().to_string())];
        if flag == "map" {
            sandbox.write("input", sample);
            run = sandbox.path(sandbox.json("train maze --map input")["out"].as_str().unwrap());
        }
        let (config, flags) = if flag == "config" { (Some(&*file), &[][..]) } else { (None, &flags[..]) };
        fuzz(&file, sample.as_bytes(), || evaluate(&run, config, flags, |_| ()).map(drop));
    }
}

#[test]
fn no_damage_to_a_stored_run_causes_a_panic() {
    let (sandbox, cluster, interrupt) = (Sandbox::new(), Cluster::local(), AtomicBool::new(false));
    for name in ["ps-best", "q-learning", "sarsa-paper", "evolution", "dqn", "pricing"] {
        let run = stored(&sandbox, name);
        let [policy, checkpoint] = ["policy.safetensors", "checkpoint.bin"].map(|file| run.join(file));
        fuzz(&policy, &std::fs::read(&policy).unwrap(), || evaluate(&run, None, &[], |_| ()).map(drop));
        fuzz(&checkpoint, &std::fs::read(&checkpoint).unwrap(), || {
            Driver::new(&cluster, &interrupt, |_| ()).resume(&run, &[]).map(drop)
        });
    }
}

/// The magic word and the version, which come before a checkpoint's blocks.
const PREAMBLE: usize = 12;

fn blocks_of(checkpoint: &[u8]) -> Vec<Vec<u8>> {
    let mut rest = &checkpoint[PREAMBLE..];
    let next = || {
        let length = u64::from_le_bytes(rest.split_off(..8)?.try_into().unwrap()) as usize;
        Some(rest.split_off(..length + 8)?[..length].to_vec())
    };
    std::iter::from_fn(next).collect()
}

/// A checkpoint of these blocks, with hashes that match.
fn sealed(preamble: &[u8], blocks: &[Vec<u8>]) -> Vec<u8> {
    let (mut file, mut hash) = (preamble.to_vec(), 0);
    for block in blocks {
        hash = xxhash_rust::xxh3::xxh3_64_with_seed(block, hash);
        file.extend([&(block.len() as u64).to_le_bytes(), &block[..], &hash.to_le_bytes()].concat());
    }
    file
}

/// Each stored run is mutated as its release wrote it, which reaches the migrations, and as today's code writes it.
#[test]
fn any_state_behind_a_matching_hash_is_resumed_or_refused() {
    let (sandbox, cluster, interrupt) = (Sandbox::new(), Cluster::local(), AtomicBool::new(false));
    let stored_runs = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/1")).unwrap();
    let names = stored_runs.map(|run| run.unwrap().file_name().into_string().unwrap());
    let cases = std::env::var("DIVIDEND_FUZZ").map_or(24, |cases| cases.parse().unwrap());
    let (mut panics, mut refused, mut resumed) = (Vec::new(), 0, 0);
    for name in names.filter(|name| name != "dispatch") {
        let run = stored(&sandbox, &name);
        // Python takes long to start.
        let cases = if name.starts_with("gym") { cases / 10 } else { cases };
        if name.starts_with("gym") && crate::gym::with_gymnasium().is_none() {
            continue;
        }
        let resume = |checkpoint: &[u8]| {
            std::fs::write(run.join("checkpoint.bin"), checkpoint).unwrap();
            // Otherwise a change to the config in the header would be refused before the state is read.
            let _ = std::fs::remove_file(run.join("config.toml"));
            let flags = [("threads", "1"), ("time-limit", "5s")];
            let flags = flags.map(|(name, value)| (name.to_owned(), value.to_owned()));
            Driver::new(&cluster, &interrupt, |_| ()).resume(&run, &flags).map(drop)
        };
        let old = std::fs::read(run.join("checkpoint.bin")).unwrap();
        resume(&old).unwrap();
        for (form, sample) in [("stored", old), ("migrated", std::fs::read(run.join("checkpoint.bin")).unwrap())] {
            assert!(sealed(&sample[..PREAMBLE], &blocks_of(&sample)) == sample);
            for case in 0..cases {
                let (mut blocks, rng) = (blocks_of(&sample), &mut stream(0, &name, case));
                let block = &mut blocks[case as usize % blocks_of(&sample).len()];
                // Most changes of length are refused at once, so half of the cases change one byte.
                match rng.random_range(0..2 * block.len().max(1)) {
                    place if place < block.len() => block[place] = rng.random(),
                    _ => *block = mutate(block, rng),
                }
                match catch_unwind(AssertUnwindSafe(|| resume(&sealed(&sample[..PREAMBLE], &blocks)))) {
                    Ok(Ok(())) => resumed += 1,
                    Ok(Err(error)) => {
                        assert!(!error.to_string().contains("hash"), "{error}");
                        refused += 1;
                    }
                    Err(_) => panics.push(format!("{name}, {form}, case {case}")),
                }
            }
        }
    }
    assert!(panics.is_empty() && refused > 0 && resumed > 0, "{refused} refused, {resumed} resumed, {panics:?}");
}

#[test]
fn no_request_causes_a_panic() {
    let report =
        r#"{"resources": [{"cpu": 4, "mem": 8, "cpu_used": 1, "jobs": 2}, {"cpu": 2, "present": true}], "queue": 3}"#;
    let samples = [
        ("ps-best", r#"{"x": 1, "y": 1, "id": 7}"#.to_owned()),
        ("sarsa", format!("{report}\n{{\"job\": {{\"cpu\": 1, \"mem\": 2, \"limit\": 60}}}}\n{{\"job\": {{}}}}\n")),
        ("sarsa-paper", format!("{report}\n{{\"job\": {{}}, \"is_arriving\": false}}\n")),
        ("evolution", "{\"id\": 1, \"cpu\": 2, \"mem\": 64}\n{\"cpu\": 1, \"mem\": 2, \"host\": 0, \"node\": 1}\n{\"release\": 1}".to_owned()),
    ];
    for (name, sample) in samples {
        let sandbox = Sandbox::new();
        let (run, file) = (stored(&sandbox, name), sandbox.path("requests"));
        let streams = || (std::fs::File::open(&file).unwrap(), std::io::sink());
        fuzz(&file, sample.as_bytes(), || decide(Subject::Run(&run), None, &[], streams(), |_| ()));
    }
}

#[test]
fn input_past_a_limit_is_refused_within_a_cap_on_memory_and_time() {
    let sandbox = Sandbox::new();
    sandbox.write("deep.json", format!("{{\"workflow\": {{\"tasks\": [{{\"runtime\": {}", "[".repeat(1_000_000)));
    sandbox.write("deep.toml", format!("size = {}", "[".repeat(1_000_000)));
    sandbox.write("many.toml", "provider = [{ speed = 1, price = 1, count = 9223372036854775807 }]");
    sandbox.write("wide.map", "type octile\nheight 99999999999\nwidth 99999999999\nmap\n..\n");
    std::fs::File::create(sandbox.path("huge")).unwrap().set_len(1 << 40).unwrap();
    // Gzip members may follow each other, so a gigabyte is quickly made.
    let bomb = |name: &str, head: &str, unit: &str, mebibytes: usize| {
        let packed = |text: &str| {
            let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            std::io::Write::write_all(&mut packer, text.as_bytes()).unwrap();
            packer.finish().unwrap()
        };
        sandbox.write(name, [packed(head), packed(&unit.repeat((1 << 20) / unit.len())).repeat(mebibytes)].concat());
    };
    bomb("commas", "", ",", 1000);
    bomb("header", "cpu,mem", ",", 15);
    bomb("rows", "cpu,mem\n", "1,1\n", 1000);
    bomb("quoted", "cpu,mem\n", &format!("\"\n\"{}", ",".repeat(1021)), 200);
    bomb("tasks.json", "{\"workflow\": {\"tasks\": [", "{},", 60);
    bomb("list.toml", "host = [", "1,", 15);
    let cases = [
        ("train vms --trace commas", "commas:1: longer than the limit"),
        ("train vms --trace header", "no header"),
        ("train vms --trace rows", "too large for the limit of 1.0 GiB of memory"),
        ("train jobs --trace rows", "too large for the limit"),
        ("dispatch rows", "too large for the limit"),
        ("train vms --trace quoted", "longer than the limit"),
        ("train market --workflow tasks.json", "too large for the limit"),
        ("train vms --cluster list.toml", "too large for the limit"),
        ("train market --workflow deep.json", "recursion limit"),
        ("train market --workflow deep.toml", "recurs"),
        ("train maze --config deep.toml", "recurs"),
        ("train vms --cluster deep.toml", "recurs"),
        ("train market --config many.toml", "at most 100000"),
        ("train maze --map wide.map", "wide.map"),
        ("train jobs --trace huge", "larger than the limit"),
        ("train vms --trace huge", "larger than the limit"),
        ("dispatch huge", "larger than the limit"),
    ];
    for (arguments, message) in cases {
        let mut capped = sandbox.program("sh");
        capped.args([
            "-c",
            &format!("ulimit -v 1000000; ulimit -t 20; exec \"$0\" {arguments}"),
            crate::support::BINARY,
        ]);
        crate::support::assert_fails(&mut capped, 2, message);
    }
}
