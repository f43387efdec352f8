//! A reader of whole recordings that follows `docs/format.md` and uses none of steptrace's code.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

#[derive(Debug)]
pub struct Event {
    pub thread: u32,
    pub step: Option<u64>,
    pub start_ns: u64,
    pub end_ns: Option<u64>,
    /// Fields under their names, and other attributes under the numbers of their keys.
    pub values: BTreeMap<String, String>,
}

pub struct Read {
    pub events: Vec<Event>,
    /// Written, decoded, overwritten and dropped.
    pub counts: (u64, u64, u64, u64),
    pub record_kinds: BTreeSet<u64>,
}

/// What is known of the event at one ring and position.
#[derive(Default)]
struct Parts {
    /// An origin's words from its anchor on.
    begin: Vec<u64>,
    amendments: Vec<(u64, Vec<u64>)>,
    end_ticks: Option<u64>,
}

fn words(path: &Path) -> Vec<u64> {
    std::fs::read(path).unwrap().as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}

fn bits(word: u64, first: u32, last: u32) -> u64 {
    word << (63 - last) >> (63 - last + first)
}

fn mix(hash: u64, word: &u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 32)
}

fn text(words: &[u64], bytes: u64) -> String {
    String::from_utf8(words.iter().flat_map(|word| word.to_le_bytes()).take(bytes as usize).collect()).unwrap()
}

fn entry(names: &[u64], id: u64, kind: u64) -> (&[u64], u64) {
    let (first, rest) = names[id as usize * 2..].split_first().unwrap();
    let content = &rest[..bits(*first, 8, 31).div_ceil(8) as usize];
    assert_eq!((bits(*first, 0, 7), first >> 32), (kind, content.iter().fold(bits(*first, 0, 31), mix) >> 32));
    (content, bits(*first, 8, 31))
}

fn values(names: &[u64], mut attributes: &[u64]) -> BTreeMap<String, String> {
    let name = |id| {
        let (content, bytes) = entry(names, id, 0xf5);
        text(content, bytes)
    };
    let (mut values, mut field_names) = (BTreeMap::new(), Vec::<String>::new());
    while let Some((&first, rest)) = attributes.split_first() {
        let (kind, key, payload) = (bits(first, 0, 6), bits(first, 8, 31), first >> 32);
        let body;
        (body, attributes) = rest.split_at(if kind < 32 { kind / 16 } else { payload.div_ceil(8) } as usize);
        let value = match kind {
            1 => payload.to_string(),
            2 => (payload as i32).to_string(),
            3 => (payload != 0).to_string(),
            4 => name(payload),
            16 | 19 => body[0].to_string(),
            17 => (body[0] as i64).to_string(),
            18 => f64::from_bits(body[0]).to_string(),
            32 => text(body, payload),
            33 => format!("{:?}", body.iter().map(|&item| item as i64).collect::<Vec<_>>()),
            34 => format!("{body:?}"),
            _ => continue,
        };
        match key {
            5 => field_names.push(value),
            ..128 => _ = values.insert(key.to_string(), value),
            128..256 => _ = values.insert(field_names[key as usize - 128].clone(), value),
            256.. => _ = values.insert(name(key - 256), value),
        }
    }
    values
}

fn ticks(anchor_ticks: u64, head: u64) -> u64 {
    anchor_ticks.wrapping_add_signed(head as i64 >> 32)
}

fn reference(words: &[u64]) -> (u64, u64) {
    (bits(words[0], 0, 31), words[1])
}

#[derive(Default)]
struct Reader {
    events: BTreeMap<(u64, u64), Parts>,
    anchors: Vec<[u64; 3]>,
    record_kinds: BTreeSet<u64>,
}

impl Reader {
    fn origin(&mut self, origin: &[u64]) {
        let parts = self.events.entry(reference(origin)).or_default();
        if parts.begin.is_empty() {
            parts.begin = origin[2..10 + bits(origin[9], 4, 11) as usize].to_vec();
        }
    }

    fn slots(&mut self, words: &[u64]) {
        words.chunks_exact(40).filter(|slot| slot[0] % 4 == 2).for_each(|slot| self.origin(&slot[2..]));
    }

