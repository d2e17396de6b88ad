//! The signals that ask a run to stop in good order.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use signal_hook::SigId;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};
use signal_hook::flag;

/// Batch systems warn with SIGUSR1, SIGUSR2 or SIGXCPU, and a terminal that closes sends SIGHUP.
const STOPPING: [c_int; 6] = [SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGHUP];

/// While it lives, a signal sets a flag, and only a second Ctrl-C ends the process.
pub struct Signals {
    interrupt: Arc<AtomicBool>,
    actions: Vec<SigId>,
}

/// A handler cannot be taken off again. So once nothing listens, it does what the signal did before.
struct Fallback {
    listeners: usize,
    is_in_force: Arc<AtomicBool>,
    /// Those that were not being ignored, as SIGHUP is under `nohup`.
    signals: Vec<c_int>,
}

fn fallback() -> MutexGuard<'static, Fallback> {
    static FALLBACK: std::sync::LazyLock<Mutex<Fallback>> = std::sync::LazyLock::new(|| {
        let status = std::fs::read_to_string("/proc/self/status").ok();
        let has = |list: &str, signal: c_int| {
            let bits = status.as_ref()?.lines().find_map(|line| line.strip_prefix(list))?;
            Some(u128::from_str_radix(bits.trim(), 16).ok()? >> (signal - 1) & 1 == 1)
        };
        let signals = STOPPING.into_iter().filter(|&signal| signal != SIGHUP || has("SigIgn:", signal) == Some(false));
        let (signals, is_in_force) = (Vec::from_iter(signals), Arc::<AtomicBool>::default());
        // A handler of the program's own stays in place, and is called as before.
        let is_deadly =
            |&&signal: &&c_int| has("SigCgt:", signal) != Some(true) && has("SigIgn:", signal) != Some(true);
        for &signal in signals.iter().filter(is_deadly) {
            flag::register_conditional_default(signal, is_in_force.clone()).expect("these signals can be caught");
        }
        Mutex::new(Fallback { listeners: 0, is_in_force, signals })
    });
    FALLBACK.lock().expect("nothing panics under the lock")
}

impl Signals {
    /// Sets `interrupt` on Ctrl-C, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU and SIGHUP.
    pub fn catch(interrupt: &Arc<AtomicBool>) -> Self {
        let mut fallback = fallback();
        let second_ctrl_c = flag::register_conditional_shutdown(SIGINT, 1, interrupt.clone());
        let others = fallback.signals.iter().map(|&signal| flag::register(signal, interrupt.clone()));
        let actions = std::iter::once(second_ctrl_c).chain(others).collect::<Result<_, _>>();
        fallback.listeners += 1;
        fallback.is_in_force.store(false, Ordering::SeqCst);
        Self { interrupt: interrupt.clone(), actions: actions.expect("these signals can be caught") }
    }

    /// The flag.
    pub fn interrupt(&self) -> &AtomicBool {
        &self.interrupt
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        let mut fallback = fallback();
        fallback.listeners -= 1;
        fallback.is_in_force.store(fallback.listeners == 0, Ordering::SeqCst);
        for action in self.actions.drain(..) {
            signal_hook::low_level::unregister(action);
        }
    }
}
