//! The frame of a trace: the array of events, and the object around it. It is read through a window, one value at a time.
//!
//! The JSON library reads each event and each other value. Only the brackets and commas between them are read here, since
//! the format lets a writer leave a comma at the end, or stop at any point.

use std::io::{ErrorKind, Read};

use jiter::{JiterError, JiterErrorType, JsonErrorType};

use super::event::Event;
use super::json::{Json, parser};
use crate::error::{Error, Result};

const FIRST_WINDOW_BYTES: usize = 1 << 18;
/// No event, and no value beside the events, can be longer.
const MOST_VALUE_BYTES: usize = 64 << 20;

/// Takes what a trace has.
pub(super) trait Visitor {
    fn event(&mut self, event: &Event<'_>) -> Result<()>;
    /// A member of the object around the events.
    fn member(&mut self, key: &[u8], value: Json<'_>);
}

/// Why reading stops early.
enum Stop {
    CutShort,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) struct Stream<R> {
    input: R,
    window: Vec<u8>,
    /// What is left to parse of the window.
    start: usize,
    end: usize,
    /// Where the window begins in the input.
    base: u64,
    has_ended: bool,
    pub(super) has_events: bool,
}

fn is_for_lack_of_text(error: &JiterError, length: usize) -> bool {
    use JsonErrorType::*;
    matches!(
        error.error_type,
        JiterErrorType::JsonError(
            EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue
        )
    ) || error.index >= length
}

fn refusal(error: &JiterError) -> Error {
    match &error.error_type {
        JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
            Error::new("values are nested more than 200 deep, which is the limit")
        }
        cause => Error::new(format_args!("it is not valid JSON: {cause}")),
    }
}

impl<R: Read> Stream<R> {
    pub(super) fn new(input: R) -> Self {
        Self {
            input,
            window: vec![0; FIRST_WINDOW_BYTES],
            start: 0,
            end: 0,
            base: 0,
            has_ended: false,
            has_events: false,
        }
    }

    fn offset(&self) -> u64 {
        self.base + self.start as u64
    }

    /// Fills the window, which grows if one value takes all of it.
    fn read_on(&mut self) -> Result<(), Stop> {
        if self.has_ended {
            return Err(Stop::CutShort);
        }
        self.window.copy_within(self.start..self.end, 0);
        (self.base, self.start, self.end) = (self.offset(), 0, self.end - self.start);
        if self.end == MOST_VALUE_BYTES {
            return Err(Error::new("this value is longer than 64 MiB, which is the limit").at(self.base).into());
        } else if self.end == self.window.len() {
            self.window.resize(self.end * 2, 0);
        }
        while self.end < self.window.len() && !self.has_ended {
            match self.input.read(&mut self.window[self.end..]) {
                Ok(0) => self.has_ended = true,
                Ok(bytes) => self.end += bytes,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.has_ended = true,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(Error::from(error).at(self.base + self.end as u64).into()),
            }
        }
        Ok(())
    }

    /// The next byte that is not white space.
    #[inline]
    fn peek(&mut self) -> Result<u8, Stop> {
        loop {
            let rest = self.window[self.start..self.end].trim_ascii_start();
            self.start = self.end - rest.len();
            match rest.first() {
                Some(&byte) => return Ok(byte),
                None => self.read_on()?,
            }
        }
    }

    /// Takes one of these bytes.
    #[inline]
    fn take(&mut self, allowed: &[u8], expected: &str) -> Result<u8, Stop> {
        let byte = self.peek()?;
        if !allowed.contains(&byte) {
            return Err(self.unexpected(byte, expected));
        }
        self.start += 1;
        Ok(byte)
    }

    #[cold]
    fn unexpected(&self, byte: u8, expected: &str) -> Stop {
        Error::new(format_args!("expected {expected}, and found `{}`", byte.escape_ascii())).at(self.offset()).into()
    }

    /// Has `parse` read one value from the start of a text, with more text each time until it has enough. It returns the
    /// value's length and what came of using it.
    #[inline]
    fn value(&mut self, mut parse: impl FnMut(&[u8]) -> Result<(usize, Result<()>), JiterError>) -> Result<(), Stop> {
        loop {
            let text = &self.window[self.start..self.end];
            match parse(text) {
                Ok((length, used)) => {
                    used.map_err(|error| error.at(self.offset()))?;
                    self.start += length;
                    return Ok(());
                }
                Err(error) if is_for_lack_of_text(&error, text.len()) => self.read_on()?,
                Err(error) => return Err(refusal(&error).at(self.offset() + error.index as u64).into()),
            }
        }
    }

    /// Reads up to the array's end. Returns false if the input ends first, between two events.
    fn events(&mut self, visitor: &mut impl Visitor) -> Result<bool, Stop> {
        self.take(b"[", "an array of events")?;
        self.has_events = true;
        let mut needs_comma = false;
        loop {
            match (self.peek(), needs_comma) {
                (Ok(b']'), _) => return self.take(b"]", "").map(|_| true),
                (Ok(b','), true) => self.start += 1,
                (Ok(b'{'), false) => self.value(|text| {
                    let mut event = Event::default();
                    event.read(text).map(|length| (length, visitor.event(&event)))
                })?,
                (Ok(byte), true) => return Err(self.unexpected(byte, "`,` or `]` after an event")),
                (Ok(byte), false) => return Err(self.unexpected(byte, "an event, which is an object")),
                (Err(Stop::CutShort), _) => return Ok(false),
                (Err(stop), _) => return Err(stop),
            }
            needs_comma = !needs_comma;
        }
    }

    /// Has `take` use the next value.
    fn member(&mut self, mut take: impl FnMut(Json<'_>)) -> Result<(), Stop> {
        self.value(|text| {
            let mut parser = parser(text);
            let value = Json::read(&mut parser)?;
            // A number can go on beyond the window.
            parser.peek()?;
            take(value);
            Ok((parser.current_index(), Ok(())))
        })
    }

    fn object(&mut self, visitor: &mut impl Visitor) -> Result<(), Stop> {
        self.take(b"{", "an object")?;
        loop {
            match self.peek()? {
                b'}' => return self.take(b"}", "").map(drop),
                b'"' => {}
                byte => return Err(self.unexpected(byte, "a key in double quotes")),
            }
            let mut key = Vec::new();
            self.member(|found| key = found.bare().to_vec())?;
            self.take(b":", "`:`")?;
            match &key[..] {
                b"traceEvents" => self.events(visitor)?.then_some(()).ok_or(Stop::CutShort)?,
                _ => self.member(|value| visitor.member(&key, value))?,
            }
            if self.take(b",}", "`,` or `}`")? == b'}' {
                return Ok(());
            }
        }
    }

    /// Reads all of it. Returns the offset at which it is cut short, if it is. A bare array needs no closing bracket.
    pub(super) fn read(&mut self, visitor: &mut impl Visitor) -> Result<Option<u64>> {
        let read = self
            .peek()
            .and_then(|first| if first == b'[' { self.events(visitor).map(drop) } else { self.object(visitor) });
        match (read, self.has_events) {
            (Err(Stop::Failed(error)), _) => Err(error),
            (Err(Stop::CutShort), _) => Ok(Some(self.base + self.end as u64)),
            (Ok(()), false) => Ok(None),
            (Ok(()), true) => match self.peek().map(|byte| self.unexpected(byte, "nothing after the trace")) {
                Ok(Stop::Failed(error)) | Err(Stop::Failed(error)) => Err(error),
                _ => Ok(None),
            },
        }
    }
}
