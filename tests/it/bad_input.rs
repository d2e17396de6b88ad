use crate::support::{Sandbox, assert_fails};

/// Arguments, and what the message must say.
pub const CASES: &[(&str, &str)] = &[
    ("train maze --map ragged.txt", "ragged.txt:2: this row has 3 cells, not 4"),
    (
        "train maze --config misspelt.toml",
        "misspelt.toml:2: `episdes` is not a setting of maze (did you mean `episodes`?)",
    ),
    ("train maze --sise 11", "--sise"),
    ("train maze --size 5 --algo ps-v3 --workers 15", "this maze can hold 6"),
    ("train maze --goal 0,0", "--goal 0,0: 0,0 is inside a wall"),
    ("train maze --size 100000", "past the limit of 8192"),
    ("train maze --goal 500,1", "outside the 101×101 map"),
    ("train maze --map missing.map", "missing.map: No such file"),
    ("train maze --map /dev/zero", "longer than the limit"),
    ("train maze --size 2001 --algo ps-v4 --workers 4096", "GiB"),
    ("train maze --algo ps-v9", "expected one of ps-best, ps, ps-v1"),
    ("train maze --algo ps --workers 4", "ps is sequential"),
    ("train maze --algo ps-best --slip 0.1", "cannot learn where moves slip"),
    ("train maze --from 99,99", "nothing to learn"),
    ("train maze --steps 5 --episodes 5", "not both"),
    ("train maze --map ragged.txt --size 9", "not both"),
    ("train maze --workers 0", "at least 1"),
    ("train maze --decay nan", "expected a number"),
    ("train maze --time-limit soon", "expected a time"),
    ("train maze --config range.toml", "range.toml:3: lanes = 0: must be at least 1"),
    ("train maze --config broken.toml", "broken.toml:2:"),
    ("train jobs --config range.toml", "range.toml:1: this config is for \"maze\""),
    ("train jobs --config resource.toml", "resource.toml:1: [[resource]]: number 1: unknown field `ram`"),
    ("train jobs --load -1", "at least 0.01"),
    ("train jobs --trace one.csv", "at least two usable jobs"),
    ("train jobs --trace cut.gz", "the compressed file is cut off"),
    ("compare jobs --policies llf,lff", "`lff` is neither a run folder nor one of"),
    ("eval nowhere", "not a run folder"),
    ("resume nowhere", "not a run folder"),
];

pub fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("ragged.txt", "####\n#.G\n");
    sandbox.write("misspelt.toml", "size = 11\nepisdes = 5\n");
    sandbox.write("range.toml", "problem = 'maze'\n\nlanes = 0\n");
    sandbox.write("broken.toml", "size = 11\nalgo = ps\n");
    sandbox.write("resource.toml", "[[resource]]\ncpu = 4\nram = 8\n");
    sandbox.write("one.csv", "submit,runtime,cpus\n0,1,1\n");
    let mut gzipped = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    std::io::Write::write_all(&mut gzipped, &sandbox.bytes("log.csv")).unwrap();
    sandbox.write("cut.gz", &gzipped.finish().unwrap()[..5000]);
    sandbox
}

#[test]
fn bad_input_gets_one_message_and_status_2_and_leaves_nothing_behind() {
    let sandbox = sandbox();
    CASES.iter().for_each(|(arguments, message)| sandbox.fails(arguments, 2, message));
    assert!(!sandbox.path("runs").exists() && !sandbox.path("nowhere").exists());
}

#[test]
fn a_launcher_that_does_not_match_the_build_is_refused() {
    let message = if cfg!(feature = "mpi") { "use the launcher of the MPI" } else { "this build has no MPI" };
    let sandbox = Sandbox::new();
    let foreign = || {
        let mut command = sandbox.command("train maze --size 11 --rounds 1 --json");
        command.env("PMIX_SIZE", "4");
        command
    };
    assert_fails(&mut foreign(), 2, message);
    assert_eq!(crate::support::json_of(foreign().env("DIVIDEND_LAUNCH", "alone"))["ranks"], 1);
    if !cfg!(feature = "mpi") {
        assert_fails(Sandbox::new().command("train maze").env("PMI_ID", "1"), 2, message);
    }
}

#[test]
fn flags_override_a_config_and_displace_its_rivals() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("elsewhere")).unwrap();
    sandbox.write("elsewhere/m.txt", "....\n....\n");
    sandbox.write(
        "elsewhere/c.toml",
        "\u{feff}map = 'm.txt'\r\ngoal = [1, 1]\r\nStep_Cap = 50\r\nepisodes = 10\r\nseed = 4\r\n",
    );
    let result = sandbox.json("train maze --config elsewhere/c.toml --steps 1_000 --out run");
    assert_eq!((&result["steps"], &result["seed"]), (&1000.into(), &4.into()));
    assert!(["step-cap = 50", "goal = \"1,1\""].iter().all(|line| sandbox.text("run/config.toml").contains(line)));
}
