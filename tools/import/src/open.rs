//! Opening a trace: unpacking it, and telling its format from its first bytes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use steptrace_decode::Context;

use crate::error::Result;
use crate::tensorflow;

/// So much of a file's content tells its format.
const START_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Json,
    Protobuf,
    ProtobufText,
}

impl Format {
    fn of(start: &[u8]) -> Option<Self> {
        match start.trim_ascii_start() {
            _ if tensorflow::is_binary(start) => Some(Self::Protobuf),
            [b'{', rest @ ..] if matches!(rest.trim_ascii_start(), [] | [b'"' | b'}' | b'\'', ..]) => Some(Self::Json),
            [b'[', rest @ ..] if matches!(rest.trim_ascii_start(), [] | [b'{' | b']' | b'[', ..]) => Some(Self::Json),
            _ => tensorflow::is_text(start).then_some(Self::ProtobufText),
        }
    }
}

/// A file whose reading shows as progress, and can be cancelled.
struct Watched<'a>(File, &'a Context);

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.check().map_err(io::Error::other)?;
        self.0.read(buffer).inspect(|&bytes| self.1.advance(bytes as u64))
    }
}

/// The content of a file, with any text as UTF-8, and its format if it has one of a trace.
pub(crate) fn open<'a>(path: &Path, context: &'a Context) -> Result<(Option<Format>, impl Read + use<'a>)> {
    let mut file = BufReader::with_capacity(1 << 16, Watched(File::open(path)?, context));
    let is_packed = file.fill_buf()?.starts_with(b"\x1f\x8b");
    let unpacked: Box<dyn Read> = if is_packed { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut content = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(unpacked);
    let mut start = Vec::new();
    let failure = content.by_ref().take(START_BYTES).read_to_end(&mut start).err();
    // A packed file that is cut short says so again when it is read on.
    if let Some(error) = failure.filter(|error| error.kind() != io::ErrorKind::UnexpectedEof) {
        return Err(error.into());
    }
    Ok((Format::of(&start), Cursor::new(start).chain(content)))
}
