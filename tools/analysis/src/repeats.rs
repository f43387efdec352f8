//! Which step ids a process uses more than once. A transfer in such a step can meet a partner from another use.

use rustc_hash::FxHashSet;
use steptrace_decode::Event;

use super::join_keys::{ANY_SESSION, session_key};

/// The process, id, session and serial of each occurrence of a step.
#[derive(Default)]
pub struct Occurrences(Vec<(u32, u64, u32, u64)>);

impl Occurrences {
    pub fn see(&mut self, event: &Event<'_>) {
        let process = event.process().index() as u32;
        let occurrence = event.step().and_then(|step| Some((process, step.id, session_key(event), step.serial?)));
        if occurrence.as_ref() != self.0.last() {
            self.0.extend(occurrence);
        }
    }
}

/// By process, id and session.
#[derive(Default)]
pub struct Repeats(FxHashSet<(u32, u64, u32)>);

impl Repeats {
    pub fn among(parts: impl IntoIterator<Item = Occurrences>) -> Self {
        let mut steps: Vec<_> = parts.into_iter().flat_map(|part| part.0).collect();
        steps.sort_unstable();
        steps.dedup();
        let mut repeated = FxHashSet::default();
        for same_id in steps.chunk_by(|one, other| (one.0, one.1) == (other.0, other.1)).filter(|all| all.len() > 1) {
            let (process, id, ..) = same_id[0];
            let again = same_id.windows(2).filter(|pair| pair[0].2 == pair[1].2).map(|pair| pair[0].2);
            repeated.extend(again.chain([ANY_SESSION]).map(|session| (process, id, session)));
        }
        Self(repeated)
    }

    pub fn contains(&self, process: u32, step_id: u64, session: u32) -> bool {
        self.0.contains(&(process, step_id, session))
    }
}