    /// Returns how many events the ring had taken by the end of the block.
    fn block(&mut self, recording: u64, ring: u64, block: &[u64]) -> u64 {
        assert_eq!([&[block[0], recording], &block[2..11], &[ring]].concat().iter().fold(0, mix), block[11]);
        let place = |offset| (ring, block[0] * block.len() as u64 + offset);
        let (mut context, mut taken, mut at) = (block[3..11].to_vec(), block[2], 12);
        self.anchors.push(block[3..6].try_into().unwrap());
        while at < block[1] >> 32 {
            let head = block[at as usize];
            let (kind, subject) = (bits(head, 0, 3), bits(head, 12, 31));
            let body = &block[at as usize + 1..][..bits(head, 4, 11) as usize];
            self.record_kinds.insert(kind);
            match kind {
                1 | 2 => {
                    taken += 1;
                    self.events.entry(place(at)).or_default().begin =
                        [&context[..2], &context[3..], &[head], body].concat();
                }
                5 => self.events.entry(place(subject)).or_default().end_ticks = Some(ticks(context[0], head)),
                6 => {
                    self.origin(body);
                    self.events.entry(reference(body)).or_default().end_ticks = Some(ticks(context[0], head));
                }
                7 => {
                    let (span, added) =
                        if subject == 0 { (reference(body), &body[2..]) } else { (place(subject), body) };
                    self.events.entry(span).or_default().amendments.push((head >> 32, added.to_vec()));
                }
                9 => {
                    context[..3].copy_from_slice(body);
                    self.anchors.push(body.try_into().unwrap());
                }
                10 => context[3..5].copy_from_slice(body),
                11 => context[5..].copy_from_slice(body),
                12 => assert!(subject == 0 && body.len() == 1),
                _ => {}
            }
            at += 1 + body.len() as u64;
        }
        taken
    }
}

pub fn read(folder: &Path) -> Read {
    let (process, names) = (words(&folder.join("process")), words(&folder.join("names")));
    assert_eq!((&process[0].to_le_bytes(), bits(process[1], 0, 31), process[2]), (b"STEPTRC\n", 1, 0));
    let mut reader = Reader { anchors: process[6..12].as_chunks().0.to_vec(), ..Reader::default() };
    reader.slots(&process[1024..]);
    let (mut taken, mut dropped) = (0, process[16]);
    for number in 0..process[12] {
        let ring = words(&folder.join(format!("ring-{number}")));
        assert_eq!((&ring[0].to_le_bytes(), ring[1], ring[2]), (b"STEPRING", process[4], number));
        let (slots, blocks) = ring[16..].split_at(40 * ring[4] as usize);
        reader.slots(slots);
        let mut blocks: Vec<_> = blocks.chunks_exact(ring[3] as usize).filter(|block| block[0] != 0).collect();
        blocks.sort();
        taken += blocks.iter().map(|block| reader.block(process[4], number, block)).max().unwrap();
        dropped += ring[7];
    }
    let Reader { events, mut anchors, record_kinds } = reader;
    anchors.sort();
    let unix_ns = |ticks: u64| {
        let next = anchors.partition_point(|anchor| anchor[0] <= ticks).clamp(1, anchors.len() - 1);
        let ([ticks_before, before, _], [ticks_after, after, _]) = (anchors[next - 1], anchors[next]);
        let part = ticks.wrapping_sub(ticks_before) as i64 as f64 / (ticks_after - ticks_before) as f64;
        before.wrapping_add_signed(((after - before) as f64 * part) as i64) + process[8] - process[7]
    };
    let event = |Parts { begin, mut amendments, end_ticks }| {
        let mut attributes = [entry(&names, bits(begin[7], 12, 31), 0xf6).0, &begin[8..]].concat();
        amendments.sort_by_key(|(number, _)| *number);
        attributes.extend(amendments.into_iter().flat_map(|(_, added)| added));
        Event {
            thread: begin[2] as u32,
            step: (begin[5] != 0).then_some(begin[4]),
            start_ns: unix_ns(ticks(begin[0], begin[7])),
            end_ns: end_ticks.map(unix_ns),
            values: values(&names, &attributes),
        }
    };
    let events: Vec<_> = events.into_values().map(event).collect();
    let decoded = events.len() as u64;
    Read { events, counts: (taken + dropped, decoded, taken - decoded, dropped), record_kinds }
}
