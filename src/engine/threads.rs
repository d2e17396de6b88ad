//! A rank's threads: the calling thread and a rayon pool of helpers.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::{Error, Result};

/// Waking a sleeping thread takes as long as a short round, so threads stay awake across short gaps.
const STAY_AWAKE: Duration = Duration::from_millis(2);

pub(super) struct Threads {
    /// The caller works too, because it must stay the one thread that talks to MPI.
    helpers: Option<rayon::ThreadPool>,
    batches_begun: Arc<AtomicUsize>,
}

impl Threads {
    pub fn new(count: usize) -> Result<Self> {
        let helpers = (count > 1).then(|| rayon::ThreadPoolBuilder::new().num_threads(count - 1).build());
        let helpers =
            helpers.transpose().map_err(|cause| Error::Failed(format!("cannot start {count} threads: {cause}")))?;
        Ok(Self { helpers, batches_begun: Arc::default() })
    }

    /// Runs `job` on every item. A thread takes the next item when it becomes free.
    pub fn for_each<T: Send>(&self, items: &mut [T], job: impl Fn(&mut T) + Sync) {
        let Some(pool) = self.helpers.as_ref().filter(|_| items.len() > 1) else {
            return items.iter_mut().for_each(job);
        };
        let helpers = pool.current_num_threads().min(items.len() - 1);
        let busy = AtomicUsize::new(helpers);
        let queue = Mutex::new(items.iter_mut());
        let next = || queue.lock().expect("no job runs under the lock").next();
        let drain = || std::iter::from_fn(next).for_each(&job);
        let batch = self.batches_begun.fetch_add(1, Ordering::Relaxed) + 1;
        pool.in_place_scope(|scope| {
            for _ in 0..helpers {
                scope.spawn(|_| {
                    drain();
                    let begun = Arc::clone(&self.batches_begun);
                    rayon::spawn(move || stay_awake_until(|| begun.load(Ordering::Relaxed) != batch));
                    busy.fetch_sub(1, Ordering::Relaxed);
                });
            }
            drain();
            stay_awake_until(|| busy.load(Ordering::Relaxed) == 0);
        });
    }
}

fn stay_awake_until(ready: impl Fn() -> bool) {
    let began = Instant::now();
    while !ready() && began.elapsed() < STAY_AWAKE {
        std::thread::yield_now();
    }
}
