//! An event's arguments as fields.

use steptrace_format::attribute::Raw;

use super::json::{Json, unescape};
use crate::timeline::Timeline;

/// An object's members become fields such as `data.url`, down to this depth. Anything deeper stays JSON text.
const MOST_DEPTH: usize = 3;

/// Adds a value of any type under a key.
#[inline]
pub(super) fn add_value(timeline: &mut Timeline, key: u32, value: Json<'_>) {
    if value.is_text() {
        return timeline.add_text(key, &value.text());
    }
    if let Some(number) = value.bare().iter().all(u8::is_ascii_digit).then(|| value.uint()).flatten() {
        timeline.add(key, Raw::Uint(number));
    } else if let Some(items) = value.ints() {
        timeline.add(key, Raw::Ints(&items));
    } else if let Some(raw) =
        value.int().map(Raw::Int).or_else(|| value.float().map(Raw::Float)).or_else(|| value.bool().map(Raw::Bool))
    {
        timeline.add(key, raw);
    } else {
        timeline.add_text(key, &value.text());
    }
}

#[inline]
pub(super) fn add_field(timeline: &mut Timeline, name: &[u8], value: Json<'_>) {
    fn add(timeline: &mut Timeline, name: &str, value: Json<'_>, depth: usize) {
        if value.is_object() && depth < MOST_DEPTH && name.len() < 256 {
            for (inner, value) in value.members() {
                add(timeline, &format!("{name}.{}", unescape(inner)), value, depth + 1);
            }
        } else if !value.is_absent() {
            let key = timeline.field(name);
            add_value(timeline, key, value);
        }
    }
    add(timeline, &unescape(name), value, 1);
}
