//! A part of a run as a side of a comparison: `10s..20s` or `100..199`.

use anyhow::Result;
use steptrace_analysis::Error;
use steptrace_decode::index::{StepNumber, Steps};
use steptrace_decode::{Run, Selection, StepChoice};
use steptrace_format::syntax::{self, Expected};

use crate::output::units;
use crate::selection::{Moment, parse_from, parse_step, parse_to};
use crate::{WrongUsage, input};

/// Either end can be left open.
#[derive(Clone, Debug)]
pub(super) enum Window {
    Times([Option<Moment>; 2]),
    /// From the start of one step to the end of another.
    Steps([Option<StepChoice>; 2]),
}

/// `None` for an open end.
fn end<T>(text: &str, parse: fn(&str) -> Result<T, Expected>) -> Result<Option<T>, Expected> {
    Some(syntax::trim(text)).filter(|text| !text.is_empty()).map(parse).transpose()
}

impl Window {
    /// Returns `None` if the text is no window. Numbers without units are steps, unless they are Unix times.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (from, to) = text.split_once("..")?;
        let times = end(from, parse_from).ok().zip(end(to, parse_to).ok());
        let steps = || end(from, parse_step).ok().zip(end(to, parse_step).ok());
        times.map(|ends| Self::Times(ends.into())).or_else(|| Some(Self::Steps(steps()?.into())))
    }

    /// Narrows a selection to the window.
    pub(super) fn apply(&self, run: &Run, selection: &mut Selection) -> Result<()> {
        let [from_ns, to_ns] = match self {
            Self::Times(ends) => ends.map(|end| end.map(|moment| moment.unix_ns(run))),
            Self::Steps(ends) => times_of(input::context().steps(run)?, ends, selection)?,
        };
        if from_ns.zip(to_ns).is_some_and(|(from_ns, to_ns)| from_ns > to_ns) {
            return Err(WrongUsage("a window ends before it begins".to_owned()).into());
        }
        selection.from_ns = selection.from_ns.max(from_ns);
        selection.to_ns = selection.to_ns.into_iter().chain(to_ns).min();
        Ok(())
    }

    /// A window that misses its run would pass for one in which all work vanished.
    pub(super) fn check_is_in(&self, run: &Run) -> Result<()> {
        let Self::Times([from, to]) = self else { return Ok(()) };
        let [start_ns, end_ns] = [Moment::AfterStart(0), Moment::BeforeEnd(0)].map(|end| end.unix_ns(run));
        if from.is_some_and(|from| from.unix_ns(run) > end_ns) || to.is_some_and(|to| to.unix_ns(run) < start_ns) {
            let (length, start) = (units::duration(end_ns.saturating_sub(start_ns)), units::time(start_ns));
            return Err(WrongUsage(format!("a window is outside its run, which lasts {length} from {start}")).into());
        }
        Ok(())
    }
}

/// Also gives the selection the session of the steps. Either end can name it.
fn times_of(steps: &Steps, ends: &[Option<StepChoice>; 2], selection: &mut Selection) -> Result<[Option<u64>; 2]> {
    let named = ends.iter().flatten().find_map(|end| end.session.clone());
    selection.session = named.or(selection.session.take());
    let mut find = |end: &Option<StepChoice>| -> Result<Option<StepNumber>> {
        let Some(choice) = end else { return Ok(None) };
        let mut of_step = selection.clone();
        of_step.step = Some(choice.clone());
        let number = *steps.chosen(&of_step).first().ok_or(Error::NoSuchStep(choice.id))?;
        if steps.sessions().len() > 1 {
            selection.session = Some(steps.session_of(number).name.clone().unwrap_or_default());
        }
        Ok(Some(number))
    };
    let (first, last) = (find(&ends[0])?, find(&ends[1])?);
    if first.zip(last).is_some_and(|(first, last)| first > last) {
        return Ok([Some(1), Some(0)]);
    }
    // Where steps run side by side, an earlier one can end later.
    let end_ns = |last: StepNumber| {
        let numbers = (first.map_or(0, StepNumber::index)..=last.index()).map(StepNumber::new);
        let in_session = numbers.filter(|&number| steps.session_of(number).number == steps.session_of(last).number);
        in_session
            .map(|number| steps.get(number))
            .filter(|step| !step.is_open() || step.number == last)
            .map(|step| step.end_ns())
            .max()
    };
    Ok([first.map(|first| steps.get(first).start_ns()), last.and_then(end_ns)])
}
