//! The text form of protocol buffers, which `str(run_metadata)` gives. It is turned into the binary form of a `StepStats`.
//!
//! Libraries for this need the descriptors of all that a message can hold. Here, any field that is not in the table is skipped.

use prost::encoding::{WireType, encode_key, encode_varint};

use crate::error::{Error, Result};

const MOST_DEPTH: usize = 100;

#[derive(Clone, Copy)]
enum Type {
    Message(Fields),
    /// A message whose fields count as those of the one around it.
    Wrapper(Fields),
    Text,
    Integer,
    Dtype,
}

type Fields = &'static [(&'static str, u32, Type)];

use Type::{Dtype, Integer, Message, Text, Wrapper};

const STEP_STATS: Fields = &[("dev_stats", 1, Message(DEVICE))];
const EITHER: Fields = &[STEP_STATS[0], ("step_stats", 1, Wrapper(STEP_STATS))];
const DEVICE: Fields = &[
    ("device", 1, Text),
    ("node_stats", 2, Message(NODE)),
    ("thread_names", 3, Message(&[("key", 1, Integer), ("value", 2, Text)])),
];
const NODE: Fields = &[
    ("node_name", 1, Text),
    ("all_start_micros", 2, Integer),
    ("op_start_rel_micros", 3, Integer),
    ("op_end_rel_micros", 4, Integer),
    ("all_end_rel_micros", 5, Integer),
    ("memory", 6, Message(MEMORY)),
    ("output", 7, Message(&[("slot", 1, Integer), ("tensor_description", 3, Message(TENSOR))])),
    ("timeline_label", 8, Text),
    ("scheduled_micros", 9, Integer),
    ("thread_id", 10, Integer),
    ("memory_stats", 12, Message(&[("temp_memory_size", 1, Integer), ("persistent_memory_size", 3, Integer)])),
    ("all_start_nanos", 13, Integer),
    ("op_start_rel_nanos", 14, Integer),
    ("op_end_rel_nanos", 15, Integer),
    ("all_end_rel_nanos", 16, Integer),
    ("scheduled_nanos", 17, Integer),
];
const MEMORY: Fields = &[
    ("allocator_name", 1, Text),
    ("total_bytes", 2, Integer),
    ("peak_bytes", 3, Integer),
    ("live_bytes", 4, Integer),
    ("allocator_bytes_in_use", 5, Integer),
    ("allocation_records", 6, Message(&[("alloc_micros", 1, Integer), ("alloc_bytes", 2, Integer)])),
];
const TENSOR: Fields = &[
    ("dtype", 1, Dtype),
    ("shape", 2, Message(&[("dim", 2, Message(&[("size", 1, Integer)]))])),
    ("allocation_description", 4, Message(BUFFER)),
];
const BUFFER: Fields = &[
    ("requested_bytes", 1, Integer),
    ("allocated_bytes", 2, Integer),
    ("allocator_name", 3, Text),
    ("allocation_id", 4, Integer),
];
/// In the order of their numbers. That of a reference to one is 100 higher.
const DATA_TYPES: &str = "INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32 \
    BFLOAT16 QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2 FLOAT8_E4M3FN FLOAT8_E4M3FNUZ \
    FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2 FLOAT4_E2M1FN";

/// A type that is newer than the list is invalid, which is 0.
fn data_type(word: &str) -> Option<u64> {
    let name = word.strip_prefix("DT_")?;
    let (name, base) = name.strip_suffix("_REF").map_or((name, 0), |name| (name, 100));
    Some(DATA_TYPES.split(' ').position(|known| known == name).map_or(0, |number| base + number as u64))
}

fn integer(word: &str) -> Option<u64> {
    word.parse().ok().or_else(|| word.parse::<i64>().ok().map(|number| number as u64))
}

fn put_bytes(out: &mut Vec<u8>, number: u32, bytes: &[u8]) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

