//! Runs what the docs show, page by page, in a folder that has the files which they name.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::support::{BINARY, Sandbox, finish};

/// Stands in for the command. It keeps every word, and cuts the training and the evaluation short.
const SHORTENED: &str = r#"#!/bin/sh
case $1 in
  train) case $* in *--time-limit*) set -- "$@" --time-limit 0.1s ;; *) set -- "$@" --rounds 1 ;; esac
         set -- "$@" --eval-episodes 1 ;;
  resume) set -- "$@" --time-limit 0.1s ;;
  eval | compare) set -- "$@" --eval-episodes 1 ;;
  experiment) set -- "$@" --quick ;;
esac
exec "$DIVIDEND" "$@"
"#;

/// Blocks that build or install, and those that need Slurm, which slurm.rs runs.
const NOT_RUN: [&str; 5] = ["cargo ", "scripts/", "sacct ", "srun ", "pip "];

pub fn blocks<'t>(page: &'t str, language: &str) -> Vec<&'t str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

fn sandbox(root: &Path) -> Option<Sandbox> {
    let sandbox = crate::gym::with_gymnasium()?;
    std::fs::create_dir(sandbox.path("bin")).unwrap();
    sandbox.write("bin/dividend", SHORTENED);
    std::fs::set_permissions(sandbox.path("bin/dividend"), PermissionsExt::from_mode(0o755)).unwrap();
    for name in ["experiments", "hostfile"] {
        std::os::unix::fs::symlink(root.join(name), sandbox.path(name)).unwrap();
    }
    let job =
        |job| format!("{job} {} 0 {} {} -1 -1 -1 -1 -1 1 1 1 -1 1 -1 -1 -1\n", 60 * job, 50 + job % 700, 1 + job % 8);
    sandbox.write("cluster.swf", (0..500).map(job).collect::<String>());
    let vm = |vm| format!("{vm},{},{},{vm},0\n", 1 << (vm % 4), 2 << (vm % 5));
    sandbox.write(
        "huawei-east-1-events.csv",
        "vmid,cpu,memory,time,type\n".to_owned() + &(0..2000).map(vm).collect::<String>(),
    );
    sandbox.write("montage.json", crate::market::WF_1_5);
    sandbox.write("commands.txt", "echo one\necho two\n");
    Some(sandbox)
}

#[test]
fn the_commands_and_programs_in_the_docs_work() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut commands_run = 0;
    for path in
        pages.chain([root.join("README.md")]).filter(|path| path.extension().is_some_and(|ending| ending == "md"))
    {
        let (page, Some(sandbox)) = (std::fs::read_to_string(&path).unwrap(), sandbox(root)) else { return };
        // A block whose first line is a comment with a file's name is that file.
        for block in ["toml", "python"].iter().flat_map(|language| blocks(&page, language)) {
            let name = block.lines().next().unwrap().strip_prefix("# ").filter(|name| !name.contains(' '));
            name.into_iter().for_each(|name| sandbox.write(name, block));
        }
        let is_run = |block: &&str| {
            !NOT_RUN.iter().any(|word| block.contains(word)) && (cfg!(feature = "mpi") || !block.contains("mpirun"))
        };
        for block in blocks(&page, "sh").into_iter().filter(is_run) {
            let script = format!("PATH=$PWD/bin:$PATH\n{}", block.replace("mpirun", &crate::support::launcher()));
            let mut shell = sandbox.program("sh");
            let output =
                finish(shell.envs(crate::support::LAUNCHER_SETTINGS).env("DIVIDEND", BINARY).args(["-ec", &script]));
            assert!(output.status.success(), "{path:?}:\n{block}{}", String::from_utf8_lossy(&output.stderr));
            let printed = String::from_utf8_lossy(&output.stdout);
            assert!(!printed.contains("\"error\""), "{path:?}:\n{block}{printed}");
            commands_run += block.matches("dividend ").count();
        }
        for target in page.split("](").skip(1).map(|rest| rest.split([')', '#']).next().unwrap()) {
            assert!(target.contains("://") || path.with_file_name(target).exists(), "{path:?} links to {target}");
        }
    }
    assert!(commands_run > 25, "{commands_run}");
}

#[test]
fn every_command_has_examples_in_its_help_and_is_completed() {
    let sandbox = Sandbox::new();
    let text = |arguments: &str| String::from_utf8(finish(&mut sandbox.command(arguments)).stdout).unwrap();
    for command in
        ["train", "train gym", "compare market", "resume", "eval", "experiment", "report", "decide", "dispatch"]
    {
        assert!(text(&format!("{command} --help")).contains("Examples:\n  "), "{command}");
    }
    assert!(["bash", "zsh", "fish"].iter().all(|shell| text(&format!("completions {shell}")).contains("report-every")));
}
