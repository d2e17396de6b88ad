//! The dispatch's folder: the job log, from which it resumes, and the jobs' output.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

use csv::ByteRecord;

use super::Options;
use super::commands::Command;
use super::mail::Written;
use super::monitor::GIB;
use super::slot::{Attempt, Job, Outcome};
use super::stored;
use crate::engine::Weights;
use crate::report::as_text;
use crate::run::{CONFIG, Folder};
use crate::{Error, Result};

const LOG: &str = "jobs.csv";
const GRID: &str = "grid.toml";
const OUTPUT: &str = "output";
pub(super) const LEARNED: &str = "learned";
pub(super) const OPTIONS: &str = "options.json";
const DRAIN: &str = "drain";
const HEADER: &str = "job,attempt,agent,host,submit,start,runtime,cpus,mem,outcome,status,command";
const COLUMNS: usize = 12;
/// A job that only sleeps still counts as a job when its log is trained on.
const LEAST_CPUS: f64 = 0.01;

/// The files for a job's standard output and error.
pub(super) fn output_paths(folder: &Path, line: usize) -> [PathBuf; 2] {
    ["out", "err"].map(|extension| folder.join(format!("{line}.{extension}")))
}

/// Where output is moved to once another attempt follows.
fn of_attempt(latest: &Path, attempt: u32) -> PathBuf {
    latest.with_extension(format!("{attempt}.{}", latest.extension().unwrap_or_default().display()))
}

pub(super) struct Journal {
    pub folder: Folder,
    log: File,
    /// The bytes of its whole rows.
    length: u64,
}

impl Journal {
    /// When resuming, marks the commands that are done.
    pub fn open(options: &Options, commands: &mut [Command]) -> Result<Self> {
        let folder = match &options.out {
            None if options.resumes => {
                return Err(Error::input("--resume needs the --out of the dispatch to continue"));
            }
            None => Folder::claim_new("dispatch")?,
            Some(out) if options.resumes && out.join(LOG).exists() => Folder::claim(out)?,
            Some(out) if options.resumes => return Err(Error::in_file(out, "there is no dispatch here to resume")),
            Some(out) => Folder::claim_unused(out, &[LOG, GRID, OPTIONS, OUTPUT, LEARNED, CONFIG])?,
        };
        let path = folder.path().join(LOG);
        let cannot_write = |cause| Error::cannot_write(&path, cause);
        let file = OpenOptions::new().create(true).append(true).open(&path).map_err(cannot_write)?;
        let logged = fs::read(&path).map_err(cannot_write)?;
        let (length, unfinished) = recall(&logged, &path, commands, &options.commands)?;
        file.set_len(length).map_err(cannot_write)?;
        for name in [OUTPUT, DRAIN] {
            fs::create_dir_all(folder.path().join(name)).map_err(|cause| Error::cannot_write(folder.path(), cause))?;
        }
        stored::write(options, &folder)?;
        let mut journal = Self { folder, log: file, length };
        match unfinished {
            Some(row) => journal.append(&row)?,
            None if length == 0 => journal.append(HEADER.split(','))?,
            None => {}
        }
        // An attempt that a crash kept from the log has left its output.
        for command in commands.iter_mut().filter(|command| options.resumes && !command.is_done) {
            let [latest, _] = output_paths(&journal.output_folder(), command.line);
            let earlier = (1..).take_while(|&attempt| of_attempt(&latest, attempt).exists()).count();
            command.attempts = command.attempts.max(earlier as u32 + u32::from(latest.exists()));
        }
        Ok(journal)
    }

    pub fn output_folder(&self) -> PathBuf {
        self.folder.path().join(OUTPUT)
    }

