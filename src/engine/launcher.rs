//! Tells from the environment whether an MPI launcher started this process.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::process::Command;
use std::sync::LazyLock;

/// Each launcher's variables for the number of tasks and this task's rank, innermost launcher first.
/// Slurm's job-level variables are left out, because a plain batch script has them too.
const LAUNCHERS: [(&str, &str); 4] = [
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
    ("PMIX_SIZE", "PMIX_RANK"),
];

/// What a launcher says about this process.
pub(super) struct Launch {
    pub tasks: Option<usize>,
    pub rank: usize,
}

impl Launch {
    pub fn detect() -> Option<Self> {
        let number = |name: &str| std::env::var(name).ok()?.parse().ok();
        // A command typed in a shell from `srun --pty` has the variables of all the step's tasks, but is alone.
        let is_the_task = number("SLURM_TASK_PID") == Some(std::process::id() as usize);
        if std::env::var_os("SLURM_PTY_PORT").is_some() && std::io::stdin().is_terminal() && !is_the_task {
            return None;
        }
        let sized = LAUNCHERS
            .iter()
            .find_map(|&(tasks, rank)| Some(Self { tasks: Some(number(tasks)?), rank: number(rank).unwrap_or(0) }));
        // PMIx, and Hydra with `-pmi-port`, may give only the rank.
        sized.or_else(|| Some(Self { tasks: None, rank: number("PMIX_RANK").or(number("PMI_ID"))? }))
    }

    /// The fewest tasks that this launch can have.
    pub fn least_tasks(&self) -> usize {
        self.tasks.unwrap_or(self.rank + 1)
    }
}

/// This process's rank as its launcher gives it, or `None` if no MPI launcher started it.
pub fn under_launcher() -> Option<usize> {
    Launch::detect().map(|launch| launch.rank)
}

/// Whether this task should report a launch that cannot be joined, so that one message is printed and not one a task.
/// Where the launcher gives no count, rank 0 cannot tell that it has company, and rank 1 must speak.
pub fn speaks_for_launch() -> bool {
    Launch::detect().is_none_or(|launch| launch.rank <= usize::from(launch.tasks.is_none()))
}

/// The beginnings of the names of launchers' variables.
const LAUNCHER_VARIABLES: &str = "OMPI_ OPAL_ ORTE_ PRTE_ PMI_ PMIX_ HYDRA_ HYDI_ MPI_LOCAL MPIR_CVAR_CH3_INTERFACE_ \
    HFI_NO_BACKTRACE IPATH_NO_BACKTRACE SLURM_STEP SLURM_PROCID SLURM_LOCALID SLURM_GTIDS SLURM_SRUN_ SLURM_PMI";

/// Keeps the launcher's variables from `command`, which would otherwise take itself for a rank of this job.
pub(crate) fn leave_launcher(command: &mut Command) -> &mut Command {
    static NAMES: LazyLock<Vec<OsString>> = LazyLock::new(|| {
        let is_launchers = |name: &OsString| {
            LAUNCHER_VARIABLES.split(' ').any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
        };
        Launch::detect()
            .into_iter()
            .flat_map(|_| std::env::vars_os())
            .map(|(name, _)| name)
            .filter(is_launchers)
            .collect()
    });
    NAMES.iter().fold(command, Command::env_remove)
}
