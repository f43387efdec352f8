//! Random subscribers and calls: other layers see what they see without ours, and ours loses nothing.

use std::sync::{Arc, Mutex};

use steptrace::Filter;
use steptrace_format::layout::mix;
use steptrace_testkit::Scenario;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id};
use tracing::{Dispatch, Event, Level, Subscriber};
use tracing_subscriber::filter::{Targets, dynamic_filter_fn, filter_fn};
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, Layer, registry};

const CASES: u64 = 1500;
const LEVELS: [Level; 4] = [Level::ERROR, Level::INFO, Level::DEBUG, Level::TRACE];

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = mix(self.0, 1);
        (self.0 >> 16) as usize % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

#[derive(Clone, Copy, Debug)]
struct Call {
    kind: Kind,
    level: Level,
    is_database: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Ask,
    AskLog,
    Event,
    /// An event inside `if enabled!`.
    GuardedEvent,
    /// An event with a field whose expression asks about another level.
    AskingEvent,
    /// An event with a field that does so when it is formatted.
    AskingValue,
    Log,
    Enter,
    Step,
    Exit,
}

const KINDS: [Kind; 10] = {
    use Kind::*;
    [Ask, AskLog, Event, GuardedEvent, AskingEvent, AskingValue, Log, Enter, Step, Exit]
};

/// Makes each call, with its number as its message.
fn run(calls: &[Call], first_number: u64) {
    let mut entered = Vec::new();
    for (call, number) in calls.iter().zip(first_number..) {
        let ask = || (tracing::enabled!(Level::DEBUG), log::log_enabled!(log::Level::Trace));
        let asking = std::fmt::from_fn(|out| write!(out, "{:?}", ask()));
        macro_rules! at {
            ($target:literal, $level:ident, $log_level:ident) => {
                match call.kind {
                    Kind::Ask => _ = tracing::enabled!(target: $target, Level::$level),
                    Kind::AskLog => _ = log::log_enabled!(target: $target, log::Level::$log_level),
                    Kind::Event => tracing::event!(target: $target, Level::$level, "{number}"),
                    Kind::GuardedEvent => {
                        if tracing::enabled!(target: $target, Level::$level) {
                            tracing::event!(target: $target, Level::$level, "{number}");
                        }
                    }
                    Kind::AskingEvent => tracing::event!(target: $target, Level::$level, asked = ask().0, "{number}"),
                    Kind::AskingValue => tracing::event!(target: $target, Level::$level, asked = ?asking, "{number}"),
                    Kind::Log => log::log!(target: $target, log::Level::$log_level, "{number}"),
                    Kind::Enter => {
                        entered.push(tracing::span!(target: $target, Level::$level, "span", message = number).entered())
                    }
                    Kind::Step => entered.push(
                        tracing::span!(target: $target, Level::$level, "step", steptrace.step = number, message = number)
                            .entered(),
                    ),
                    Kind::Exit => drop(entered.pop()),
                }
            };
            ($target:literal) => {
                match call.level {
                    Level::ERROR => at!($target, ERROR, Error),
                    Level::INFO => at!($target, INFO, Info),
                    Level::DEBUG => at!($target, DEBUG, Debug),
                    _ => at!($target, TRACE, Trace),
                }
            };
        }
        if call.is_database { at!("database") } else { at!("server") }
    }
    entered.into_iter().rev().for_each(drop);
}

/// Which levels and targets a filter lets through, and how it is written.
#[derive(Clone, Copy, Debug)]
struct Rule {
    style: Style,
    server: Level,
    database: Level,
}

#[derive(Clone, Copy, Debug)]
enum Style {
    Level,
    Targets,
    Function,
    Dynamic,
    Env,
    /// With a directive for a span, which has `EnvFilter` judge call by call.
    EnvWithSpan,
}

