//! Reads the Standard Workload Format, `sacct`'s output and CSV.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use super::aligned::with_bars;
use super::log::{Entry, Log};
use crate::input::time::{number, seconds};
use crate::input::{Dates, Row, Table, check_not_days, gibibytes, line_at, numbered_lines};
use crate::{Error, Result};

const SWF_FIELDS: usize = 18;
const KIB_PER_GIB: f64 = 1024.0 * 1024.0;

const SUBMIT: &[&str] = &["submit", "submittime", "submits", "submittimes", "submitted", "arrival", "arrivaltime"];
const RUN_TIME: &[&str] = &["runtime", "runtimes", "runtimeseconds", "elapsedraw", "elapsed", "duration", "durations"];
const CPU: &[&str] = &["cpus", "cpu", "ncpus", "alloccpus", "reqcpus", "processors", "procs", "nprocs", "cores"];
const MEM: &[&str] = &["mem", "memory", "memgb", "memgib", "memorygb"];
const LIMIT: &[&str] = &["timelimit", "limit"];
/// The states of jobs that had not finished, as Slurm, PBS, LSF and `dispatch` write them.
const UNFINISHED: &[&str] = &["running", "pending", "suspended", "stopped", "queued", "run", "pend", "r", "q", "pd"];
const JOB_ID: &[&str] = &["jobid", "jobidraw"];

impl Log {
    /// Parses a log in any of the three formats. `path` only names the file in errors.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        if text.trim_start().starts_with('{') || text.trim_start().starts_with("meta:") {
            let cause = "sacct's JSON and YAML are not read: export with `sacct --allocations --duplicates --parsable2 \
                         --format JobID,Submit,Elapsed,NCPUS,AllocTRES,Timelimit,State`";
            return Err(Error::at_line(path, line_at(text, text.len() - text.trim_start().len()), cause));
        }
        let barred = with_bars(text, path)?;
        let text = barred.as_deref().unwrap_or(text);
        let mut rows = numbered_lines(text).filter(|(_, line)| !is_swf_comment(line));
        let table = Table::find(text, path, &[SUBMIT, RUN_TIME, CPU, JOB_ID].concat());
        // A record with a typing error is still mostly numbers, and must not pass for a title.
        let is_numbers = |&(_, line): &(usize, &str)| {
            let fields = || swf_fields(line).take(SWF_FIELDS);
            let numbers = fields().filter_map(number).count();
            numbers >= 5 && numbers == fields().count() || 3 * numbers >= 2 * SWF_FIELDS
        };
        // An SWF file's comments may name its columns.
        let is_header = |table: &Table, record: Option<(usize, &str)>| {
            let is_swf = record.is_some_and(|(_, record)| record.split_whitespace().count() >= SWF_FIELDS);
            let is_comment = || {
                numbered_lines(text)
                    .take(table.header_line)
                    .any(|(line, text)| line == table.header_line && is_swf_comment(text))
            };
            table.column(SUBMIT).or(table.column(RUN_TIME)).is_some() && !(is_swf && is_comment())
        };
        match (table, rows.clone().take(10).find(is_numbers), rows.next()) {
            (Some(table), record, _) if is_header(&table, record) => read_table(&table, path),
            (_, Some((first_line, _)), _) => read_swf(text, first_line, path),
            (Some(table), ..) => read_table(&table, path),
            (.., Some((line, row))) if row.contains('|') => {
                Err(Error::at_line(path, line, "sacct output needs its header row: export it without --noheader"))
            }
            (.., Some((line, _))) => Err(Error::at_line(
                path,
                line,
                "neither an SWF record nor a header with the columns submit, runtime and cpus",
            )),
            (.., None) => Self::default().finish(path, numbered_lines(text).last().map_or(1, |(line, _)| line)),
        }
    }
}

fn is_swf_comment(line: &str) -> bool {
    line.trim_start().trim_start_matches('"').starts_with([';', '#', '\u{1a}'])
}

fn swf_fields(line: &str) -> impl Iterator<Item = &str> {
    line.split([' ', '\t', ',', ';']).filter(|field| !field.is_empty())
}