struct Parser<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Parser<'a> {
    /// The next byte that is neither white space nor in a comment.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b'#' => drop(self.take_while(|byte| !b"\r\n".contains(&byte))),
                byte if byte.is_ascii_whitespace() => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    fn take_while(&mut self, belongs: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = &self.text[self.at..];
        let taken = &rest[..rest.iter().position(|&byte| !belongs(byte)).unwrap_or(rest.len())];
        self.at += taken.len();
        taken
    }

    fn skip(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    fn expected(&mut self, what: &str) -> Error {
        let found = self.peek().map_or("the end".to_owned(), |byte| format!("`{}`", byte.escape_ascii()));
        Error::new(format_args!("expected {what}, and found {found}")).at(self.at as u64)
    }

    /// A name, a number or an enum's value.
    fn word(&mut self, what: &str) -> Result<&'a str> {
        self.peek();
        let word = self.take_while(|byte| byte.is_ascii_alphanumeric() || b"_.+-".contains(&byte));
        str::from_utf8(word).ok().filter(|word| !word.is_empty()).ok_or_else(|| self.expected(what))
    }

    /// The byte that the text after a backslash stands for.
    fn escaped(&mut self) -> Option<u8> {
        let first = *self.text.get(self.at)?;
        let (radix, most) = if first == b'x' { (16, 2) } else { (8, 3) };
        self.at += usize::from(first == b'x');
        let digits = self.text[self.at..].iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
        let (count, value) = digits.fold((0, 0), |(count, value), digit| (count + 1, value * radix + digit));
        self.at += if count > 0 || first == b'x' { count } else { 1 };
        match b"abfnrtv".iter().position(|&letter| letter == first) {
            _ if count > 0 => Some(value as u8),
            Some(place) => Some(b"\x07\x08\x0c\n\r\t\x0b"[place]),
            None => Some(first),
        }
    }

    /// Strings that follow each other are one.
    fn string(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while let Some(quote @ (b'"' | b'\'')) = self.peek() {
            let start = self.at as u64;
            self.at += 1;
            loop {
                bytes.extend_from_slice(self.take_while(|byte| ![quote, b'\\', b'\n'].contains(&byte)));
                let next = self.text.get(self.at).copied().filter(|&byte| byte != b'\n');
                self.at += usize::from(next.is_some());
                if next == Some(quote) {
                    break;
                }
                bytes.push(
                    next.and_then(|_| self.escaped()).ok_or_else(|| Error::new("this string has no end").at(start))?,
                );
            }
        }
        Ok(bytes)
    }

    /// Reads one value, and adds it to `out` if its field is known.
    fn value(&mut self, field: Option<(u32, Type)>, depth: usize, out: &mut Vec<u8>) -> Result<()> {
        match (self.peek(), field) {
            _ if depth == MOST_DEPTH => {
                return Err(Error::new("messages are nested more than 100 deep, which is the limit").at(self.at as u64));
            }
            (Some(opening @ (b'{' | b'<')), None | Some((_, Message(_) | Wrapper(_)))) => {
                self.at += 1;
                let (closing, mut inner) = (Some(if opening == b'{' { b'}' } else { b'>' }), Vec::new());
                match field {
                    Some((number, Message(fields))) => {
                        self.message(fields, closing, depth + 1, &mut inner)?;
                        put_bytes(out, number, &inner);
                    }
                    Some((_, Wrapper(fields))) => self.message(fields, closing, depth + 1, out)?,
                    _ => self.message(&[], closing, depth + 1, &mut inner)?,
                }
                self.at += 1;
            }
            (Some(b'['), _) => {
                self.at += 1;
                while !self.skip(b']') {
                    self.value(field, depth + 1, out)?;
                    self.skip(b',');
                }
            }
            (Some(b'"' | b'\''), None) => drop(self.string()?),
            (Some(b'"' | b'\''), Some((number, Text))) => {
                put_bytes(out, number, String::from_utf8_lossy(&self.string()?).as_bytes());
            }
            (_, None) => drop(self.word("a value")?),
            (_, Some((number, kind @ (Integer | Dtype)))) => {
                let (start, word) = (self.at as u64, self.word("an integer")?);
                let value = integer(word).or_else(|| data_type(word).filter(|_| matches!(kind, Dtype)));
                let refusal = || Error::new(format_args!("expected an integer, and found `{word:.40}`")).at(start);
                encode_key(number, WireType::Varint, out);
                encode_varint(value.ok_or_else(refusal)?, out);
            }
            (_, Some((_, Text))) => return Err(self.expected("a string")),
            _ => return Err(self.expected("`{`")),
        }
        Ok(())
    }

    /// Reads fields up to `closing`, or to the end of the text.
    fn message(&mut self, fields: Fields, closing: Option<u8>, depth: usize, out: &mut Vec<u8>) -> Result<()> {
        while self.peek() != closing {
            // The name of an extension is in brackets.
            let name = if self.skip(b'[') {
                self.take_while(|byte| byte != b']');
                self.skip(b']');
                ""
            } else {
                self.word(if closing.is_some() { "a field's name or `}`" } else { "a field's name" })?
            };
            self.skip(b':');
            self.value(fields.iter().find(|field| field.0 == name).map(|field| (field.1, field.2)), depth, out)?;
            let _ = self.skip(b',') || self.skip(b';');
        }
        Ok(())
    }
}

pub(crate) fn is_text(start: &[u8]) -> bool {
    let mut parser = Parser { text: start, at: 0 };
    parser.word("").is_ok_and(|name| EITHER.iter().any(|field| field.0 == name))
        && matches!(parser.peek(), Some(b'{' | b'<' | b':'))
}

pub(super) fn to_binary(text: &[u8]) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    Parser { text, at: 0 }.message(EITHER, None, 0, &mut out)?;
    Ok(out)
}
