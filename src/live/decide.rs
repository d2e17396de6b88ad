//! JSON Lines in and out.

use std::io::{BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::run::{self, Decider};
use crate::{Error, Result};

const LINE_LIMIT_MIB: u64 = 16;

/// Whose choices are asked for.
#[derive(Debug, Clone, Copy)]
pub enum Subject<'a> {
    /// A run folder's policy, or a policy file.
    Run(&'a Path),
    /// A problem, and one of its heuristics or runs.
    Named(&'a str, &'a str),
}

/// An answer, with its request's id as it was written.
#[derive(Serialize)]
struct Reply<'a> {
    #[serde(flatten)]
    answer: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Identified<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
}

/// Answers each line of `input` with a line of `output`, until the input ends or the reader goes away.
///
/// `changes` and the config `file` override the problem's settings, as in [`run::evaluate`].
pub fn decide(
    subject: Subject,
    file: Option<&Path>,
    changes: &[(String, String)],
    (input, output): (impl Read, impl Write),
    note: impl FnMut(&str),
) -> Result<()> {
    let standalone = match subject {
        Subject::Run(path) if file.is_none() && changes.is_empty() => run::standalone_decider(path)?,
        _ => None,
    };
    let served = if let Some(decider) = standalone {
        serve(decider, input, output)
    } else {
        let (problem, name) = match subject {
            Subject::Run(folder) => (run::problem_of(folder)?, Path::new(".").join(folder).display().to_string()),
            Subject::Named(problem, name) => (problem, name.to_owned()),
        };
        let config = run::Config::from_flags(problem, file, changes)?;
        run::with_decider(config, &name, note, |decider| serve(decider, input, output))?
    };
    match served {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(Error::Failed(format!("cannot answer: {cause}"))),
        _ => Ok(()),
    }
}

fn serve(mut decider: Decider, input: impl Read, output: impl Write) -> std::io::Result<()> {
    let (mut input, mut output, mut line) =
        (BufReader::with_capacity(1 << 16, input), BufWriter::new(output), Vec::new());
    for number in 1u64.. {
        // Answers are gathered only while the next line is already here.
        if !input.buffer().contains(&b'\n') {
            output.flush()?;
        }
        line.clear();
        let length = (&mut input).take(LINE_LIMIT_MIB << 20).read_until(b'\n', &mut line)? as u64;
        let request = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        let answer = match request {
            _ if length == 0 => break,
            _ if length == LINE_LIMIT_MIB << 20 && !line.ends_with(b"\n") => {
                input.skip_until(b'\n')?;
                Err(format!("longer than the limit of {LINE_LIMIT_MIB} MiB"))
            }
            [] => continue,
            [b'{', ..] => decider(request),
            _ => Err("expected a JSON object".to_owned()),
        };
        let answer = answer.unwrap_or_else(|cause| json!({ "error": cause, "line": number }));
        let identified = request.windows(4).any(|word| word == b"\"id\"").then(|| serde_json::from_slice(request).ok());
        let id = identified.flatten().and_then(|identified: Identified| identified.id);
        serde_json::to_writer(&mut output, &Reply { answer, id })?;
        output.write_all(b"\n")?;
    }
    output.flush()
}