/// Evaluates `$then` with the rule as a filter. Its types differ.
macro_rules! with_filter {
    ($rule:expr, |$filter:ident| $then:expr) => {{
        let rule: Rule = $rule;
        let directives = format!("server={},database={},ecosystem=info", rule.server, rule.database);
        let allows =
            move |metadata: &tracing::Metadata<'_>| rule.allows(*metadata.level(), metadata.target() == "database");
        match rule.style {
            Style::Level => {
                let $filter = LevelFilter::from(rule.server);
                $then
            }
            Style::Targets => {
                let $filter = directives.parse::<Targets>().unwrap();
                $then
            }
            Style::Function => {
                let $filter = filter_fn(allows);
                $then
            }
            Style::Dynamic => {
                let $filter = dynamic_filter_fn(move |metadata, _| allows(metadata));
                $then
            }
            Style::Env => {
                let $filter = EnvFilter::new(directives);
                $then
            }
            Style::EnvWithSpan => {
                let $filter = EnvFilter::new(directives + ",[absent]=debug");
                $then
            }
        }
    }};
}

impl Rule {
    fn random(random: &mut Random) -> Self {
        use Style::*;
        let style = random.pick(&[Level, Targets, Function, Dynamic, Env, EnvWithSpan]);
        let server = random.pick(&LEVELS);
        Self { style, server, database: if matches!(style, Level) { server } else { random.pick(&LEVELS) } }
    }

    fn allows(self, level: Level, is_database: bool) -> bool {
        level <= if is_database { self.database } else { self.server }
    }
}

/// The number of a span or an event, and those of the spans around it.
type Seen = (u64, Vec<u64>);

/// Notes what it is told.
#[derive(Clone, Default)]
struct Witness(Arc<Mutex<Vec<Seen>>>);

struct Number(u64);

impl Visit for Number {
    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        if field.name() == "message" {
            self.0 = format!("{value:?}").parse().unwrap();
        }
    }
}

impl Witness {
    fn note<S: Subscriber + for<'a> LookupSpan<'a>>(&self, number: u64, context: &Context<'_, S>) {
        let around = context.lookup_current().into_iter().flat_map(|span| span.scope());
        let around = around.map(|span| span.extensions().get::<Number>().unwrap().0).collect();
        self.0.lock().unwrap().push((number, around));
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Witness {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut number = Number(0);
        attributes.record(&mut number);
        self.note(number.0, &context);
        context.span(id).unwrap().extensions_mut().replace(number);
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut number = Number(0);
        event.record(&mut number);
        self.note(number.0, &context);
    }
}

#[derive(Clone, Copy, Debug)]
enum Part {
    Ours,
    Host(Option<Rule>),
    Global(Rule),
}

#[derive(Debug)]
struct Case {
    /// From the registry outwards.
    parts: Vec<Part>,
    level: u8,
    calls: Vec<Call>,
    first_number: u64,
}

impl Case {
    fn new(seed: u64) -> Self {
        let random = &mut Random(seed);
        let host = |random: &mut Random| Part::Host((random.below(4) > 0).then(|| Rule::random(random)));
        let mut parts = vec![host(random)];
        match random.below(3) {
            0 => parts.push(host(random)),
            1 => parts.insert(random.below(2), Part::Global(Rule::random(random))),
            _ => {}
        }
        parts.insert(random.below(parts.len() + 1), Part::Ours);
        let call =
            |_| Call { kind: random.pick(&KINDS), level: random.pick(&LEVELS), is_database: random.below(2) == 0 };
        let calls = (0..24).map(call).collect();
        Self { parts, level: random.below(4) as u8, calls, first_number: seed * 100 }
    }

    /// Runs the calls under some of the parts, and returns what each of the host's layers saw.
    fn witness(&self, is_kept: impl Fn(&Part) -> bool) -> Vec<Vec<Seen>> {
        fn layer<S>(part: Part, witnesses: &mut Vec<Witness>) -> Box<dyn Layer<S> + Send + Sync>
        where
            S: Subscriber + for<'a> LookupSpan<'a>,
        {
            let witness = Witness::default();
            witnesses.extend(matches!(part, Part::Host(_)).then(|| witness.clone()));
            match part {
                Part::Ours => steptrace::tracing::layer().boxed(),
                Part::Host(None) => witness.boxed(),
                Part::Host(Some(rule)) => with_filter!(rule, |filter| witness.with_filter(filter).boxed()),
                Part::Global(rule) => with_filter!(rule, |filter| Layer::boxed(filter)),
            }
        }
        let (parts, mut seen): (Vec<_>, _) = (self.parts.iter().copied().filter(is_kept).collect(), Vec::new());
        let one = registry().with(layer(parts[0], &mut seen));
        let subscriber = match parts[1..] {
            [] => Dispatch::new(one),
            [two] => Dispatch::new(one.with(layer(two, &mut seen))),
            [two, three, ..] => Dispatch::new(one.with(layer(two, &mut seen)).with(layer(three, &mut seen))),
        };
        // A new thread, since the filters of one subscriber leave their state to the next.
        let make_calls = || tracing::dispatcher::with_default(&subscriber, || run(&self.calls, self.first_number));
        std::thread::scope(|scope| scope.spawn(make_calls).join().unwrap());
        seen.iter().map(|witness| witness.0.lock().unwrap().clone()).collect()
    }

