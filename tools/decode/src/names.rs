//! A process's name table: its texts, call sites and notes.

use std::ops::Range;

use steptrace_format::attribute::{Attributes, Raw};
use steptrace_format::{Category, EventKind, key, names, text};

use crate::batch::Keys;

/// Stands for a name that the table lacks.
pub(crate) const UNKNOWN: &str = "(unknown)";

/// A call site. Its texts are indexes.
#[derive(Debug)]
pub(crate) struct Site {
    pub(crate) kind: EventKind,
    pub(crate) category: Category,
    pub(crate) level: u8,
    pub(crate) name: u32,
    pub(crate) op_type: u32,
    pub(crate) field_names: Box<[u32]>,
    /// Whether two of those may have one text.
    pub(crate) repeats_a_field: bool,
    pub(crate) attributes: Box<[u64]>,
    pub(crate) keys: Keys,
    /// Each well-known key, and the word where its first attribute starts. Empty if a search is as quick.
    firsts: Box<[(u16, u16)]>,
}

impl Site {
    /// The first value under a well-known key.
    pub(crate) fn first(&self, key: u32) -> Option<Raw<'_>> {
        if self.firsts.is_empty() {
            return Attributes(&self.attributes).find(|found| found.key == key).map(|found| found.value);
        }
        let &(_, at) = self.firsts.iter().find(|&&(found, _)| u32::from(found) == key)?;
        Attributes(self.attributes.get(at.into()..)?).next().map(|attribute| attribute.value)
    }

    fn unknown() -> Self {
        let (field_names, attributes, firsts) = Default::default();
        Self {
            kind: EventKind::Region,
            category: Category::User,
            level: 1,
            name: 0,
            op_type: 0,
            field_names,
            repeats_a_field: false,
            attributes,
            keys: Keys::default(),
            firsts,
        }
    }
}

/// An op that the program registered when it built its graph.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GraphNode<'a> {
    /// The op's name.
    pub name: &'a str,
    /// Its type.
    pub op_type: &'a str,
    /// Its device, unless it runs on that of its thread.
    pub device: Option<&'a str>,
    /// The session that it belongs to.
    pub session: Option<&'a str>,
    /// Its inputs: `n`, `n:1` or `^n`.
    pub inputs: Vec<&'a str>,
}

#[derive(Debug)]
pub(crate) struct Names {
    /// For each of the lowest ids, the index of its text, or `SITE` plus the index of its site, or 0.
    indexes: Vec<u32>,
    /// The same for the other ids, in their order. A forked child uses a few from all over its parent's table.
    scattered: Vec<(u32, u32)>,
    /// All the texts, and where each is. A large run has a table for each of thousands of processes.
    texts: String,
    text_places: Vec<Range<u32>>,
    /// The first stands for any that is missing.
    sites: Vec<Site>,
    /// A bit for each kind that some site has.
    kinds: u64,
    /// Whether some site [is a log's](Self::is_log).
    pub(crate) has_logs: bool,
    pub(crate) notes: Vec<Box<[u64]>>,
}

const SITE: u32 = 1 << 31;
/// A site with more words than this gets an index of its keys.
const SEARCHED_WORDS: usize = 16;

pub(crate) fn category(number: u64) -> Category {
    Category::ALL.get(number as usize).copied().unwrap_or(Category::User)
}

impl Names {
    pub(crate) fn parse(table: &[u64]) -> Self {
        let (indexes, scattered, texts, text_places, kinds, has_logs, notes) = Default::default();
        let sites = vec![Site::unknown()];
        let mut parsed = Self { indexes, scattered, texts, text_places, sites, kinds, has_logs, notes };
        parsed.add_text(UNKNOWN);
        let mut entries: Vec<_> = names::entries(table).filter_map(names::Entry::unpacked).collect();
        // A site's texts have lower ids than it has.
        entries.sort_by_key(|entry| entry.id);
        entries.dedup_by_key(|entry| entry.id);
        for entry in entries {
            let index = match entry.kind {
                names::TEXT => parsed.add_text(text::valid_prefix(entry.bytes)),
                names::SITE => {
                    parsed.sites.push(parsed.parse_site(entry.words));
                    SITE | (parsed.sites.len() as u32 - 1)
                }
                names::NOTE => {
                    parsed.notes.push(entry.words.into());
                    continue;
                }
                _ => continue,
            };
            if entry.id as usize <= table.len() {
                parsed.indexes.resize(entry.id as usize, 0);
                parsed.indexes.push(index);
            } else {
                parsed.scattered.push((entry.id, index));
            }
        }
        parsed.kinds = parsed.sites.iter().fold(0, |kinds, site| kinds | 1 << site.kind as u8);
        parsed.has_logs = parsed.sites.iter().any(|site| parsed.is_log(site));
        parsed.indexes.shrink_to_fit();
        parsed.texts.shrink_to_fit();
        parsed.sites.shrink_to_fit();
        parsed
    }

    fn add_text(&mut self, text: &str) -> u32 {
        let start = self.texts.len() as u32;
        self.texts.push_str(text);
        self.text_places.push(start..self.texts.len() as u32);
        self.text_places.len() as u32 - 1
    }

