//! Runs a file of shell commands on resource agents, placed by a policy.
//!
//! Rank 0 calls [`dispatch`], and every other rank calls [`serve`]. Every rank is an agent.

mod agent;
mod commands;
mod journal;
mod leftovers;
mod mail;
mod market;
mod master;
mod monitor;
mod options;
mod placer;
mod pulse;
mod relay;
mod slot;
mod stored;
mod summary;
mod warden;

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::engine::Cluster;
use crate::{Error, Result};
use agent::{Agents, Setup};
use journal::Journal;
use mail::Mailbox;
use master::Master;
pub use options::Options;
use placer::Placer;
pub use summary::Summary;

/// What a dispatch has to tell while it goes on.
pub enum Event<'a> {
    /// The jobs, the agents and the policy in one line.
    Began(&'a str),
    /// A job has failed, or an agent was drained or has returned.
    Note(&'a str),
    /// So many of all jobs are over.
    Progress(usize, usize),
}

/// Runs the commands, and returns once they have ended, with what they started in the background.
///
/// Setting `interrupt` stops the running jobs. Jobs that fail are counted in the summary, and are no error.
pub fn dispatch(
    cluster: &Cluster,
    options: &Options,
    interrupt: &AtomicBool,
    mut observe: impl FnMut(Event),
) -> Result<Summary> {
    let prepare = || {
        let (capacities, mut commands) = (options.capacities(cluster)?, commands::read(&options.commands)?);
        let placer = Placer::new(options, &capacities)?;
        let folder = options.working_folder()?;
        let journal = Journal::open(options, &mut commands)?;
        let (shell, timeout, is_market) = (stored::rooted(&options.shell), options.timeout, placer.is_market());
        Ok((
            Setup { capacities, folder: folder.into_os_string(), shell: shell.into(), timeout, is_market },
            commands,
            placer,
            journal,
        ))
    };
    let (setup, commands, placer, journal) = prepare().inspect_err(|_: &Error| cluster.broadcast(&mut Vec::new()))?;
    cluster.broadcast(&mut postcard::to_stdvec(&setup).expect("a setup has no map or unsized part"));
    let mut mailbox = Mailbox::new(cluster, &setup);
    let agents = Agents::new(&setup, cluster, Some(journal.output_folder()), &mut mailbox);
    let mut master = Master::new(options, &setup, commands, placer, journal, mailbox);
    let outcome = master.run(agents, interrupt, &mut observe);
    if let (Err(error), Some(_)) = (&outcome, master.lost_agent()) {
        observe(Event::Note(&error.to_string()));
        cluster.abort();
    }
    outcome
}

/// On every rank but the master: runs the jobs that it sends, until it is done.
pub fn serve(cluster: &Cluster, interrupt: &AtomicBool) -> Result<()> {
    let mut message = Vec::new();
    cluster.broadcast(&mut message);
    if !message.is_empty() {
        let setup =
            postcard::from_bytes(&message).map_err(|_| Error::Failed("the ranks run different builds".to_owned()))?;
        let mut mailbox = Mailbox::new(cluster, &setup);
        let mut agents = Agents::new(&setup, cluster, None, &mut mailbox);
        while !agents.are_dismissed() {
            agents.serve(&mut mailbox, Duration::MAX, interrupt);
            // The master enforces the time-out of its own jobs. It gets longer than an agent, as it writes to a disk.
            let silence = agents.silence.grow();
            if setup.timeout.is_some_and(|timeout| silence > timeout.saturating_add(3 * pulse::PATIENCE)) {
                let cause = "rank 0 has not been heard from for longer than --timeout; `--resume` runs what is left";
                return Err(Error::Failed(cause.to_owned()));
            }
        }
    }
    Ok(())
}
