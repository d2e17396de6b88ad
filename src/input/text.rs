//! Turns a file into text, and refuses one that is too large before it has used up the memory.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use crate::{Error, Result, memory};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const CHUNK_BYTES: usize = 1 << 20;
/// For every file but JSON, which is often written as one line.
pub(super) const LINE_LIMIT_MIB: usize = 16;
const MAX_LINES: usize = 50_000_000;
/// The most that a reader builds from one line, beside its text: a VM, with its events and its place in a scenario.
const BYTES_PER_LINE: usize = 200;
/// A need below this is not worth a look at the machine.
const SURELY_THERE: usize = 32 << 20;

/// Refuses a file whose reading would need more `bytes` than this process may have.
pub(crate) fn check_room(path: &Path, bytes: usize) -> Result<()> {
    let present = if bytes < SURELY_THERE { u64::MAX } else { memory::of_process() };
    if bytes as u64 > present {
        return Err(Error::in_file(
            path,
            format!("too large for the limit of {} of memory here", memory::shown(present)),
        ));
    }
    Ok(())
}

/// The lines that have been read so far.
#[derive(Default)]
struct Lines {
    feeds: usize,
    returns: usize,
    last_start: usize,
}

impl Lines {
    fn count(&self) -> usize {
        self.feeds.max(self.returns) + 1
    }

    /// Counts what `text` has gained from `start` on.
    fn extend(&mut self, text: &[u8], start: usize) {
        let added = &text[start..];
        self.feeds += memchr::memchr_iter(b'\n', added).count();
        self.returns += memchr::memchr_iter(b'\r', added).count();
        self.last_start = memchr::memrchr2(b'\n', b'\r', added).map_or(self.last_start, |end| start + end + 1);
    }
}

fn open(path: &Path) -> std::io::Result<impl Read> {
    let mut file = BufReader::new(File::open(path)?);
    let is_gzip = file.fill_buf()?.starts_with(&GZIP_MAGIC);
    let bytes: Box<dyn Read> = if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let decoder = DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(bytes);
    // Asked for under four bytes at the end of its input, the decoder loses part of a character.
    Ok(BufReader::new(decoder))
}

/// A file's text. Gzip is unpacked, and a byte order mark tells UTF-16 from UTF-8.
pub fn read_text(path: &Path, limit_mib: u64) -> Result<String> {
    let too_large = || Error::in_file(path, format!("larger than the limit of {limit_mib} MiB"));
    if path.metadata().is_ok_and(|file| file.len() > limit_mib << 20) {
        return Err(too_large());
    }
    let mut source = open(path).map_err(|cause| Error::in_file(path, cause))?;
    let (mut text, mut lines) = (Vec::new(), Lines::default());
    loop {
        let start = text.len();
        let read = (&mut source).take(CHUNK_BYTES as u64).read_to_end(&mut text);
        lines.extend(&text, start);
        match read {
            Ok(0) => break,
            Ok(_) if text.len() as u64 > limit_mib << 20 => return Err(too_large()),
            Ok(_) => {}
            Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => {
                return Err(Error::at_line(path, lines.count(), "the compressed file is cut off here"));
            }
            Err(cause) => return Err(Error::in_file(path, cause)),
        }
        if text.len() - lines.last_start > LINE_LIMIT_MIB << 20 && !text.trim_ascii_start().starts_with(b"{") {
            return Err(Error::at_line(path, lines.count(), format!("longer than the limit of {LINE_LIMIT_MIB} MiB")));
        } else if lines.count() > MAX_LINES {
            return Err(Error::in_file(path, format!("past the limit of {MAX_LINES} lines")));
        }
        // A run's other ranks are sent a copy.
        check_room(path, 2 * text.len() + BYTES_PER_LINE * lines.count())?;
    }
    text.shrink_to_fit();
    String::from_utf8(text).map_err(|cause| Error::in_file(path, cause))
}
