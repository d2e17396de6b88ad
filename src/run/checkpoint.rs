//! The checkpoint file: a magic word, the format version, and a series of blocks.
//!
//! A block is its length, its bytes, and a hash of them. The first is the [`Header`]. Once a round
//! has run, the master's state and each worker's follow, and then the best policy if the run keeps
//! one. An experiment keeps each finished run in such a file too, with a header of its own and no state.

use std::fs::File;
use std::io::{BufReader, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::champion::Champion;
use super::curve::Allowance;
use super::diagnostics::Diagnostics;
use super::folder::{self, CHECKPOINT};
use super::summary::CurvePoint;
use super::{FORMAT, Stop, check_format, migrate};
use crate::engine::{Engine, Totals};
use crate::input::Inputs;
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"dividend";

/// All of a run but the learner's state.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Header {
    /// The resolved config.
    pub config: String,
    /// A hash of each input file.
    pub inputs: Vec<u64>,
    pub totals: Totals,
    pub curve: Vec<CurvePoint>,
    pub diagnostics: Diagnostics,
    pub allowance: Allowance,
    /// Set if the learner converged, stalled or met its target in the last round.
    pub settled: Option<Stop>,
}

impl Header {
    /// Refuses files other than those that the run began with.
    pub fn check_inputs(&self, inputs: &Inputs) -> Result<()> {
        let changed = inputs.digests().find(|(_, digest)| !self.inputs.contains(digest));
        changed.map_or(Ok(()), |(path, _)| {
            Err(Error::in_file(path, "has changed since the run began, or is another file"))
        })
    }
}

pub(super) fn write(
    path: &Path,
    header: &impl Serialize,
    state: Option<(&mut Engine, Option<&Champion>)>,
) -> Result<()> {
    folder::replace(path, |out| {
        let mut put = |bytes: &[u8]| out.write_all(bytes).map_err(|cause| Error::cannot_write(path, cause));
        put(MAGIC)?;
        put(&FORMAT.to_le_bytes())?;
        let mut hash = 0;
        let mut put_block = |block: &[u8]| {
            // Chained, so that blocks cannot change places unnoticed.
            hash = xxh3_64_with_seed(block, hash);
            put(&(block.len() as u64).to_le_bytes())?;
            put(block)?;
            put(&hash.to_le_bytes())
        };
        put_block(&postcard::to_stdvec(header).expect("a header has no map or unsized part"))?;
        let Some((engine, champion)) = state else { return Ok(()) };
        engine.save(&mut put_block)?;
        champion.map_or(Ok(()), |best| put_block(&postcard::to_stdvec(best).expect("it has no unsized part")))
    })
}

pub(super) struct Reader {
    path: PathBuf,
    file: BufReader<File>,
    hash: u64,
    /// The version that wrote the file.
    pub format: u32,
}

impl Reader {
    pub fn of_run(run: &Path) -> Result<(Header, Self)> {
        let mut reader = Self::open(&folder::file_of(run, CHECKPOINT)?)?;
        let header = migrate::header(reader.format, &reader.block()?).map_err(|cause| reader.damaged(cause))?;
        Ok((header, reader))
    }

    pub fn open(path: &Path) -> Result<Self> {
        let path = path.to_owned();
        let file = BufReader::new(File::open(&path).map_err(|cause| Error::in_file(&path, cause))?);
        let mut reader = Self { path, file, hash: 0, format: 0 };
        if reader.bytes()? != *MAGIC {
            return Err(reader.damaged("it does not begin like one"));
        }
        reader.format = u32::from_le_bytes(reader.bytes()?);
        check_format(&reader.path, reader.format)?;
        Ok(reader)
    }

    pub fn value<T: DeserializeOwned>(&mut self) -> Result<T> {
        postcard::from_bytes(&self.block()?).map_err(|cause| self.damaged(cause))
    }

    pub fn block(&mut self) -> Result<Vec<u8>> {
        let length = u64::from_le_bytes(self.bytes()?);
        // Grown as the bytes arrive, since a damaged length could be anything.
        let mut block = Vec::new();
        (&mut self.file).take(length).read_to_end(&mut block).map_err(|cause| self.damaged(cause))?;
        self.hash = xxh3_64_with_seed(&block, self.hash);
        if u64::from_le_bytes(self.bytes()?) != self.hash {
            return Err(self.damaged("its hash does not match"));
        }
        Ok(block)
    }

    /// Runs `restore`, and refuses a state whose parts contradict each other, before anything is overwritten. Only a
    /// faulty writer gets such a state past the hash, and a learner indexes by its own state without checking, so the
    /// sign is a panic. On several ranks that panic ends the job instead.
    pub fn restore_whole(
        &mut self,
        engine: &mut Engine,
        ranks: usize,
        restore: impl FnOnce(&mut Self, &mut Engine) -> Result<()>,
    ) -> Result<()> {
        if ranks > 1 {
            return restore(self, engine);
        }
        let weights = catch_unwind(AssertUnwindSafe(|| restore(self, engine).and_then(|()| engine.weights())));
        weights.map_err(|_| self.damaged("the parts of its state do not fit each other"))?.map(drop)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact(&mut bytes).map_err(|_| self.damaged("it ends early"))?;
        Ok(bytes)
    }

    fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        Error::in_file(&self.path, format!("the file is damaged: {cause}"))
    }
}
