//! How much memory may be used before the kernel ends the process.

use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// The bytes for all of this job's processes on this host: the host's, or less in a container or a batch job.
pub(crate) fn of_host() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    system.total_memory().min(cgroup_limit(&groups, Path::new("/sys/fs/cgroup")).unwrap_or(u64::MAX))
}

/// The same for this process, which `ulimit -v` may hold to less.
pub(crate) fn of_process() -> u64 {
    of_host().min(getrlimit(Resource::As).current.unwrap_or(u64::MAX))
}

/// The lowest limit of the process's control group and of those around it. Slurm sets it on the job, several levels
/// above the task. `sysinfo` reads only the root's.
fn cgroup_limit(groups: &str, mount: &Path) -> Option<u64> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &Path| std::fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group).ancestors().filter_map(read).min()
    };
    groups.lines().filter_map(limit_of).min()
}

/// Such as `1.5 GiB`.
pub(crate) fn shown(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_lowest_limit_around_a_task_counts_in_both_versions_of_cgroups() {
        let mount = tempfile::tempdir().unwrap();
        let limits = [
            ("slurm/job_7/memory.max", "4000\n"),
            ("slurm/job_7/step_0/memory.max", "max\n"),
            ("slurm/job_8/memory.max", "1\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/job_7/memory.limit_in_bytes", "3000\n"),
        ];
        for (file, limit) in limits {
            std::fs::create_dir_all(mount.path().join(file).parent().unwrap()).unwrap();
            std::fs::write(mount.path().join(file), limit).unwrap();
        }
        let limit = |groups| super::cgroup_limit(groups, mount.path());
        assert_eq!(limit("0::/slurm/job_7/step_0/task_0\n"), Some(4000));
        assert_eq!(limit("5:cpu,cpuacct:/job_8\n4:memory:/job_7/step_0\n0::/\n"), Some(3000));
        assert_eq!(limit("0::/\n"), None);
    }
}
