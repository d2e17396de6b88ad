//! Reads VM traces: as events, as lifetimes, or as requests without times.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::Path;

use super::{Size, Trace, Vm};
use crate::input::time::{number, seconds};
use crate::input::{Dates, Row, Table, Tally, check_not_days, gibibytes};
use crate::{Error, Result};

const CPU: &[&str] = &["cpu", "cpus", "vcpus", "cores", "flavorvcpus"];
const MEM: &[&str] = &["mem", "memory", "ram", "flavorram"];
const ID: &[&str] = &["vmid", "id"];
const TIME: &[&str] = &[
    "time",
    "at",
    "arrival",
    "timestamp",
    "arrivaltime",
    "start",
    "starttime",
    "submit",
    "submittime",
    "created",
    "createdat",
    "createtime",
    "creationtime",
    "vmcreated",
];
const LIFETIME: &[&str] = &["lt", "lifetime", "duration", "lifespan", "runtime"];
const END: &[&str] = &[
    "end",
    "endtime",
    "departure",
    "departuretime",
    "finish",
    "finishtime",
    "stop",
    "stoptime",
    "deleted",
    "deletedat",
    "deletetime",
    "deletiontime",
    "vmdeleted",
];
/// The seconds between requests that have no times.
const UNTIMED_GAP: f64 = 60.0;

/// What tells when a VM is deleted, with its columns.
#[derive(Clone, Copy)]
enum Deletions {
    Events { kind: usize, id: usize },
    Lifetime(usize),
    End(usize),
    Never,
}

struct Columns {
    cpu: usize,
    mem: usize,
    time: Option<usize>,
    deletions: Deletions,
}

/// Whether some row with a `kind` of 1 has the id of one with 0. Otherwise the column is the VM's class.
fn has_deletion_events(table: &Table, kind: usize, id: usize) -> Result<bool> {
    let mut ids = [HashSet::new(), HashSet::new()];
    table.for_each_fitting_row(|row| {
        if let Some(kind @ (0.0 | 1.0)) = number(row.text(kind)) {
            ids[kind as usize].insert(xxhash_rust::xxh3::xxh3_64(row.text(id).as_bytes()));
        }
        Ok(())
    })?;
    Ok(!ids[0].is_disjoint(&ids[1]))
}

impl Columns {
    fn of(table: &Table) -> Result<Self> {
        let needed =
            |names: &[&str]| table.column(names).ok_or_else(|| table.fault(format!("no column `{}`", names[0])));
        let (cpu, mem) = (needed(CPU)?, needed(MEM)?);
        let (time, id) = (table.column(TIME), table.column(ID));
        let in_row = table.column(LIFETIME).map(Deletions::Lifetime).or(table.column(END).map(Deletions::End));
        let kind = table.column(&["type"]).filter(|_| table.column(&["lt"]).is_none() && time.or(id).is_some());
        let deletions = match (kind, id, in_row) {
            (Some(kind), Some(id), Some(_)) if has_deletion_events(table, kind, id)? => Deletions::Events { kind, id },
            (.., Some(in_row)) => in_row,
            (Some(kind), ..) => Deletions::Events { kind, id: needed(ID)? },
            (None, Some(_), None) if time.is_some() => {
                return Err(table.fault("no column `type` or `lt` or `end` says which VMs are deleted"));
            }
            _ => return Ok(Self { cpu, mem, time, deletions: Deletions::Never }),
        };
        Ok(Self { cpu, mem, time: Some(needed(TIME)?), deletions })
    }

    fn size(&self, row: &Row) -> Result<Size> {
        let is_positive = |amount: &f64| *amount > 0.0;
        let cpu = row.required(self.cpu, "a size above 0", |text| number(text).filter(is_positive))?;
        let mem = row.required(self.mem, "a size above 0", |text| gibibytes(text, 'G').filter(is_positive))?;
        Ok(Size::new(cpu, mem))
    }

    /// When the row's VM, which is requested `at`, is deleted.
    fn end(&self, row: &Row, at: f64, dates: &mut Dates) -> Result<Option<f64>> {
        match self.deletions {
            Deletions::Lifetime(column) => {
                let read = |text: &str| seconds(text).filter(|&lifetime| lifetime >= 0.0);
                Ok(row.value(Some(column), "a lifetime of 0 or more", read)?.map(|lifetime| at + lifetime))
            }
            Deletions::End(column) => match dates.seconds(row, Some(column))? {
                Some(end) if end < at => Err(row.fault("this VM ends before it starts: leave an unknown end empty")),
                end => Ok(end),
            },
            Deletions::Events { .. } | Deletions::Never => Ok(None),
        }
    }

