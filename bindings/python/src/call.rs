//! The arguments of `region`, `step` and the other functions that record. They are checked whether or not it is on.

use crate::library::*;
use crate::py::{self, Arguments, Object, Result};
use crate::site::{category_named, unsigned};

/// What one of those functions takes. Any other keyword is a field.
pub(crate) struct Signature {
    pub(crate) function: &'static str,
    pub(crate) kind: u32,
    category: u32,
    positional: &'static [&'static str],
    /// Options that must be given, and those that can be.
    needed: &'static [&'static str],
    optional: &'static [&'static str],
}

const fn signature(
    function: &'static str,
    (kind, category): (u32, u32),
    positional: &'static [&'static str],
    needed: &'static [&'static str],
    optional: &'static [&'static str],
) -> Signature {
    Signature { function, kind, category, positional, needed, optional }
}

const USER: u32 = STEPTRACE_CATEGORY_USER;
const COMMUNICATION: u32 = STEPTRACE_CATEGORY_COMMUNICATION;
const ENDS: &[&str] = &["from_", "to"];

pub(crate) static STEP: Signature =
    signature("step", (STEPTRACE_KIND_STEP, STEPTRACE_CATEGORY_STEP), &["id"], &[], &["session"]);
pub(crate) static REGION: Signature = signature("region", (STEPTRACE_KIND_REGION, USER), &["name"], &[], &[]);
pub(crate) static ACTIVITY: Signature = signature(
    "activity",
    (STEPTRACE_KIND_ACTIVITY, STEPTRACE_CATEGORY_COMPUTE),
    &["name", "op_type"],
    &["op_type"],
    &["device"],
);
pub(crate) static TRANSFER: Signature =
    signature("transfer", (STEPTRACE_KIND_TRANSFER, COMMUNICATION), &["name"], ENDS, &["bytes", "id", "method"]);
pub(crate) static SENDING: Signature =
    signature("sending", (STEPTRACE_KIND_SENDING, COMMUNICATION), &["name"], ENDS, &["bytes", "id"]);
pub(crate) static SENT: Signature =
    signature("sent", (STEPTRACE_KIND_SENT, COMMUNICATION), &["name"], ENDS, &["bytes", "id"]);
pub(crate) static COLLECTIVE: Signature = signature(
    "collective",
    (STEPTRACE_KIND_COLLECTIVE, COMMUNICATION),
    &["name"],
    &["group", "seq"],
    &["size", "rank", "bytes"],
);
pub(crate) static INSTANT: Signature = signature("instant", (STEPTRACE_KIND_INSTANT, USER), &["name"], &[], &[]);
pub(crate) static COUNTER: Signature =
    signature("counter", (STEPTRACE_KIND_COUNTER, USER), &["name", "value"], &["value"], &[]);

/// The options that the recorder keeps only if they are text.
const TEXTS: &[&str] = &["session", "op_type", "device", "from_", "to", "method", "group"];

#[derive(Clone)]
pub(crate) enum Key {
    Option(&'static str),
    Field(Object),
}

impl Key {
    /// Keywords in source code are interned, so this is nearly always the same as being equal.
    pub(crate) fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Option(one), Self::Option(other)) => one == other,
            (Self::Field(one), Self::Field(other)) => one.is(other),
            _ => false,
        }
    }
}

/// One call of a function that records.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) signature: &'static Signature,
    pub(crate) category: u32,
    pub(crate) level: u32,
    /// A decorator can leave it to its function.
    pub(crate) name: Option<Object>,
    /// A step's id, unless it is to be counted, and its own level.
    pub(crate) id: Option<u64>,
    pub(crate) trace: i32,
    /// The options, and then the fields.
    pub(crate) values: Vec<(Key, Object)>,
}

pub(crate) fn level_from(object: &Object, least: u32) -> Result<u32> {
    let level =
        object.index()?.as_integer().filter(|level| (least.into()..=STEPTRACE_MAX_LEVEL.into()).contains(level));
    level.map(|level| level as u32).ok_or_else(|| py::value_error(&format!("a level is from {least} to 4")))
}

pub(crate) fn category_from(object: &Object) -> Result<u32> {
    category_named(object.as_text().ok_or_else(|| py::type_error("a category is a str, such as \"input\""))?)
}

