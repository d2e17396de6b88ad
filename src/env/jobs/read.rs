//! Reads the Standard Workload Format, `sacct`'s output and CSV.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use super::aligned::with_bars;
use super::log::{Entry, Log};
use crate::input::time::{moment, number, seconds};
use crate::input::{Row, Table, numbered_lines};
use crate::{Error, Result};

const SWF_FIELDS: usize = 18;
const KIB_PER_GIB: f64 = 1024.0 * 1024.0;

const SUBMIT: &[&str] = &["submit", "submittime", "submits", "submittimes", "submitted", "arrival", "arrivaltime"];
const RUN_TIME: &[&str] = &["runtime", "runtimes", "runtimeseconds", "elapsedraw", "elapsed", "duration", "durations"];
const CPU: &[&str] = &["cpus", "cpu", "ncpus", "alloccpus", "reqcpus", "processors", "procs", "nprocs", "cores"];
const MEM: &[&str] = &["mem", "memory", "memgb", "memgib", "memorygb"];
const LIMIT: &[&str] = &["timelimit", "limit"];
const JOB_ID: &[&str] = &["jobid", "jobidraw"];

impl Log {
    /// Parses a log in any of the three formats. `path` only names the file in errors.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let barred = with_bars(text, path)?;
        let text = barred.as_deref().unwrap_or(text);
        let mut rows = numbered_lines(text).filter(|(_, line)| !is_swf_comment(line));
        let table = Table::find(text, path, &[SUBMIT, RUN_TIME, CPU, JOB_ID].concat());
        let is_numbers = |&(_, line): &(usize, &str)| {
            swf_fields(line).count() >= 5 && swf_fields(line).all(|field| number(field).is_some())
        };
        // An SWF file's comments may name its columns.
        let is_header = |table: &Table, record: Option<(usize, &str)>| {
            let is_swf = record.is_some_and(|(_, record)| record.split_whitespace().count() == SWF_FIELDS);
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
        if count != SWF_FIELDS {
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
    is_slurm: bool,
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

    /// Why a row is not a finished job, if it is not.
    fn reason_to_skip(&self, row: &Row) -> Option<&'static str> {
        // A step is `123.batch` or `123.0`. Other logs may well have dots in their ids.
        let is_step = |id: &str| id.starts_with(|first: char| first.is_ascii_digit()) && id.contains('.');
        let is_unfinished = |state: &str| {
            ["RUNNING", "PENDING", "SUSPENDED", "STOPPED"].iter().any(|other| state.eq_ignore_ascii_case(other))
        };
        if self.is_slurm && self.job_id.is_some_and(|column| is_step(row.text(column))) {
            Some("that are job steps")
        } else {
            self.state.is_some_and(|column| is_unfinished(row.text(column))).then_some("that had not finished")
        }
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

/// A size such as `512M` or `2 GiB`, in `unit` if it has none.
fn gibibytes(text: &str, unit: char) -> Option<f64> {
    let text = text.to_ascii_uppercase();
    let (amount, unit) = match text.trim_end_matches(['B', 'I']).char_indices().last()? {
        (at, letter) if letter.is_ascii_alphabetic() => (&text[..at], letter),
        _ => (&text[..], unit),
    };
    Some(number(amount.trim())? * 1024f64.powi("KMGTP".find(unit)? as i32 - 2))
}

/// Reads the table with the day first in dates, and again with the month first if that would differ.
fn read_table(table: &Table, path: &Path) -> Result<Log> {
    let columns = Columns::of(table)?;
    let mut ambiguous = None;
    let day_first = read_rows(table, &columns, 0, &mut ambiguous, path);
    let Some(ambiguity) = ambiguous.take() else { return day_first };
    match (day_first, read_rows(table, &columns, 1, &mut ambiguous, path)) {
        (Ok(_), Ok(_)) => Err(ambiguity),
        (day_first, month_first) => day_first.or(month_first),
    }
}

fn read_rows(
    table: &Table,
    columns: &Columns,
    reading: usize,
    ambiguous: &mut Option<Error>,
    path: &Path,
) -> Result<Log> {
    let mut log = Log::default();
    table.for_each_row(|row| {
        let reason = match row.misfit() {
            Some(misfit) if !table.is_unquoted() => return Err(row.fault(misfit)),
            Some(_) => Some("with a `|` or a line end inside a field"),
            None => columns.reason_to_skip(row),
        };
        if let Some(reason) = reason {
            log.skip(row.line, reason);
            return Ok(());
        }
        let mut time = |column| {
            row.value(column, "a time, such as 90.5 or 2024-02-01T14:00:00", |text| {
                let readings = moment(text)?;
                if readings[0] != readings[1] {
                    ambiguous.get_or_insert_with(|| {
                        row.fault(format!("{text:?} may have the day or the month first: write dates as 2024-02-01"))
                    });
                }
                readings[reading]
            })
        };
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
    let is_sacct = table.is_unquoted() && table.column(&["elapsed", "elapsedraw", "ncpus", "alloccpus"]).is_some();
    if is_sacct && columns.job_id.is_none() && in_small_groups >= 4 && 3 * in_small_groups >= 2 * log.jobs.len() {
        return Err(table.fault("many rows look like steps of the job above them: add `JobID` to sacct's --format"));
    }
    // A spreadsheet shows the dates from 2000 to 2060 as these numbers of days.
    let is_like_days = log.jobs.iter().all(|job| (36_526.0..58_440.0).contains(&job.submit));
    if is_like_days && log.jobs.iter().any(|job| job.submit.fract() != 0.0) {
        return Err(table.fault(
            "the submit times look like a spreadsheet's day numbers: save them as dates, or as seconds from 0",
        ));
    }
    log.finish(path, table.header_line)
}
