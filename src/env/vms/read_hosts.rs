//! Reads a cluster's description, as TOML or as a table.

use std::path::Path;

use serde::Deserialize;
use toml::Spanned;

use super::{Host, PowerTable, Size};
use crate::input::time::number;
use crate::input::{Table, line_at, parse_toml};
use crate::{Error, Result};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    host: Vec<Spanned<HostTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HostTable {
    nodes: Vec<[f64; 2]>,
    count: Option<usize>,
    model: Option<String>,
    watts: Option<PowerTable>,
}

impl Host {
    /// The most hosts in a cluster.
    pub const MAX_COUNT: usize = 20_000;
    /// The most nodes in a host.
    pub const MAX_NODES: usize = 64;

    /// Parses `[[host]]` tables, or rows of `cpu1,ram1,cpu2,ram2,…`. `path` only names the file in errors.
    pub fn parse_all(text: &str, path: &Path) -> Result<Vec<Self>> {
        let hosts = match Table::find(text, path, &["cpu1", "ram1", "mem1"]) {
            Some(table) => from_table(&table)?,
            None => from_toml(text, path)?,
        };
        if hosts.is_empty() { Err(Error::in_file(path, "there is no host")) } else { Ok(hosts) }
    }

    /// Nodes from their cores and GB. One with neither is left out, since tables pad short rows so.
    pub fn nodes(sizes: &[[f64; 2]]) -> std::result::Result<Vec<Size>, String> {
        let sizes: Vec<[f64; 2]> = sizes.iter().copied().filter(|&size| size != [0.0; 2]).collect();
        let is_sound = |part: usize| {
            sizes.iter().all(|size| size[part] >= 0.01)
                && sizes.iter().map(|size| size[part]).sum::<f64>() <= Size::LIMIT
        };
        if (1..=Self::MAX_NODES).contains(&sizes.len()) && is_sound(0) && is_sound(1) {
            return Ok(sizes.iter().map(|&[cpu, mem]| Size::new(cpu, mem)).collect());
        }
        Err(format!(
            "a host needs 1 to {} nodes, each with some cores and memory, and at most {} of either in all",
            Self::MAX_NODES,
            Size::LIMIT
        ))
    }
}

fn too_many() -> String {
    format!("past the limit of {} hosts", Host::MAX_COUNT)
}

fn from_table(table: &Table) -> Result<Vec<Host>> {
    let mut columns = Vec::new();
    for node in 1.. {
        match (table.column(&[&format!("cpu{node}")]), table.column(&[&format!("ram{node}"), &format!("mem{node}")])) {
            (Some(cpu), Some(mem)) => columns.push([cpu, mem]),
            (None, None) => break,
            _ => return Err(table.fault(format!("the columns cpu{node} and ram{node} must come together"))),
        }
    }
    let mut hosts = Vec::new();
    let mut sums = vec![[0.0; 2]; columns.len()];
    table.for_each_fitting_row(|row| {
        if row.is_total() {
            return Ok(());
        }
        let amount = |column| Ok::<_, Error>(row.value(Some(column), "a number", number)?.unwrap_or(0.0));
        let sizes = columns.iter().map(|&[cpu, mem]| Ok([amount(cpu)?, amount(mem)?])).collect::<Result<Vec<_>>>()?;
        let is_unnamed = !columns.as_flattened().contains(&0) && row.text(0).is_empty();
        if is_unnamed && hosts.len() > 1 && sizes == sums {
            return Err(row.fault("this row is the sum of those above: label it `Total`, or give the host a name"));
        }
        sums.as_flattened_mut().iter_mut().zip(sizes.as_flattened()).for_each(|(sum, size)| *sum += size);
        hosts.push(Host::paper(hosts.len(), Host::nodes(&sizes).map_err(|cause| row.fault(cause))?));
        if hosts.len() > Host::MAX_COUNT { Err(row.fault(too_many())) } else { Ok(()) }
    })?;
    Ok(hosts)
}

fn from_toml(text: &str, path: &Path) -> Result<Vec<Host>> {
    let forms = "a cluster is [[host]] tables, or a table with the columns cpu1, ram1, …";
    let file: File = parse_toml(text, path).map_err(|error| Error::Input(format!("{error}; {forms}")))?;
    let mut hosts = Vec::new();
    for table in file.host {
        let fault = |cause: &str| Error::at_line(path, line_at(text, table.span().start), cause);
        let HostTable { nodes, count, model, watts } = table.get_ref();
        let nodes = Host::nodes(nodes).map_err(|cause| fault(&cause))?;
        let power = match (model, watts) {
            (Some(model), None) => Some(
                Host::power_of_model(model).ok_or_else(|| fault("the model must be ML110G5, DL360G7 or DL360Gen9"))?,
            ),
            (None, watts) if watts.iter().flatten().all(|watts| (0.0..1e9).contains(watts)) => *watts,
            _ => return Err(fault("give either a model, or watts that are not negative")),
        };
        if count.unwrap_or(1) > Host::MAX_COUNT - hosts.len() {
            return Err(fault(&too_many()));
        }
        for _ in 0..count.unwrap_or(1) {
            let host = Host::paper(hosts.len(), nodes.clone());
            hosts.push(Host { power: power.unwrap_or(host.power), ..host });
        }
    }
    Ok(hosts)
}
