//! Which steps are recorded. The choice depends on the step's id alone, so processes agree on it.

use std::str::FromStr;

use steptrace_format::syntax::{self, Expected};

use super::Error;

/// A cycle of closed, ready and recorded steps, counted from 0.
///
/// ```
/// let schedule = steptrace::Schedule::new(1, 1, 2).skip_first(1).repeat(2);
/// let recorded: Vec<u64> = (0..20).filter(|&step| schedule.records(step)).collect();
/// assert_eq!(recorded, [3, 4, 7, 8]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    skip_first: u64,
    closed: u64,
    ready: u64,
    record: u64,
    repeat: u64,
}

impl Schedule {
    /// Cycles for ever through this many closed, ready and recorded steps.
    pub const fn new(closed: u64, ready: u64, record: u64) -> Self {
        Self { skip_first: 0, closed, ready, record, repeat: 0 }
    }

    /// Leaves out this many steps before the first cycle.
    #[must_use]
    pub const fn skip_first(self, skip_first: u64) -> Self {
        Self { skip_first, ..self }
    }

    /// Stops after this many cycles. 0 means never.
    #[must_use]
    pub const fn repeat(self, repeat: u64) -> Self {
        Self { repeat, ..self }
    }

    fn place_in_cycle(&self, step: u64) -> Option<u64> {
        let period = self.closed.saturating_add(self.ready).saturating_add(self.record);
        let step = step.checked_sub(self.skip_first)?;
        (self.repeat == 0 || step.checked_div(period)? < self.repeat).then(|| step.checked_rem(period))?
    }

    /// Whether this step is one of those that warm up for recording.
    pub fn is_ready(&self, step: u64) -> bool {
        self.place_in_cycle(step).is_some_and(|place| place >= self.closed) && !self.records(step)
    }

    /// Whether this step is recorded.
    pub fn records(&self, step: u64) -> bool {
        self.place_in_cycle(step).is_some_and(|place| place >= self.closed.saturating_add(self.ready))
    }
}

/// Which steps are recorded. Events outside any step always are.
///
/// It is parsed from the forms that `STEPTRACE_SAMPLE` takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sampling {
    /// Every step.
    #[default]
    All,
    /// The steps whose ids are multiples of this.
    Every(u64),
    /// The steps whose ids the schedule records.
    Schedule(Schedule),
}

impl Sampling {
    /// Whether the step with this id is recorded.
    pub fn records(&self, id: u64) -> bool {
        match self {
            Self::All => true,
            Self::Every(period) => id.is_multiple_of(*period),
            Self::Schedule(schedule) => schedule.records(id),
        }
    }

    /// The rule as `STEPTRACE_SAMPLE` spells it, unless it records every step.
    pub(crate) fn rule(&self) -> Option<String> {
        match *self {
            Self::All | Self::Every(1) => None,
            Self::Every(period) => Some(period.to_string()),
            Self::Schedule(Schedule { skip_first, closed, ready, record, repeat }) => {
                Some(format!("skip={skip_first},closed={closed},ready={ready},record={record},repeat={repeat}"))
            }
        }
    }

    pub(super) fn parse(text: &str) -> Result<Self, Expected> {
        const FORMS: Expected =
            Expected("a period such as 10, or a schedule such as skip=1,closed=5,ready=1,record=2,repeat=3");
        let text = syntax::normalize(text);
        let period = ["every=", "every", "1/", "1in"].iter().find_map(|prefix| text.strip_prefix(prefix));
        match period.unwrap_or(&text).trim_end_matches(['s', 't', 'h', 'n', 'd', 'r', 'e', 'p']).parse() {
            Ok(0) => return Err(FORMS),
            Ok(period) => return Ok(Self::Every(period)),
            Err(_) if text == "all" => return Ok(Self::All),
            Err(_) => {}
        }
        let mut schedule = Schedule::new(0, 0, 0);
        for item in text.split([',', ';']) {
            let (name, count) = item.split_once(['=', ':']).ok_or(FORMS)?;
            *match name {
                "skip" | "skip_first" | "skip-first" => &mut schedule.skip_first,
                "closed" | "wait" => &mut schedule.closed,
                "ready" | "warmup" => &mut schedule.ready,
                "record" | "active" => &mut schedule.record,
                "repeat" => &mut schedule.repeat,
                _ => return Err(FORMS),
            } = count.parse().map_err(|_| FORMS)?;
        }
        if schedule.record == 0 { Err(FORMS) } else { Ok(Self::Schedule(schedule)) }
    }
}

impl FromStr for Sampling {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).map_err(|expected| Error::invalid(text, expected))
    }
}
