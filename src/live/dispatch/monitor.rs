//! What running jobs use, with all their descendants.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use crate::env::jobs::Usage;

pub(super) const GIB: f64 = (1u64 << 30) as f64;
/// Agents on one rank report together, and share one look at the processes.
const FRESH: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Monitor {
    system: System,
    looked: Option<Instant>,
    /// Each process's CPU milliseconds, and the processors that it has used since the look before.
    cpu: HashMap<Pid, (u64, f64)>,
}

impl Monitor {
    fn look(&mut self) {
        let wanted = ProcessRefreshKind::nothing().with_cpu().with_memory().without_tasks();
        self.system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
        let milliseconds =
            self.looked.replace(Instant::now()).map_or(f64::INFINITY, |last| 1e3 * last.elapsed().as_secs_f64());
        let cpu = |(id, process): (&Pid, &Process)| {
            let (now, before) = (process.accumulated_cpu_time(), self.cpu.get(id).map_or(0, |&(before, _)| before));
            (*id, (now, now.saturating_sub(before) as f64 / milliseconds))
        };
        self.cpu = self.system.processes().iter().map(cpu).collect();
    }

    /// A process that is ready to run counts as a whole processor even if it gets less, so an overload shows.
    pub fn usage(&mut self, shells: impl Iterator<Item = u32>) -> Usage {
        let shells: HashSet<Pid> = shells.map(Pid::from_u32).collect();
        if shells.is_empty() {
            return Usage::default();
        } else if self.looked.is_none_or(|looked| looked.elapsed() > FRESH) {
            self.look();
        }
        let processes = self.system.processes();
        let is_ours = |process: &&Process| {
            let ancestors = std::iter::successors(Some(*process), |process| processes.get(&process.parent()?));
            ancestors.take(processes.len()).any(|ancestor| shells.contains(&ancestor.pid()))
        };
        let (cpu, bytes) = processes.values().filter(is_ours).fold((0.0, 0), |(cpu, bytes), process| {
            let demand = self.cpu[&process.pid()].1.max(f64::from(process.status() == ProcessStatus::Run));
            (cpu + demand, bytes + process.memory())
        });
        Usage::of(cpu, bytes as f64 / GIB, shells.len() as f64)
    }
}
