//! Sites that are made without allocating, and last as long as the process.

use std::borrow::Cow;

use steptrace_format::{Category, EventKind, key};

use crate::api::declared::{self, Declared, MOST_VALUES, Parameter, Problem};
use crate::api::grammar::{self, NOTHING};
use crate::api::name::Name;
use crate::api::op::register_node;
use crate::store::site::Site;

/// What the events of a site have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "they are those of `CallSiteBuilder`")]
pub struct Description {
    pub kind: EventKind,
    pub category: Category,
    pub level: u8,
    pub name: Option<Name>,
    pub op_type: Option<Name>,
    pub device: Option<Name>,
    pub location: Option<(Name, u32)>,
}

/// Memory that lasts as long as the process.
pub trait Keep {
    /// Copies `items` there.
    fn keep<T: Copy>(items: &[T]) -> &'static [T];
}

/// A site that lasts. Besides those of a [`CallSite`](crate::CallSite), it takes the options in [`Self::CHOICES`].
#[derive(Debug)]
pub struct LastingSite {
    pub(super) site: Site,
    pub(super) parameters: &'static [Parameter],
    follows_a_flow: bool,
    /// Which of an event's values is that of each choice. The caller acts on them.
    pub choices: [Option<u8>; 3],
}

impl LastingSite {
    /// The options that say whether and where an event is recorded.
    pub const CHOICES: [&str; 3] = ["category", "level", "step"];

    /// Its events give the values of `options`, and then those of `fields`. With `is_lenient`, those of an option that
    /// is unknown are left out.
    pub fn new<'a, K: Keep>(
        description: Description,
        options: impl Iterator<Item = &'a str>,
        fields: impl Iterator<Item = &'a str>,
        is_lenient: bool,
    ) -> Result<Self, Problem<'a>> {
        const IGNORED: Parameter = Parameter { key: 0, class: NOTHING };
        let Description { kind, category, level, name, op_type, device, location } = description;
        let (mut parameters, mut count, mut choices) = ([IGNORED; MOST_VALUES], 0, [None; 3]);
        let mut push = |parameter| {
            *parameters.get_mut(count).ok_or(Problem::TooManyValues)? = parameter;
            count += 1;
            Ok(count as u8 - 1)
        };
        for name in options {
            let choice = Self::CHOICES.iter().position(|&choice| choice == name && grammar::takes(kind, name));
            let at = push(match name {
                "step" if choice.is_some() => IGNORED,
                _ if choice.is_some() || grammar::takes_value(kind, name) => Parameter::option(name),
                _ if is_lenient => IGNORED,
                _ => return Err(Problem::UnknownOption(name)),
            })?;
            choice.inspect(|&choice| choices[choice] = Some(at));
        }
        let (mut field_names, mut field_count) = ([""; MOST_VALUES], 0);
        for name in fields {
            push(Parameter::field(field_count))?;
            field_names[field_count] = Name::new(name).as_str();
            field_count += 1;
        }
        let location = location.map(|(file, line)| (file.as_str(), line));
        let mut site = Site::new(kind, category, level, &[], &[], &[], location);
        [site.name, site.op_type, site.device] = [name, op_type, device].map(|text| text.map(|text| text.as_str()));
        let parameters = &parameters[..count];
        declared::complete(&mut site, parameters)?;
        site.field_names = Cow::Borrowed(K::keep(&field_names[..field_count]));
        let follows_a_flow = declared::follows_a_flow(parameters);
        Ok(Self { site, parameters: K::keep(parameters), follows_a_flow, choices })
    }

    /// Makes it a node of a graph, as an [`Op`](crate::Op) is. This allocates, and must come before its first event.
    pub fn register_as_node(&self, session: Option<Name>, inputs: &[Name]) {
        register_node(&self.site, session, inputs);
    }

    /// The kind of its events.
    #[inline(always)]
    pub fn kind(&self) -> EventKind {
        self.site.kind
    }

    /// How many values its events take.
    #[inline(always)]
    pub fn value_count(&self) -> usize {
        self.parameters.len()
    }

    /// Whether its events take their name and nothing else.
    pub fn takes_only_a_name(&self) -> bool {
        matches!(self.parameters, [Parameter { key: key::NAME, .. }])
    }

    /// For recording.
    #[inline(always)]
    pub fn declared(&self) -> Declared<'_> {
        let Self { ref site, parameters, follows_a_flow, .. } = *self;
        Declared { site, category: site.category, level: site.level, follows_a_flow, parameters }
    }
}
