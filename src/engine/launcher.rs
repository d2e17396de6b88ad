//! Tells from the environment whether an MPI launcher started this process.
//!
//! Launchers nest, and their variables are inherited: `mpirun` runs inside a Slurm step, and `srun` and `sbatch` are
//! typed in a shell that `srun --pty` started. Only the innermost launcher counts.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::process::Command;
use std::sync::LazyLock;

/// The user's say: `alone` makes each task a program of its own, and `mpi` joins without [`Launch::check_slurm`].
const CHOICE: &str = "DIVIDEND_LAUNCH";
/// The end of every message about tasks that cannot be one run.
pub(super) const HOW_TO_RUN_ALONE: &str = "to run each task by itself, set DIVIDEND_LAUNCH=alone";

fn text(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn number(name: &str) -> Option<usize> {
    text(name)?.parse().ok()
}

/// What a launcher says about this process.
pub(super) struct Launch {
    pub tasks: Option<usize>,
    pub rank: usize,
    is_srun: bool,
}

impl Launch {
    pub fn detect() -> Option<Self> {
        Self::innermost().filter(|_| !text(CHOICE).is_some_and(|choice| choice.eq_ignore_ascii_case("alone")))
    }

    fn innermost() -> Option<Self> {
        let sized =
            |tasks, rank| Some(Self { tasks: Some(number(tasks)?), rank: number(rank).unwrap_or(0), is_srun: false });
        let step = || {
            let launch = sized("SLURM_STEP_NUM_TASKS", "SLURM_PROCID").filter(|_| !SlurmTask::is_users_shell())?;
            Some(Self { is_srun: true, ..launch })
        };
        if SlurmTask::is_this_process() {
            return step();
        }
        // Slurm's own plugins set PMI's and PMIx's variables too, perhaps for a step further out.
        let is_in_step = number("SLURM_STEP_NUM_TASKS").is_some();
        let is_pmi_slurms = is_in_step && text("MPI_LOCALNRANKS").or(text("FLUX_JOB_ID")).is_none();
        let is_pmix_slurms = is_in_step && text("PMIX_NAMESPACE").is_none_or(|name| name.starts_with("slurm."));
        // PMIx, and Hydra with `-pmi-port`, may give only the rank.
        let rank_only = |rank| Some(Self { tasks: None, rank: number(rank)?, is_srun: false });
        sized("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK")
            .or_else(|| sized("PMI_SIZE", "PMI_RANK").filter(|_| !is_pmi_slurms))
            .or_else(|| sized("PMIX_SIZE", "PMIX_RANK").or_else(|| rank_only("PMIX_RANK")).filter(|_| !is_pmix_slurms))
            .or_else(step)
            .or_else(|| rank_only("PMI_ID").filter(|_| !is_in_step))
    }

    /// The fewest tasks that this launch can have.
    pub fn least_tasks(&self) -> usize {
        self.tasks.unwrap_or(self.rank + 1)
    }

    /// What to do when MPI has not connected the tasks.
    #[cfg(feature = "mpi")]
    pub fn remedy(&self) -> String {
        let remedy = if self.is_srun {
            "give srun the --mpi of the MPI that this build links to, which is pmi2 for MPICH"
        } else {
            "use the launcher of the MPI that this build links to"
        };
        format!("{remedy}; {HOW_TO_RUN_ALONE}")
    }

    /// Open MPI aborts in `MPI_Init`, with a page of advice to rebuild it, in a step that does not offer PMIx.
    #[cfg(feature = "mpi")]
    pub fn check_slurm(&self, library: &str) -> crate::Result<()> {
        let step = text("SLURM_JOB_ID").zip(text("SLURM_STEP_ID")).map(|(job, step)| format!(".{job}.{step}"));
        let is_of_this_step =
            |name: String| step.is_none_or(|step| name.ends_with(&step)) || text("SLURM_HET_SIZE").is_some();
        let has_pmix = text("PMIX_NAMESPACE").is_some_and(is_of_this_step);
        let is_forced = text(CHOICE).is_some_and(|choice| choice.eq_ignore_ascii_case("mpi"));
        if self.is_srun && library.starts_with("Open MPI") && !has_pmix && !is_forced {
            let tasks = self.least_tasks();
            let cause = format!("srun started {tasks} tasks that Open MPI cannot connect: give srun --mpi=pmix");
            return Err(crate::Error::Input(format!("{cause}; {HOW_TO_RUN_ALONE}")));
        }
        Ok(())
    }
}

/// The process that Slurm started, from which this one descends.
struct SlurmTask;

impl SlurmTask {
    fn is_this_process() -> bool {
        number("SLURM_TASK_PID") == Some(std::process::id() as usize)
    }

    /// Whether it is a batch script or the shell of `srun --pty`. What is run there has the variables of some
    /// step's tasks, but is alone.
    fn is_users_shell() -> bool {
        let task = text("SLURM_TASK_PID").unwrap_or_default();
        let read = |process: &str, file| std::fs::read_to_string(format!("/proc/{process}/{file}")).ok();
        let parent = read(&task, "stat").and_then(|stat| Some(stat.rsplit_once(") ")?.1.split(' ').nth(1)?.to_owned()));
        // Such as `slurmstepd: [7.batch]`. Some sites hide it from users.
        let daemon = parent.and_then(|parent| read(&parent, "cmdline"));
        let is_script = read(&task, "cmdline").is_some_and(|command| command.contains("/slurm_script"));
        if is_script || daemon.as_ref().is_some_and(|title| title.contains(".batch]")) {
            return true;
        }
        // A step that was started from that shell has its SLURM_PTY_PORT too, but its tasks read from pipes.
        let input = std::fs::read_link(format!("/proc/{task}/fd/0")).ok();
        let is_of_inner_step = input.is_some_and(|input| input.to_string_lossy().starts_with("pipe:"))
            && daemon.is_none_or(|title| title.starts_with("slurmstepd"))
            && !std::io::stdin().is_terminal();
        text("SLURM_PTY_PORT").is_some() && !Self::is_this_process() && !is_of_inner_step
    }
}

/// The most cores that Slurm has granted this process. A site that binds no tasks says so only in the environment.
pub(super) fn granted_cores() -> f64 {
    let (of_task, of_host) = (number("SLURM_CPUS_PER_TASK"), number("SLURM_CPUS_ON_NODE"));
    let tasks_on_host = text("SLURM_GTIDS").map_or(1, |tasks| tasks.split(',').count());
    let granted = match Launch::innermost() {
        Some(Launch { is_srun: true, .. }) => of_task.or(of_host.map(|cores| cores / tasks_on_host)),
        // Under `mpirun`, the variables are about its daemons.
        Some(_) => None,
        None => of_host.or(of_task),
    };
    granted.map_or(f64::INFINITY, |cores| cores.max(1) as f64)
}

/// This process's rank as its launcher gives it, or `None` if no MPI launcher started it.
pub fn under_launcher() -> Option<usize> {
    Launch::innermost().map(|launch| launch.rank)
}

/// Whether this task should report a launch that cannot be joined, so that one message is printed and not one a task.
/// Where the launcher gives no count, rank 0 cannot tell that it has company, and rank 1 must speak.
pub fn speaks_for_launch() -> bool {
    Launch::detect().is_none_or(|launch| launch.rank <= usize::from(launch.tasks.is_none()))
}

/// The beginnings of the names of the variables by which launchers place a process in a job. A user's settings,
/// such as `OMPI_CC`, `OMPI_MCA_btl`, `OPAL_PREFIX` and `HYDRA_IFACE`, are not among them.
const LAUNCHER_VARIABLES: &str = "OMPI_COMM_WORLD_ OMPI_WORLD_ OMPI_UNIVERSE_SIZE OMPI_APP_CTX_ OMPI_NUM_APP_CTX \
    OMPI_ARGV OMPI_COMMAND OMPI_FILE_LOCATION OMPI_FIRST_RANKS OMPI_TOOL_NAME OMPI_MCA_ess OMPI_MCA_pmix \
    OMPI_MCA_initial_wdir OMPI_MCA_num_procs OMPI_MCA_cpu_type OMPI_MCA_mpi_oversubscribe OMPI_MCA_shmem_RUNTIME_ \
    OMPI_MCA_orte_app_ OMPI_MCA_orte_bound_ OMPI_MCA_orte_ess_ OMPI_MCA_orte_hnp_ OMPI_MCA_orte_jobfam_ \
    OMPI_MCA_orte_launch OMPI_MCA_orte_local_daemon_ OMPI_MCA_orte_node_regex OMPI_MCA_orte_num_ OMPI_MCA_orte_parent_ \
    OMPI_MCA_orte_precondition_ OMPI_MCA_orte_top_session_ PRTE_ PMI_ PMIX_ HYDI_ MPI_LOCAL MPIR_CVAR_CH3_INTERFACE_ \
    HFI_NO_BACKTRACE IPATH_NO_BACKTRACE SLURM_STEP SLURM_PROCID SLURM_LOCALID SLURM_GTIDS SLURM_SRUN_ SLURM_PMI";
/// Settings whose names begin like one of those.
const USER_VARIABLES: &str = "PRTE_MCA_ PRTE_PREFIX PMIX_MCA_ PMIX_PREFIX PMIX_INSTALL_PREFIX OMPI_MCA_pmix_ \
    OMPI_MCA_orte_launch_agent";

/// Keeps the launcher's variables from `command`, which would otherwise take itself for a rank of this job.
pub(crate) fn leave_launcher(command: &mut Command) -> &mut Command {
    static NAMES: LazyLock<Vec<OsString>> = LazyLock::new(|| {
        let is_among = |list: &str, name: &OsString| {
            list.split(' ').any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
        };
        // Open MPI always sets these two. Only other values than its own are the user's.
        let defaults = [
            ("OMPI_MCA_orte_tmpdir_base", std::env::temp_dir().into_os_string()),
            ("PMIX_MCA_mca_base_component_show_load_errors", "1".into()),
        ];
        let is_launchers = |(name, value): &(OsString, OsString)| {
            is_among(LAUNCHER_VARIABLES, name) && !is_among(USER_VARIABLES, name)
                || defaults.iter().any(|default| name == default.0 && *value == default.1)
        };
        let variables = Launch::innermost().into_iter().flat_map(|_| std::env::vars_os());
        variables.filter(is_launchers).map(|(name, _)| name).collect()
    });
    NAMES.iter().fold(command, Command::env_remove)
}
