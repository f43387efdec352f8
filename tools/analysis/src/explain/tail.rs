//! The tail: what sets the slowest 1% of a session's steps apart from those around its median, by ops and by fields.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::excess::Inquiry;
use super::fields::{Values, typical};
use super::graph::{LaneId, Span};
use super::limits::{LEAST_SHARE, MOST};
use super::model::{Compared, Tail, TailOp};
use super::series::{largest, spaced};
use super::waits::Item;
use super::wording;

/// The tail is one step in this many, so a shorter session has none.
const ONE_IN: usize = 100;
const MOST_STEPS: usize = 500;
const MOST_OPS: usize = 5;

type Spans<'a> = Vec<(LaneId, &'a Span)>;

/// Some steps: their mean time, and for each item its mean time on their paths and its longest span in each.
struct Sample<'a> {
    duration_ns: f64,
    items: BTreeMap<Item, (f64, Spans<'a>)>,
    fields: Values<'a>,
}

impl<'a> Inquiry<'a> {
    fn sample(&self, places: &[usize]) -> Option<Sample<'a>> {
        let examined: Vec<_> = places.iter().copied().filter(|at| self.examined.binary_search(at).is_ok()).collect();
        let steps: Vec<_> = spaced(&examined, MOST_STEPS).into_iter().map(|at| &self.timing.steps[at]).collect();
        let (count, mut items) = (Some(steps.len() as f64).filter(|&count| count > 0.0)?, BTreeMap::new());
        for step in &steps {
            let mut path = self.own_path(step.number);
            path.sort_by_key(|part| (part.item.kind, part.item.name));
            for parts in
                path.chunk_by(|one, other| (one.item.kind, one.item.name) == (other.item.kind, other.item.name))
            {
                let (ns, spans): &mut (f64, Vec<_>) = items.entry(Item { from: None, ..parts[0].item }).or_default();
                *ns += parts.iter().map(|part| part.ns()).sum::<f64>() / count;
                let longest = largest(parts, |part| part.ns()).filter(|part| part.item.name.is_some());
                spans.extend(longest.and_then(|part| Some((part.slice.lane, part.slice.span?))));
            }
        }
        let openings = steps.iter().filter_map(|step| self.graph.openings(step.number).first());
        let fields = self.values(openings.map(|(lane, span)| (*lane, span)));
        Some(Sample { duration_ns: steps.iter().map(|step| step.duration_ns).sum::<f64>() / count, items, fields })
    }

    /// `None` if the session is short, or its slowest steps are hardly slower.
    pub(super) fn tail(&self) -> Option<Tail> {
        let steps = &self.timing.steps;
        let mut places: Vec<_> = (0..steps.len()).collect();
        places.sort_by_key(|&at| std::cmp::Reverse(steps[at].duration_ns as u64));
        let all = steps.iter().map(|step| step.weight).sum::<f64>();
        let reach = |share: f64| {
            let mut so_far = 0.0;
            places.iter().take_while(|&&at| (so_far += steps[at].weight, so_far <= all * share).1).count()
        };
        let slowest = self.sample(&places[..reach(1.0 / ONE_IN as f64)])?;
        let usual = self.sample(&places[reach(0.4)..reach(0.6)]).or_else(|| self.sample(&self.usual_steps))?;
        let longer_ns = Some(slowest.duration_ns - usual.duration_ns).filter(|&ns| ns > self.timing.least_ns())?;
        let op = |(item, (ns, spans)): (&Item, &(f64, Vec<_>))| {
            let (usual_ns, usual_spans) = usual.items.get(item).map_or((0.0, &[][..]), |usual| (usual.0, &usual.1));
            (ns - usual_ns > LEAST_SHARE * longer_ns).then(|| TailOp {
                kind: item.kind,
                name: item.name.map(|name| self.graph.name(name).to_owned()),
                added_ns: (ns - usual_ns) as u64,
                fields: apart(&self.values(spans.iter().copied()), &self.values(usual_spans.iter().copied())),
            })
        };
        let mut ops: Vec<_> = slowest.items.iter().filter_map(op).collect();
        ops.sort_by_key(|op| std::cmp::Reverse(op.added_ns));
        ops.truncate(MOST_OPS);
        let mut tail = Tail {
            steps: all as u64 / ONE_IN as u64,
            duration_ns: slowest.duration_ns as u64,
            typical_ns: usual.duration_ns as u64,
            fields: apart(&slowest.fields, &usual.fields),
            ops,
            text: String::new(),
        };
        tail.text = wording::tail(&tail);
        Some(tail)
    }
}

/// The fields whose typical value in the tail is beyond nearly all of the usual steps', or is rare among those.
fn apart(tail: &Values<'_>, usual: &Values<'_>) -> BTreeMap<String, Compared> {
    let compare = |(name, values): (&&str, &Vec<&Json>)| {
        let others = usual.get(name)?;
        let found = Compared { value: typical(values), typical: typical(others) };
        let share = |values: &[&Json], holds: &dyn Fn(&Json) -> bool| {
            values.iter().filter(|value| holds(value)).count() as f64 / values.len() as f64
        };
        let is_apart = match found.value.as_f64().zip(found.typical.as_f64()) {
            Some((value, middle)) => {
                let side =
                    |other: &Json, of: f64| other.as_f64().is_some_and(|other| (other - of) * (value - middle) > 0.0);
                share(others, &|other| side(other, value) || other.as_f64() == Some(value)) < LEAST_SHARE
                    && share(values, &|own| side(own, middle)) >= MOST
            }
            None => share(values, &|own| *own == found.value) - share(others, &|other| *other == found.value) > 0.5,
        };
        (is_apart && found.value != found.typical).then(|| ((*name).to_owned(), found))
    };
    tail.iter().filter_map(compare).collect()
}
