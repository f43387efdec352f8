//! Telling how an attempt ended, from the states of its ranks.

use steptrace_decode::{AttemptEntry, Description, Role, State};

use crate::units;

/// What became of an attempt. Its helpers do not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Running,
    /// Every rank exited.
    Exited,
    /// Some rank is gone without a normal exit.
    Died,
    /// Its recordings are copies that cannot tell.
    Unknown,
}

fn holders(attempt: AttemptEntry<'_>) -> impl Iterator<Item = &Description> {
    let all = move || attempt.processes().filter(|process| process.role == Role::Holder);
    // Forks end with `_exit`, which looks like a death, so their parent speaks for them.
    let has_parent = all().any(|process| process.parent.is_none());
    all().filter(move |process| process.parent.is_none() || !has_parent)
}

impl Ending {
    pub fn of(attempt: AttemptEntry<'_>) -> Self {
        let is_last = attempt.number() + 1 == attempt.run().attempts().len();
        let has = |states: &[State]| holders(attempt).any(|process| states.contains(&process.state));
        // Those that still run have gone on into the next attempt.
        match (has(&[State::Running, State::Copied]), has(&[State::Died]), has(&[State::Exited])) {
            (true, ..) if is_last => Self::Running,
            (_, true, _) => Self::Died,
            (true, _, false) => Self::Running,
            _ if holders(attempt)
                .all(|process| [State::Exited, State::Running, State::Copied].contains(&process.state)) =>
            {
                Self::Exited
            }
            _ => Self::Unknown,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Exited => "exited",
            Self::Died => "died",
            Self::Unknown => "unknown",
        }
    }
}

/// A clause such as `rank 1 exited and 3 ranks died`.
pub fn describe_ending(attempt: AttemptEntry<'_>) -> String {
    let clause = |(states, verb): (&[State], &str)| {
        let some: Vec<_> = holders(attempt).filter(|process| states.contains(&process.state)).collect();
        let who = match (some.len(), some.first()?.rank) {
            (1, Some(rank)) => format!("rank {rank}"),
            (1, None) => some[0].label(),
            (count, Some(_)) => units::counted(count as u64, "rank"),
            (count, None) => format!("{} processes", units::count(count as u64)),
        };
        Some(format!("{who} {verb}"))
    };
    let fates: [(&[State], _); 4] = [
        (&[State::Unknown], "left no sign of an end"),
        (&[State::Exited], "exited"),
        (&[State::Died], "died"),
        (&[State::Running, State::Copied], "had not ended"),
    ];
    let clauses: Vec<_> = fates.into_iter().filter_map(clause).collect();
    if clauses.is_empty() { "no rank recorded".to_owned() } else { clauses.join(" and ") }
}
