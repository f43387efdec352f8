//! Running a model: its threads, its requirements and its outcomes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::panic::{catch_unwind, resume_unwind};

use loom::thread::JoinHandle;

/// Which interleavings loom tries. In each of them it tries every value that a load may return.
#[derive(Clone, Copy)]
pub enum Schedules {
    /// The writer, and then the reader with no ordering between them. Where the reader stores
    /// nothing, any other interleaving only offers its loads fewer values.
    WriterFirst,
    /// All of them.
    All,
}

pub struct Model {
    pub name: &'static str,
    pub schedules: Schedules,
    /// Each must be [`reached`] in some execution, or the model checks less than it seems to.
    pub outcomes: &'static [&'static str],
    pub run: fn(),
}

/// A broken requirement.
struct Violation(&'static str);

thread_local! {
    static OUTCOMES: RefCell<BTreeSet<&'static str>> = const { RefCell::new(BTreeSet::new()) };
    static EXECUTIONS: Cell<u64> = const { Cell::new(0) };
}

/// Notes how this execution went.
pub fn reached(outcome: &'static str) {
    OUTCOMES.with_borrow_mut(|outcomes| outcomes.insert(outcome));
}

/// States a promise of the protocol. Unlike a panic, breaking it counts as catching a weakening.
pub fn require(holds: bool, promise: &'static str) {
    if !holds {
        resume_unwind(Box::new(Violation(promise)));
    }
}

/// Starts a thread with room for a `Writer` on its stack.
pub fn spawn(work: impl FnOnce() + 'static) -> JoinHandle<()> {
    struct SameThread<F>(F);
    // SAFETY: loom's threads are coroutines of the thread that runs the model.
    unsafe impl<F> Send for SameThread<F> {}
    impl<F: FnOnce()> SameThread<F> {
        fn run(self) {
            self.0();
        }
    }
    let work = SameThread(work);
    loom::thread::Builder::new().stack_size(1 << 15).spawn(move || work.run()).unwrap()
}

/// Runs the two on different threads, and waits for both.
pub fn race(first: impl FnOnce(), second: impl FnOnce() + 'static) {
    let second = spawn(second);
    first();
    second.join().unwrap();
}

impl Model {
    /// Runs every execution, up to the first that breaks a promise or has a data race.
    pub fn explore(&self) -> Result<(), &'static str> {
        let (run, schedules) = (self.run, self.schedules);
        let explored = catch_unwind(move || {
            let mut builder = loom::model::Builder::new();
            (builder.max_branches, builder.max_duration, builder.max_permutations) = (10_000, None, None);
            builder.preemption_bound = match schedules {
                Schedules::WriterFirst => Some(0),
                Schedules::All => None,
            };
            builder.check(move || {
                EXECUTIONS.set(EXECUTIONS.get() + 1);
                spawn(run).join().unwrap();
            });
        });
        explored.map_err(|panic| match (panic.downcast_ref(), panic.downcast_ref::<String>()) {
            (Some(Violation(promise)), _) => *promise,
            (_, Some(message)) if message.contains("Causality violation") => "plain memory has no data race",
            _ => resume_unwind(panic),
        })
    }

    /// Asserts that the model holds and reaches exactly its outcomes.
    pub fn check(&self) {
        OUTCOMES.take();
        assert_eq!(self.explore(), Ok(()), "{} breaks a promise", self.name);
        assert_eq!(OUTCOMES.take(), self.outcomes.iter().copied().collect(), "the outcomes of {}", self.name);
        println!("{}: {} executions", self.name, EXECUTIONS.take());
    }
}