    /// The numbers of the spans and events that pass the global filter and `allows`.
    fn numbers(&self, allows: impl Fn(&Call) -> bool) -> Vec<u64> {
        let passes = |call: &Call| {
            let is_blocked =
                |part: &Part| matches!(part, Part::Global(rule) if !rule.allows(call.level, call.is_database));
            !matches!(call.kind, Kind::Ask | Kind::AskLog | Kind::Exit) && !self.parts.iter().any(is_blocked)
        };
        (self.calls.iter().zip(self.first_number..))
            .filter(|(call, _)| passes(call) && allows(call))
            .map(|(_, n)| n)
            .collect()
    }
}

#[test]
fn other_layers_see_what_they_see_without_ours_and_ours_loses_nothing() {
    let recorded = Scenario::new().run(|| {
        // This also has `log` records go to `tracing`.
        drop(registry().set_default());
        let mut compared = 0;
        for case in (0..CASES).map(Case::new) {
            steptrace::set_filter(Filter::level(case.level));
            let (without, with) = (case.witness(|part| !matches!(part, Part::Ours)), case.witness(|_| true));
            let rules =
                case.parts.iter().filter_map(|part| if let Part::Host(rule) = part { Some(rule) } else { None });
            for ((rule, without), with) in rules.zip(without).zip(with) {
                let due = case.numbers(|call| rule.is_none_or(|rule| rule.allows(call.level, call.is_database)));
                let numbers = |seen: &[(u64, _)]| seen.iter().map(|(number, _)| *number).collect::<Vec<_>>();
                assert_eq!(numbers(&with), due, "{case:?}");
                // Some subscribers lose lines by themselves, in the way that ours must not make them.
                if numbers(&without) == due {
                    assert_eq!(with, without, "{case:?}");
                    compared += 1;
                }
            }
        }
        assert!(compared > CASES / 2, "only {compared} layers could be compared");
    });
    let decoded = recorded.decode();
    let mut found: Vec<_> = decoded.events.iter().map(|event| event.number("message")).collect();
    found.sort_unstable();
    for case in (0..CASES).map(Case::new) {
        let finest = [LevelFilter::OFF, LevelFilter::INFO, LevelFilter::DEBUG, LevelFilter::TRACE][case.level as usize];
        let own =
            found.partition_point(|&n| n < case.first_number)..found.partition_point(|&n| n < case.first_number + 100);
        assert_eq!(found[own], case.numbers(|call| call.level <= finest), "{case:?}");
    }
}

#[test]
fn layers_that_are_joined_or_listed_with_ours_keep_their_lines() {
    for level in ["", "2"] {
        Scenario::new().env("STEPTRACE", level).run(|| {
            let (witness, ours) = (Witness::default(), steptrace::tracing::layer);
            let host = || witness.clone().with_filter(LevelFilter::INFO);
            let subscribers: [&dyn Fn() -> Dispatch; 4] = [
                &|| registry().with(host().and_then(ours())).into(),
                &|| registry().with(ours().and_then(host())).into(),
                &|| registry().with(vec![host().boxed(), ours().boxed()]).into(),
                &|| registry().with(host()).with(Some(steptrace::tracing::layer())).into(),
            ];
            for (index, subscriber) in subscribers.into_iter().enumerate() {
                tracing::dispatcher::with_default(&subscriber(), || {
                    if tracing::enabled!(Level::DEBUG) {
                        tracing::trace!("9");
                    }
                    tracing::error!("{index}");
                });
            }
            assert_eq!(witness.0.lock().unwrap().iter().map(|seen| seen.0).collect::<Vec<_>>(), [0, 1, 2, 3]);
        });
    }
}
