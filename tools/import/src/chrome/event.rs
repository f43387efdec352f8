//! One event of a trace, with its values still as text.

use jiter::{JiterResult, Peek};

use super::json::{Json, members, parser};

/// Further arguments are left out.
const MOST_ARGUMENTS: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Event<'j> {
    pub(super) phase: Json<'j>,
    pub(super) name: Json<'j>,
    pub(super) category: Json<'j>,
    pub(super) pid: Json<'j>,
    pub(super) tid: Json<'j>,
    pub(super) ts: Json<'j>,
    pub(super) dur: Json<'j>,
    pub(super) id: Json<'j>,
    pub(super) binding: Json<'j>,
    pub(super) arguments: Vec<(&'j [u8], Json<'j>)>,
    /// The members that few events have.
    rest: Vec<(&'j [u8], Json<'j>)>,
}

#[inline]
fn find<'j>(all: &[(&[u8], Json<'j>)], key: &str) -> Json<'j> {
    all.iter().find(|found| found.0 == key.as_bytes()).map_or_else(Json::default, |found| found.1)
}

impl<'j> Event<'j> {
    /// Reads the event at the start of `text`, and returns its length.
    pub(super) fn read(&mut self, text: &'j [u8]) -> JiterResult<usize> {
        let mut parser = parser(text);
        let keep = |list: &mut Vec<_>, member| list.extend((list.len() < MOST_ARGUMENTS).then_some(member));
        members(text, &mut parser, |key, parser| {
            if key == b"args" && parser.peek()? == Peek::Object {
                self.arguments.reserve(16);
                return members(text, parser, |key, parser| {
                    Json::read(parser).map(|value| keep(&mut self.arguments, (key, value)))
                });
            }
            let value = Json::read(parser)?;
            match key {
                b"ph" => self.phase = value,
                b"name" => self.name = value,
                b"cat" => self.category = value,
                b"pid" => self.pid = value,
                b"tid" => self.tid = value,
                b"ts" => self.ts = value,
                b"dur" => self.dur = value,
                b"id" => self.id = value,
                b"bp" => self.binding = value,
                _ => keep(&mut self.rest, (key, value)),
            }
            Ok(())
        })?;
        Ok(parser.current_index())
    }

    #[inline]
    pub(super) fn argument(&self, key: &str) -> Json<'j> {
        find(&self.arguments, key)
    }

    /// A member that has no field of its own here.
    #[inline]
    pub(super) fn member(&self, key: &str) -> Json<'j> {
        find(&self.rest, key)
    }
}
