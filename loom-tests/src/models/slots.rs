//! One slot, reused for one span after another.

use std::cell::Cell;
use std::rc::Rc;

use steptrace_format::layout::{Origin, SpanRef};
use steptrace_format::record::{Head, kind};
use steptrace_format::slot::{self, Saved};

use crate::memory::LoomWord;
use crate::model::{race, reached, require};

/// A span whose number is at both ends of its words.
fn span(number: u32) -> Saved {
    let span = SpanRef { position: number.into(), ..SpanRef::default() };
    let origin = Origin { span, head: Head::new(kind::BEGIN, 0, number, 0).0, ..Origin::default() };
    let mut saved = Saved::default();
    saved.0[..Origin::WORDS].copy_from_slice(&origin.words());
    saved
}

pub fn reader() {
    let words: Rc<[_]> = LoomWord::with_one_writer(slot::WORDS).into();
    let read = Rc::clone(&words);
    let writer = || {
        require(slot::claim(&words, &span(1)) && !slot::claim(&words, &span(3)), "a slot holds one span");
        slot::release(&words);
        require(slot::claim(&words, &span(2)), "a released slot is free");
        slot::end_in_place(&words, 9);
    };
    race(writer, move || {
        let Some(found) = slot::copy(&read[..], 0) else { return reached("none") };
        let whole = [(1, 0, "first"), (2, 0, "second"), (2, 9, "ended")]
            .into_iter()
            .find(|&(number, ended_ns, _)| found.saved.words() == span(number).words() && found.ended_ns == ended_ns);
        require(whole.is_some(), "a copy of a slot is one whole span");
        reached(whole.unwrap().2);
    });
}

/// Two threads each detach a span and end it.
pub fn owners() {
    let shared = Rc::new((LoomWord::many(slot::WORDS), Cell::new(0)));
    let other = Rc::clone(&shared);
    let own = |(words, claims): &(Vec<LoomWord>, Cell<u32>), number| {
        if slot::claim(words, &span(number)) {
            let mut saved = Saved::default();
            saved.load(words);
            require(saved.words() == span(number).words(), "a span ends with its own begin");
            slot::release(words);
            claims.set(claims.get() + 1);
        }
    };
    race(|| own(&shared, 1), move || own(&other, 2));
    reached(["neither", "one", "both"][shared.1.get() as usize]);
}