    /// Among the columns that were not read may be times under names that are not known here.
    fn note_on_unread(&self, table: &Table) -> Option<String> {
        let read = [Some(self.cpu), Some(self.mem), self.time, table.column(ID)];
        let unread =
            (0..).zip(table.names()).filter(|(column, name)| !read.contains(&Some(*column)) && !name.is_empty());
        let unread = Vec::from_iter(unread.map(|(_, name)| name.as_str())).join(", ");
        (matches!(self.deletions, Deletions::Never) && !unread.is_empty()).then(|| {
            format!("no VM is ever deleted, as no column is named `lt`, `end` or `type`; not used: {unread:.200}")
        })
    }
}

impl Trace {
    /// Parses any of the three forms. `path` only names the file in errors.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let table = Table::find(text, path, &[CPU, MEM, TIME, LIFETIME, END].concat());
        let table = table.ok_or_else(|| Error::in_file(path, "no header with the columns cpu and mem"))?;
        let columns = Columns::of(&table)?;
        let mut trace = Dates::either_way(|dates| read_rows(&table, &columns, dates))?;
        if trace.vms.is_empty() {
            return Err(table.fault("the trace has no create requests"));
        }
        check_not_days(&table, trace.vms.iter().map(|vm| vm.at))?;
        trace.notes.extend(columns.note_on_unread(&table));
        if !matches!(columns.deletions, Deletions::Never) && trace.vms.iter().all(|vm| vm.end.is_none()) {
            trace.notes.push("no VM is ever deleted".to_owned());
        }
        Ok(trace)
    }
}

fn read_rows(table: &Table, columns: &Columns, dates: &mut Dates) -> Result<Trace> {
    let (mut events, mut vms) = (Vec::new(), Vec::new());
    let mut tally = Tally::default();
    let mut latest = f64::NEG_INFINITY;
    table.for_each_fitting_row(|row| {
        if row.is_total() {
            tally.count(row.line, "of totals, which were ignored");
            return Ok(());
        }
        let at = match columns.time {
            Some(column) => dates.seconds(row, Some(column))?.ok_or_else(|| row.lacks(column, "a time"))?,
            None => vms.len() as f64 * UNTIMED_GAP,
        };
        if at < latest {
            tally.count(row.line, "out of time order, which were sorted");
        }
        latest = at.max(latest);
        if let Deletions::Events { kind, id } = columns.deletions {
            let read = |text: &str| number(text).filter(|&kind| kind == 0.0 || kind == 1.0);
            let is_create = row.required(kind, "0 to create or 1 to delete", read)? == 0.0;
            let size = is_create.then(|| columns.size(row)).transpose()?;
            events.push(Event { at, id: row.text(id).to_owned(), size, line: row.line });
        } else {
            vms.push((columns.size(row)?, at, columns.end(row, at, dates)?));
        }
        Ok(())
    })?;
    let mut trace = if events.is_empty() { Trace::of_ends(vms) } else { pair_up(events, &mut tally) };
    trace.notes.extend((tally.rows() > 0).then(|| format!("rows: {tally}")));
    Ok(trace)
}

struct Event {
    at: f64,
    id: String,
    /// `None` for a deletion.
    size: Option<Size>,
    line: usize,
}

/// Gives each deletion to the oldest live VM of its id. Events at equal times keep the file's order.
fn pair_up(mut events: Vec<Event>, tally: &mut Tally) -> Trace {
    events.sort_by(|a, b| a.at.total_cmp(&b.at));
    let (mut vms, mut live) = (Vec::<Vm>::new(), HashMap::<String, VecDeque<usize>>::new());
    for Event { at, id, size, line } in events {
        let namesakes = live.entry(id).or_default();
        if let Some(size) = size {
            if !namesakes.is_empty() {
                tally.count(line, "repeating the id of a live VM, which count as new VMs");
            }
            namesakes.push_back(vms.len());
            vms.push(Vm { size, at, end: None });
        } else if let Some(oldest) = namesakes.pop_front() {
            vms[oldest].end = Some((at, vms.len()));
        } else {
            tally.count(line, "deleting an unknown VM, which were ignored");
        }
    }
    Trace { vms, notes: Vec::new() }
}