    fn parse_site(&self, words: &[u64]) -> Site {
        let (mut site, mut field_names) = (Site { attributes: words.into(), ..Site::unknown() }, Vec::new());
        let (mut rest, mut firsts, mut seen) = (Attributes(words), Vec::new(), [false; key::SITE_FIELD as usize]);
        while let (at, Some(attribute)) = (words.len() - rest.0.len(), rest.next()) {
            if let Some(seen @ false) = seen.get_mut(attribute.key as usize) {
                (*seen, site.keys) = (true, site.keys.union(Keys::of(&[attribute.key])));
                firsts.extend((words.len() > SEARCHED_WORDS).then_some((attribute.key as u16, at as u16)));
            }
            match (attribute.key, attribute.value) {
                (key::KIND, Raw::Uint(kind)) => {
                    site.kind = EventKind::ALL.get(kind as usize).copied().unwrap_or(site.kind)
                }
                (key::CATEGORY, Raw::Uint(number)) => site.category = category(number),
                (key::LEVEL, Raw::Uint(level)) => site.level = level as u8,
                (key::NAME, Raw::Name(id)) => site.name = self.text_index(id),
                (key::OP_TYPE, Raw::Name(id)) => site.op_type = self.text_index(id),
                (key::FIELD_NAME, Raw::Name(id)) => field_names.push(self.text_index(id)),
                _ => {}
            }
        }
        let mut texts: Vec<_> = field_names.iter().map(|&index| self.text_at(index)).collect();
        texts.sort_unstable();
        site.repeats_a_field = texts.windows(2).any(|pair| pair[0] == pair[1]);
        Site { field_names: field_names.into(), firsts: firsts.into(), ..site }
    }

    #[inline]
    fn index(&self, id: u32) -> u32 {
        #[cold]
        fn search(scattered: &[(u32, u32)], id: u32) -> u32 {
            scattered.binary_search_by_key(&id, |&(id, _)| id).map_or(0, |at| scattered[at].1)
        }
        self.indexes.get(id as usize).copied().unwrap_or_else(|| search(&self.scattered, id))
    }

    /// The index of a text's id, or 0.
    #[inline]
    pub(crate) fn text_index(&self, id: u32) -> u32 {
        Some(self.index(id)).filter(|index| index & SITE == 0).unwrap_or(0)
    }

    #[inline]
    pub(crate) fn text_at(&self, index: u32) -> &str {
        let place = self.text_places.get(index as usize);
        place.and_then(|place| self.texts.get(place.start as usize..place.end as usize)).unwrap_or(UNKNOWN)
    }

    /// The indexes that have this text.
    pub(crate) fn indexes_of(&self, text: &str) -> impl Iterator<Item = u32> {
        (1..self.text_places.len() as u32).filter(move |&index| self.text_at(index) == text)
    }

    /// Whether a site is of an event of `tracing` or a record of `log`, whose first field is its severity.
    pub(crate) fn is_log(&self, site: &Site) -> bool {
        site.kind == EventKind::Instant
            && site.field_names.first().is_some_and(|&name| self.text_at(name) == "severity")
    }

    /// The text of an id, unless the id is 0.
    #[inline]
    pub(crate) fn text(&self, id: u32) -> Option<&str> {
        (id != 0).then(|| self.text_at(self.text_index(id)))
    }

    /// The name of a session. An empty one is no name.
    #[inline]
    pub(crate) fn session(&self, id: u32) -> Option<&str> {
        self.text(id).filter(|name| !name.is_empty())
    }

    /// The text of an attribute that is one, inline or not.
    #[inline]
    pub(crate) fn resolve<'a>(&'a self, value: Raw<'a>) -> Option<&'a str> {
        match value {
            Raw::Name(id) => Some(self.text_at(self.text_index(id))),
            Raw::Text(bytes) => Some(text::valid_prefix(bytes)),
            _ => None,
        }
    }

    pub(crate) fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// The index of a site's id, or 0.
    #[inline]
    pub(crate) fn site_index(&self, id: u32) -> usize {
        self.index(id).saturating_sub(SITE) as usize
    }

    /// The site of an id, or one that stands for any missing site.
    #[inline]
    pub(crate) fn site(&self, id: u32) -> &Site {
        &self.sites[self.site_index(id)]
    }

    #[inline]
    pub(crate) fn has_site(&self, kind: EventKind) -> bool {
        self.kinds & 1 << kind as u8 != 0
    }

    pub(crate) fn graph(&self) -> impl Iterator<Item = GraphNode<'_>> {
        self.sites.iter().filter_map(|site| {
            let texts = |key| {
                let found = Attributes(&site.attributes).filter(move |attribute| attribute.key == key);
                found.filter_map(|attribute| self.resolve(attribute.value))
            };
            Attributes(&site.attributes).any(|attribute| attribute.key == key::GRAPH_NODE).then(|| GraphNode {
                name: self.text_at(site.name),
                op_type: self.text_at(site.op_type),
                device: texts(key::DEVICE).next(),
                session: texts(key::SESSION).next(),
                inputs: texts(key::INPUT).collect(),
            })
        })
    }
}
