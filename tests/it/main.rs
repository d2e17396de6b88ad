//! Tests of the command and the public library, in one binary.

mod bad_input;
mod decide;
mod dispatch;
mod docs;
mod evaluation;
mod examples;
mod experiments;
mod folders;
mod fuzz;
mod gym;
mod gym_faults;
mod gym_networks;
mod job_logs;
mod jobs;
mod maps;
mod market;
mod mazes;
#[cfg(feature = "mpi")]
mod mpi;
mod peers;
mod real_data;
mod runs;
mod simulator;
#[cfg(feature = "mpi")]
mod slurm;
mod support;
mod vms;
