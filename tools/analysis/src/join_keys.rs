//! The keys on which transfers and collectives join, as hashes.
//!
//! The two sides of a transfer join on attempt, session, step, tensor, from, to and id, compared as text. A
//! hash needs no table, so the analyses stay small on the largest runs.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;
use steptrace_decode::{Event, Transfer};

pub fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

/// What both sides of a transfer agree on, but for the session.
pub fn transfer_key(event: &Event<'_>, transfer: &Transfer<'_>) -> u64 {
    // Ids compare as text, so the number 7 and the text "7" must hash alike.
    let id = transfer.id.map(|id| {
        id.as_u64().ok_or(id).or_else(|id| {
            let text = id.to_string();
            text.parse().ok().filter(|number: &u64| number.to_string() == text).ok_or_else(|| hash(&text))
        })
    });
    hash((event.process().execution(), event.step().map(|step| step.id), event.name(), transfer.from, transfer.to, id))
}

/// The session of a side that named its step by id alone, and so agrees with any. It sorts last.
pub const ANY_SESSION: u32 = u32::MAX;

pub fn session_key(event: &Event<'_>) -> u32 {
    match event.step() {
        Some(step) if step.serial.is_none() && step.session.is_none() => ANY_SESSION,
        step => hash(step.and_then(|step| step.session)) as u32 % ANY_SESSION,
    }
}
