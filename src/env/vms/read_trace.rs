//! Reads VM traces: as events, as lifetimes, or as requests without times.

use std::collections::{HashMap, VecDeque};
use std::path::Path;

use super::{Size, Trace, Vm};
use crate::input::time::{number, seconds};
use crate::input::{Row, Table, Tally};
use crate::{Error, Result};

const CPU: &[&str] = &["cpu", "cpus", "vcpus", "cores", "flavorvcpus"];
const MEM: &[&str] = &["mem", "memory", "ram", "flavorram"];
const ID: &[&str] = &["vmid", "id"];
const TIME: &[&str] = &["time", "at", "arrival", "timestamp"];
const LIFETIME: &[&str] = &["lt", "lifetime", "duration"];
/// The seconds between requests that have no times.
const UNTIMED_GAP: f64 = 60.0;

impl Trace {
    /// Parses any of the three forms. `path` only names the file in errors.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let table = Table::find(text, path, &[CPU, MEM, TIME, LIFETIME].concat());
        let table = table.ok_or_else(|| Error::in_file(path, "no header with the columns cpu and mem"))?;
        let needed =
            |names: &[&str]| table.column(names).ok_or_else(|| table.fault(format!("no column `{}`", names[0])));
        let (cpu, mem, lifetime) = (needed(CPU)?, needed(MEM)?, table.column(LIFETIME));
        let amount = |row: &Row, column| {
            row.required(column, "a size above 0", |text| number(text).filter(|&amount| amount > 0.0))
        };
        let size = |row: &Row| Ok(Size::new(amount(row, cpu)?, amount(row, mem)?));
        let kind = table
            .column(&["type"])
            .filter(|_| table.column(&["lt"]).is_none() && table.column(TIME).or(table.column(ID)).is_some());
        if lifetime.or(kind).is_none() && table.column(ID).and(table.column(TIME)).is_some() {
            return Err(table.fault("no column `type` or `lt` says which VMs are deleted"));
        }
        let time = if lifetime.or(kind).is_some() { Some(needed(TIME)?) } else { table.column(TIME) };

        let (mut tally, mut latest, mut count) = (Tally::default(), f64::NEG_INFINITY, 0.0);
        let mut read_time = |row: &Row, tally: &mut Tally| {
            count += 1.0;
            let at = time.map_or(Ok((count - 1.0) * UNTIMED_GAP), |column| {
                row.required(column, "a number of seconds", number)
            })?;
            if at < latest {
                tally.count(row.line, "out of time order, which were sorted");
            }
            latest = at.max(latest);
            Ok::<_, Error>(at)
        };
        let mut trace = if let Some(kind) = kind {
            let (id, mut events) = (needed(ID)?, Vec::new());
            table.for_each_fitting_row(|row| {
                let is_create = row.required(kind, "0 to create or 1 to delete", |text| {
                    number(text).filter(|&kind| kind == 0.0 || kind == 1.0)
                })? == 0.0;
                let size = is_create.then(|| size(row)).transpose()?;
                events.push(Event {
                    at: read_time(row, &mut tally)?,
                    id: row.text(id).to_owned(),
                    size,
                    line: row.line,
                });
                Ok(())
            })?;
            pair_up(events, &mut tally)
        } else {
            let mut vms = Vec::new();
            table.for_each_fitting_row(|row| {
                let lifetime = row.value(lifetime, "a lifetime of 0 or more", |text| {
                    seconds(text).filter(|&lifetime| lifetime >= 0.0)
                })?;
                vms.push((size(row)?, read_time(row, &mut tally)?, lifetime));
                Ok(())
            })?;
            Self::of_lifetimes(vms)
        };
        if trace.vms.is_empty() {
            return Err(table.fault("the trace has no create requests"));
        }
        trace.notes.extend((tally.rows() > 0).then(|| format!("rows: {tally}")));
        Ok(trace)
    }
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
