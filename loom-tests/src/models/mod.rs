//! The models, each of which is also a test.

mod gate;
mod handoff;
mod names;
mod occupant;
mod ring;
mod slots;

use crate::model::{Model, Schedules};

macro_rules! models {
    ($($name:ident: $run:path, $schedules:ident, $outcomes:expr;)*) => {
        pub const ALL: &[&Model] = &[$(
            &Model { name: stringify!($name), schedules: Schedules::$schedules, outcomes: &$outcomes, run: $run },
        )*];

        $(#[test]
        fn $name() {
            ALL.iter().find(|model| model.name == stringify!($name)).unwrap().check();
        })*
    };
}

// The name of each starts with that of the file which it mainly checks. The quick ones come first.
models! {
    reader_of_a_new_ring: ring::starting, WriterFirst, ["no ring", "no block", "first block", "grown"];
    block_under_a_wrapping_writer: ring::block, WriterFirst, ["old lap", "new lap", "empty", "overwritten"];
    handoff_of_a_value: handoff::value, All, ["none", "published", "replaced"];
    handoff_of_a_ring: handoff::ring, All, ["adopted", "taken"];
    handoff_by_meeting: handoff::meeting, All, ["one", "both"];
    occupant_under_a_reader: occupant::reader, WriterFirst, ["read", "moved"];
    occupant_between_owners: occupant::owners, All, ["claimed", "taken"];
    slot_under_a_reader: slots::reader, WriterFirst, ["none", "first", "second", "ended"];
    slot_between_owners: slots::owners, All, ["one", "both"];
    names_are_whole_when_found: names::publication, WriterFirst, ["missing", "found"];
    names_reach_a_new_mirror: names::mirror, All, ["copied", "written"];
    names_added_at_once: names::two_writers, All, ["first is lower", "second is lower"];
    refresh_of_the_gate: gate::two_changes, All, ["at once", "again"];
    reader_of_a_wrapping_ring: ring::wrapping, WriterFirst, ["from the start", "wrapped", "retried"];
    reader_finds_an_open_span: ring::open_span, WriterFirst, ["in its block", "in both", "in its slot"];
}
