//! The fields that a run has, for telling a user why a condition or a key found nothing.

use std::collections::BTreeSet;

use steptrace_decode::{Batch, BatchSink, Condition, Context, Event, Field, Run, Selection, Split, Value, key};

use crate::{Error, Result};

/// An error lists so many names.
const MOST_LISTED: usize = 60;

/// An event's fields, and those of its options that count as such.
fn all_of<'a>(event: Event<'a>) -> impl Iterator<Item = (&'a str, Value<'a>)> {
    let option = move |number| Some((key::name(number)?, event.attribute(number)?));
    event.fields().chain(Field::OPTIONS.into_iter().filter_map(option))
}

struct Search<'a> {
    wanted: &'a str,
    accepts: &'a (dyn Fn(Value<'_>) -> bool + Sync),
    is_accepted: bool,
    /// The earliest of its values, and when that was.
    example: Option<(u64, String)>,
    /// The first names in their order, and one more.
    names: BTreeSet<String>,
}

impl BatchSink for Search<'_> {
    fn batch(&mut self, batch: &Batch<'_>) {
        for event in batch.events() {
            for (name, value) in all_of(event) {
                if name == self.wanted {
                    self.is_accepted |= (self.accepts)(value);
                    if self.example.as_ref().is_none_or(|(ns, _)| event.start_ns() <= *ns) {
                        self.example =
                            self.example.take().into_iter().chain([(event.start_ns(), value.to_string())]).min();
                    }
                }
                if !self.names.contains(name)
                    && self.names.insert(name.to_owned())
                    && self.names.len() > MOST_LISTED + 1
                {
                    self.names.pop_last();
                }
            }
        }
    }

    fn has_enough(&self) -> bool {
        self.is_accepted
    }
}

/// Returns one of the field's values if it has none that `accepts` takes.
fn search(
    run: &Run,
    wanted: &str,
    accepts: &(dyn Fn(Value<'_>) -> bool + Sync),
    context: &Context,
) -> Result<Option<String>> {
    let new = || Search { wanted, accepts, is_accepted: false, example: None, names: BTreeSet::new() };
    let searches = context.scan_parallel(run, &Selection::default(), Split::Batches, new)?.0;
    if searches.iter().any(|search| search.is_accepted) {
        return Ok(None);
    }
    if let Some((_, example)) = searches.iter().filter_map(|search| search.example.clone()).min() {
        return Ok(Some(example));
    }
    let names: BTreeSet<_> = searches.into_iter().flat_map(|search| search.names).collect();
    let has_more = names.len() > MOST_LISTED;
    Err(Error::NoSuchField { name: wanted.to_owned(), known: names.into_iter().take(MOST_LISTED).collect(), has_more })
}

/// Checks that some event of the run has a field. It reads no further than the first that does.
///
/// # Errors
///
/// [`Error::NoSuchField`], with the fields that there are.
pub fn check_field(run: &Run, name: &str, context: &Context) -> Result<()> {
    search(run, name, &|_| true, context).map(drop)
}

/// Checks that each condition could hold: that its field exists, and has values that compare with its own.
///
/// # Errors
///
/// [`Error::NoSuchField`] or [`Error::Incomparable`].
pub fn check_conditions(run: &Run, conditions: &[Condition], context: &Context) -> Result<()> {
    for condition in conditions {
        if let Some(example) = search(run, condition.field(), &|value| condition.judge(value).is_some(), context)? {
            return Err(Error::Incomparable { condition: Box::new(condition.clone()), example });
        }
    }
    Ok(())
}
