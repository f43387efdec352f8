//! Numbering the joined steps and their sessions, and making the tables that find them.

use rustc_hash::FxHashSet;

use super::join::{AllJoined, Joined, SessionKey};
use super::{BY_ID, IdEntry, PackedOccurrence, PackedStep, SerialEntry, Session, SessionNumber, Steps, mark};
use crate::packed::Sorter;
use crate::run::Run;

fn new_session(run: &Run, number: usize, (execution, helper, name): SessionKey<'_>) -> Session {
    let first = &run.processes()[execution as usize];
    Session {
        number: SessionNumber(number as u32),
        name: name.map(str::to_owned),
        run: first.run().to_owned(),
        attempt: first.attempt(),
        helper,
        steps: 0,
        events: 0,
        processes: 0,
        all_kept_from_ns: 0,
    }
}

pub(super) fn number(run: &Run, AllJoined { occurrences, sessions }: AllJoined<'_>) -> Steps {
    let (mut all, mut sessions) = (Steps::default(), Vec::from_iter(sessions));
    sessions.sort_unstable();
    let mut numbers = vec![0; sessions.len()];
    for (number, (key, as_joined)) in sessions.into_iter().enumerate() {
        all.sessions.push(new_session(run, number, key));
        numbers[as_joined as usize] = number;
    }

    let (mut by_serial, mut by_id, mut members) = (Sorter::default(), Sorter::default(), FxHashSet::default());
    let (mut current, mut previous_ends_ns) = (None, vec![0; run.processes().len()]);
    for joined in occurrences.sorted() {
        let Joined { step_start_ns, id, process, thread, serial, after_start_ns, duration_ns, events, .. } = joined;
        let (session, key) = (&mut all.sessions[numbers[joined.session as usize]], (id, joined.session, joined.step));
        if current.replace(key) != Some(key) {
            let first_occurrence = all.occurrences.len() as u64;
            all.steps.push(PackedStep {
                start_ns: step_start_ns,
                id,
                session: session.number.0.into(),
                first_occurrence,
            });
            session.steps += 1;
        }
        let (step, start_ns) = (all.steps.len() as u64 - 1, step_start_ns.wrapping_add(after_start_ns));
        let (end_ns, previous_end_ns) = (start_ns + duration_ns, &mut previous_ends_ns[process as usize]);
        let has_lost = |from_ns, to_ns| run.processes()[process as usize].lost_events_during(from_ns, to_ns);
        // Without its own span, a step can have begun at any time since the one before it.
        let earliest_ns = if serial == BY_ID { start_ns } else { start_ns.min(*previous_end_ns) };
        let is_incomplete = joined.marks & mark::HAS_SPAN == 0 && has_lost(earliest_ns, end_ns);
        let marks = joined.marks | mark::when(is_incomplete, mark::INCOMPLETE);
        all.occurrences.push(PackedOccurrence { process, thread, serial, after_start_ns, duration_ns, marks, events });
        all.longest_ns = all.longest_ns.max(end_ns.saturating_sub(step_start_ns));
        session.events += events;
        if members.insert((joined.session, process)) {
            session.processes += 1;
            if has_lost(0, start_ns) {
                session.all_kept_from_ns = session.all_kept_from_ns.max(start_ns);
            }
        }
        if serial == BY_ID {
            by_id.push(IdEntry { process, id, from_ns: start_ns, step });
        } else {
            by_serial.push(SerialEntry { process, serial, step });
            *previous_end_ns = end_ns;
        }
    }

    (all.by_serial, all.by_id) = (by_serial.sorted().collect(), by_id.sorted().collect());
    let offset = |process| {
        let first = all.by_serial.partition_point(|entry: &SerialEntry| entry.process < process);
        (first as u64).wrapping_sub(all.by_serial.get(first).map_or(0, |entry| entry.serial))
    };
    all.serial_offsets = (0..run.processes().len() as u64).map(offset).collect();
    all
}