impl Call {
    #[inline]
    pub(crate) fn bare(signature: &'static Signature, name: Option<Object>) -> Self {
        let category = signature.category;
        Self { signature, category, level: 1, name, id: None, trace: STEPTRACE_SAMPLED, values: Vec::new() }
    }

    #[inline]
    pub(crate) fn is_step(&self) -> bool {
        self.signature.kind == STEPTRACE_KIND_STEP
    }

    pub(crate) fn parse(signature: &'static Signature, given: Arguments<'_>) -> Result<Self> {
        let mut call = Self::bare(signature, None);
        let Some(positional) = signature.positional.get(..given.positional.len()) else {
            let names = signature.positional.join(" and ");
            return Err(call.mistake(&format!("takes only {names} by position; give the rest by keyword")));
        };
        for (name, value) in positional.iter().zip(given.positional) {
            call.take(name, value)?;
        }
        for (keyword, value) in given.keywords() {
            let name = keyword.as_text().unwrap_or_default();
            if positional.contains(&name) {
                return Err(call.mistake(&format!("got {name} twice")));
            }
            if !call.take(name, value)? {
                call.values.push((Key::Field(keyword), value.clone()));
            }
        }
        if let Some(name) = signature.needed.iter().find(|name| call.option(name).is_none()) {
            return Err(call.mistake(&format!("needs {name}")));
        }
        // One is left for the name.
        if call.values.len() >= STEPTRACE_MAX_VALUES {
            let most = STEPTRACE_MAX_VALUES - 1;
            return Err(call.mistake(&format!("takes at most {most} fields and options; add more with field()")));
        }
        Ok(call)
    }

    /// Takes an argument, unless it is a field.
    fn take(&mut self, name: &str, value: &Object) -> Result<bool> {
        let Signature { needed, optional, .. } = self.signature;
        let option = needed.iter().chain(*optional).find(|option| **option == name);
        let is_step = self.is_step();
        let is_choice =
            if is_step { matches!(name, "id" | "trace") } else { matches!(name, "name" | "category" | "level") };
        if value.is_none() || option.is_none() && !is_choice {
            return Ok(option.is_some() || is_choice);
        }
        if (TEXTS.contains(&name) || name == "name") && !value.is_text() {
            return Err(self.mistake(&format!("needs a str as its {name}")));
        }
        match (option, name) {
            (Some(option), _) => {
                let options = self.values.partition_point(|(key, _)| matches!(key, Key::Option(_)));
                self.values.insert(options, (Key::Option(option), value.clone()));
            }
            (_, "name") => self.name = Some(value.clone()),
            (_, "category") => self.category = category_from(value)?,
            (_, "level") => self.level = level_from(value, 1)?,
            (_, "trace") => self.trace = level_from(value, 0)? as i32,
            _ => self.id = Some(unsigned(value, "a step's id")?),
        }
        Ok(true)
    }

    pub(crate) fn option(&self, name: &str) -> Option<&Object> {
        self.values
            .iter()
            .find(|(key, _)| matches!(key, Key::Option(option) if *option == name))
            .map(|(_, value)| value)
    }

    #[cold]
    pub(crate) fn mistake(&self, problem: &str) -> py::Raised {
        py::type_error(&format!("steptrace.{}() {problem}", self.signature.function))
    }

    /// The function's name, and then keywords and values that make the same call.
    pub(crate) fn spelled(&self) -> Result<Vec<Object>> {
        let mut all = vec![Object::from_text(self.signature.function)?];
        let number = |number: Option<u64>| number.map_or(Ok(Object::none()), Object::from_u64);
        let choices = if self.is_step() {
            vec![("id", number(self.id)?), ("trace", number(self.trace.try_into().ok())?)]
        } else {
            let category = Object::from_text(steptrace_format::Category::ALL[self.category as usize - 1].as_str())?;
            let name = self.name.clone().unwrap_or_else(Object::none);
            vec![("name", name), ("category", category), ("level", Object::from_u64(self.level.into())?)]
        };
        for (key, value) in
            choices.into_iter().map(|(name, value)| (Key::Option(name), value)).chain(self.values.clone())
        {
            let keyword = match key {
                Key::Option(name) => Object::from_text(name)?,
                Key::Field(name) => name,
            };
            all.extend([keyword, value]);
        }
        Ok(all)
    }
}