fn read_swf(text: &str, first_line: usize, path: &Path) -> Result<Log> {
    let (mut log, mut listed_whole, mut in_parts) = (Log::default(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    let mut records =
        numbered_lines(text).filter(|&(line, record)| line >= first_line && !is_swf_comment(record)).peekable();
    // Some archives add fields of their own to every record. In only some, or among commas, they are a mistake.
    let has_additions = |record: &str| {
        record.split_whitespace().take(SWF_FIELDS).filter_map(number).count() == SWF_FIELDS
            && record.split_whitespace().count() > SWF_FIELDS
    };
    let is_extended = records.clone().take(2).all(|(_, record)| has_additions(record));
    while let Some((line, record)) = records.next() {
        let (mut fields, mut count) = ([0.0; SWF_FIELDS], 0);
        for field in swf_fields(record) {
            if let Some(slot) = fields.get_mut(count) {
                *slot = number(field).ok_or_else(|| {
                    Error::at_line(path, line, format!("field {}, {field:.40?}, is not a number", count + 1))
                })?;
            }
            count += 1;
        }
        if count == 0 {
            continue;
        }
        if count != SWF_FIELDS && !(is_extended && has_additions(record)) {
            let cut = if count < SWF_FIELDS && records.peek().is_none() { "the file is cut off: " } else { "" };
            return Err(Error::at_line(
                path,
                line,
                format!("{cut}this record has {count} fields, and SWF has {SWF_FIELDS}"),
            ));
        }
        let [job, submit, _, run_time, allocated, _, used_kib, requested, limit, requested_kib, status, ..] = fields;
        let cpu = if allocated > 0.0 { allocated } else { requested };
        let mem = cpu * if requested_kib > 0.0 { requested_kib } else { used_kib } / KIB_PER_GIB;
        let entry =
            Entry { submit: Some(submit), seconds: Some(run_time), cpu: Some(cpu), mem: Some(mem), limit: Some(limit) };
        if [2.0, 3.0, 4.0].contains(&status) {
            in_parts.entry(job as i64).or_default().push((line, entry));
        } else {
            listed_whole.push(job as i64);
            log.add(line, entry);
        }
    }
    let listed_whole: HashSet<i64> = listed_whole.into_iter().filter(|job| in_parts.contains_key(job)).collect();
    for (job, parts) in in_parts {
        let seconds = parts.iter().filter_map(|(_, part)| part.seconds).filter(|&seconds| seconds > 0.0).sum();
        for (place, (line, part)) in parts.into_iter().enumerate() {
            if place == 0 && !listed_whole.contains(&job) {
                log.add(line, Entry { seconds: Some(seconds), ..part });
            } else {
                log.skip(line, "that are parts of a job counted whole");
            }
        }
    }
    log.finish(path, first_line)
}

struct Columns {
    submit: Option<usize>,
    run_time: Option<usize>,
    /// Used only without a run time.
    start_and_end: Option<(usize, usize)>,
    cpu: Option<usize>,
    mem: Option<usize>,
    slurm_mem: Option<usize>,
    slurm_resources: Option<usize>,
    nodes: Option<usize>,
    limit: Option<usize>,
    limit_minutes: Option<usize>,
    state: Option<usize>,
    job_id: Option<usize>,
    /// Whether it may be Slurm's, and whether it surely is.
    is_slurm: bool,
    is_sacct: bool,
    /// Whether the first column holds names, which may be any word.
    begins_with_name: bool,
}

impl Columns {
    fn of(table: &Table) -> Result<Self> {
        let run_time = table.column(RUN_TIME);
        let columns = Self {
            submit: table.column(SUBMIT),
            run_time,
            start_and_end: table
                .column(&["start", "starttime"])
                .zip(table.column(&["end", "endtime"]))
                .filter(|_| run_time.is_none()),
            cpu: table.column(CPU),
            mem: table.column(MEM),
            slurm_mem: table.column(&["reqmem"]),
            slurm_resources: table.column(&["alloctres", "reqtres"]),
            nodes: table.column(&["nnodes", "allocnodes"]),
            limit: table.column(LIMIT),
            limit_minutes: table.column(&["timelimitraw"]),
            state: table.column(&["state", "outcome"]),
            job_id: table.column(JOB_ID),
            is_slurm: table.is_unquoted() || table.column(&["state", "reqmem"]).is_some(),
            is_sacct: table.is_unquoted() && table.column(&["elapsed", "elapsedraw", "ncpus", "alloccpus"]).is_some(),
            begins_with_name: table.column(&["jobname", "name", "command"]) == Some(0),
        };
        let required = [
            (columns.submit.is_some(), "the submit time: add `Submit`"),
            (
                run_time.is_some() || columns.start_and_end.is_some(),
                "the run time: add `runtime` or `Elapsed`, or `Start` and `End`",
            ),
            (columns.cpu.is_some(), "processors: add `cpus` or `NCPUS`"),
        ];
        required
            .iter()
            .find(|(is_there, _)| !is_there)
            .map_or(Ok(columns), |(_, what)| Err(table.fault(format!("no column for {what}"))))
    }

    /// Why a row is not a finished job, if it is not. `last_id` is that of the last row that was no step.
    fn reason_to_skip(&self, row: &Row, last_id: &mut String) -> Option<&'static str> {
        let id = self.job_id.map_or("", |column| row.text(column));
        if self.is_slurm && self.is_step(id, last_id) {
            return Some("that are job steps");
        }
        id.clone_into(last_id);
        let is_unfinished = |state: &str| UNFINISHED.iter().any(|other| state.eq_ignore_ascii_case(other));
        self.state.is_some_and(|column| is_unfinished(row.text(column))).then_some("that had not finished")
    }

    /// A step is `123.batch` or `123.0`. But PBS names a job `123.server`, and HTCondor `123.0`.
    fn is_step(&self, id: &str, last_id: &str) -> bool {
        let Some((job, step)) = id.split_once('.').filter(|_| id.starts_with(|first: char| first.is_ascii_digit()))
        else {
            return false;
        };
        let is_numbered = step.bytes().all(|byte| byte.is_ascii_digit() || byte == b'+');
        let is_named =
            ["batch", "extern", "interactive"].contains(&step.to_lowercase().as_str()) || step.ends_with('+');
        job == last_id || is_named || is_numbered && self.is_sacct
    }

    fn memory(&self, row: &Row, cpu: Option<f64>) -> Result<Option<f64>> {
        let listed = |list: &str| {
            list.split(',').find_map(|item| item.strip_prefix("mem=")).and_then(|size| gibibytes(size, 'M'))
        };
        if let Some(size) = self.slurm_resources.and_then(|column| listed(row.text(column))) {
            return Ok(Some(size));
        }
        let nodes = row.value(self.nodes, "a number", count)?;
        let requested = |text: &str| {
            let size = gibibytes(text.trim_end_matches(['n', 'c', '?']), 'M')?;
            // Some versions of Slurm print their "per CPU" flag, 2³¹ MiB, as part of the size.
            const PER_CPU: f64 = (1 << 21) as f64;
            let per_cpu = size >= PER_CPU || text.ends_with('c');
            Some(size % PER_CPU * if per_cpu { cpu } else { nodes.filter(|_| text.ends_with('n')) }.unwrap_or(1.0))
        };
        Ok(row.value(self.mem, "a size, such as 1.5 or 512M", |text| gibibytes(text, 'G'))?.or(row.value(
            self.slurm_mem,
            "a size",
            requested,
        )?))
    }
}

/// A count, which Slurm may shorten to `2K`.
fn count(text: &str) -> Option<f64> {
    number(text).or_else(|| Some(1024.0 * number(text.strip_suffix('K')?)?))
}

fn read_table(table: &Table, path: &Path) -> Result<Log> {
    let columns = Columns::of(table)?;
    Dates::either_way(|dates| read_rows(table, &columns, dates, path))
}

fn read_rows(table: &Table, columns: &Columns, dates: &mut Dates, path: &Path) -> Result<Log> {
    let mut last_id = String::new();
    let has_submit_time = |row: &Row| columns.submit.is_some_and(|column| !row.text(column).is_empty());
    let mut log = Log::default();
    table.for_each_row(|row| {
        let reason = match row.misfit() {
            _ if row.is_total() && !(columns.begins_with_name && has_submit_time(row)) => Some("of totals"),
            Some(misfit) if !table.is_unquoted() => return Err(row.fault(misfit)),
            Some(_) => Some("with a `|` or a line end inside a field"),
            None => columns.reason_to_skip(row, &mut last_id),
        };
        if let Some(reason) = reason {
            log.skip(row.line, reason);
            return Ok(());
        }
        let mut time = |column| dates.seconds(row, column);
        let length = |column| row.value(column, "a length of time, such as 90.5 or 1-02:03:04", seconds);
        let run_time = match columns.start_and_end {
            Some((start, end)) => time(Some(start))?.zip(time(Some(end))?).map(|(start, end)| end - start),
            None => length(columns.run_time)?,
        };
        let cpu = row.value(columns.cpu, "a number", count)?;
        let limit = length(columns.limit)?
            .or(row.value(columns.limit_minutes, "a number", number)?.map(|minutes| 60.0 * minutes));
        log.add(
            row.line,
            Entry { submit: time(columns.submit)?, seconds: run_time, cpu, mem: columns.memory(row, cpu)?, limit },
        );
        Ok(())
    })?;
    // A batch script's steps follow its job and are as long, and only an id would tell them apart. An array's
    // jobs can be as long as each other too, but not in twos and threes throughout.
    let alike = log.jobs.chunk_by(|one, next| one.seconds == next.seconds).map(<[_]>::len);
    let in_small_groups: usize = alike.filter(|rows| (2..=4).contains(rows)).sum();
    if columns.is_sacct && columns.job_id.is_none() && in_small_groups >= 4 && 3 * in_small_groups >= 2 * log.jobs.len()
    {
        return Err(table.fault("many rows look like steps of the job above them: add `JobID` to sacct's --format"));
    }
    check_not_days(table, log.jobs.iter().map(|job| job.submit))?;
    log.finish(path, table.header_line)
}