    /// Adds a whole row or nothing, so that later rows can follow a full disk.
    fn append(&mut self, row: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<()> {
        let mut bytes = Vec::new();
        csv::Writer::from_writer(&mut bytes).write_record(row).expect("memory takes any row");
        self.log.write_all(&bytes).map(|()| self.length += bytes.len() as u64).map_err(|cause| {
            let _ = self.log.set_len(self.length);
            Error::cannot_write(&self.folder.path().join(LOG), cause)
        })
    }

    /// Times are seconds since 1970.
    pub fn log(
        &mut self,
        command: &Command,
        attempt: &Attempt,
        (agent, host): (usize, &str),
        submitted: f64,
        ended: f64,
    ) -> Result<()> {
        let row = [
            command.line.to_string(),
            command.attempts.to_string(),
            agent.to_string(),
            as_text(host),
            format!("{submitted:.6}"),
            format!("{:.6}", (ended - attempt.seconds).max(submitted)),
            format!("{:.6}", attempt.seconds),
            format!("{:.3}", (attempt.cpu_seconds / attempt.seconds).max(LEAST_CPUS)),
            format!("{:.6}", attempt.peak_bytes as f64 / GIB),
            attempt.outcome.to_string(),
            attempt.status.to_string(),
            as_text(&command.text),
        ];
        self.append(row)
    }

    /// Keeps the output of the attempt before. For a job on another rank, makes the files that its output is added to.
    pub fn make_room(&self, job: &Job, is_remote: bool) -> Result<()> {
        for path in output_paths(&self.output_folder(), job.line) {
            let earlier = of_attempt(&path, job.attempt - 1);
            if job.attempt > 1 && path.exists() && !earlier.exists() {
                fs::rename(&path, earlier).map_err(|cause| Error::cannot_write(&path, cause))?;
            }
            if is_remote {
                File::create(&path).map_err(|cause| Error::cannot_write(&path, cause))?;
            }
        }
        Ok(())
    }

    pub fn add_output(&self, line: usize, Written { stream, bytes, .. }: &Written) -> Result<()> {
        let path = &output_paths(&self.output_folder(), line)[*stream];
        let file = OpenOptions::new().append(true).create(true).open(path);
        file.and_then(|mut file| file.write_all(bytes)).map_err(|cause| Error::cannot_write(path, cause))
    }

    /// The names of the files by which a user drains agents.
    pub fn drained(&self) -> Vec<String> {
        let entries = fs::read_dir(self.folder.path().join(DRAIN)).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().display().to_string()).collect()
    }

    /// A config for `train jobs`, with this log and agents of these processors and GiB. One that is there
    /// may have been edited, and stays.
    pub fn describe_grid(&self, options: &Options, sizes: impl Iterator<Item = (f64, f64)>) -> Result<()> {
        if self.folder.path().join(GRID).exists() {
            return Ok(());
        }
        let period = humantime::format_duration(options.report_every);
        let head = format!("problem = \"jobs\"\ntrace = \"{LOG}\"\nreport-every = \"{period}\"\ndowntime = 0\n");
        let resources = sizes.map(|(cpu, mem)| format!("\n[[resource]]\ncpu = {cpu:.3}\nmem = {mem:.3}\n"));
        self.folder.write(GRID, head + &resources.collect::<String>())
    }

    pub fn keep_policy(&self, policy: &Weights, config: &str) -> Result<()> {
        let run = Folder::claim(&self.folder.path().join(LEARNED))?;
        run.write(CONFIG, config).and_then(|()| run.write_policy(policy, "jobs"))
    }
}

/// Marks what the log knows of the commands. Returns the length of its whole rows, and a last one that
/// lacks only its line end. A row that a crash cut shorter was never logged.
fn recall(logged: &[u8], log: &Path, commands: &mut [Command], file: &Path) -> Result<(u64, Option<ByteRecord>)> {
    if HEADER.as_bytes().starts_with(logged) {
        return Ok((0, None));
    }
    let mut reader = csv::ReaderBuilder::new().flexible(true).from_reader(logged);
    let damaged = |line| Error::at_line(log, line, "not a row of a dispatch's log, so it cannot be resumed");
    if !reader.headers().is_ok_and(|header| header.iter().eq(HEADER.split(','))) {
        return Err(damaged(1));
    }
    let mut row = ByteRecord::new();
    while reader.read_byte_record(&mut row).map_err(|cause| Error::in_file(log, cause))? {
        let place = row.position().expect("it was read").clone();
        let is_unfinished =
            reader.position().byte() == logged.len() as u64 && !matches!(logged.last(), Some(b'\n' | b'\r'));
        let field = |column: usize| String::from_utf8_lossy(row.get(column).unwrap_or_default());
        let numbers = field(0).parse::<usize>().ok().zip(field(1).parse::<u16>().ok()).filter(|_| row.len() == COLUMNS);
        let index = numbers.and_then(|(line, _)| commands.binary_search_by_key(&line, |command| command.line).ok());
        let (is_done, text) = (field(9) == Outcome::Done.to_string(), field(11));
        let is_same = index.is_some_and(|index| as_text(&commands[index].text) == text);
        let is_begun = |index: usize| as_text(&commands[index].text).as_bytes().starts_with(&row[11]);
        if is_unfinished && !is_same && (numbers.is_none() || index.is_some_and(is_begun)) {
            return Ok((place.byte(), None));
        }
        let (line, attempt) = numbers.ok_or_else(|| damaged(place.line() as usize))?;
        if is_done && !is_same {
            let cause =
                format!("this line was {text:.60?} when it was done; restore it, and add new commands at the end");
            return Err(Error::at_line(file, line, cause));
        }
        if let Some(command) = index.map(|index| &mut commands[index]) {
            (command.attempts, command.is_done) = (command.attempts.max(attempt.into()), command.is_done || is_done);
        }
        if is_unfinished {
            return Ok((place.byte(), Some(row)));
        }
    }
    Ok((logged.len() as u64, None))
}
