//! The publisher's thread, the bounded queue before it, and the count of what it misses.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use steptrace_decode::stepstats::{RunMetadata, StepStats};
use steptrace_format::reader::Image;

use crate::collect::{self, Timeline};
use crate::graph::Ops;
use crate::options::TraceLevel;
use crate::publisher::{NodeProfile, ProfileHandler, Publisher, StepInfo, StepOutcome};

const MOST_WARNINGS: u64 = 10;

/// No lock of this crate is held while the user's code runs, so what it guards is never left broken.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What became of a session's collected steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PublishCounts {
    /// Steps that a publisher has taken.
    pub published: u64,
    /// Steps that found a publisher's queue full, or its thread missing.
    pub dropped: u64,
    /// Calls to a factory, a publisher or a profile handler that panicked.
    pub panicked: u64,
    /// Steps that outgrew their rings, and so were returned or published without their first events.
    pub incomplete: u64,
    /// Nodes that no profile handler got, because they have no label and are not in the graph.
    pub skipped_nodes: u64,
}

#[derive(Default)]
struct Accounts {
    counts: PublishCounts,
    /// Graphs and steps that are queued or being published.
    pending: u64,
}

/// A session's counts, over all its graphs.
#[derive(Default)]
pub(crate) struct Ledger {
    accounts: Mutex<Accounts>,
    idle: Condvar,
}

/// Keeps [`Ledger::wait_until_idle`] waiting.
struct Pending(Arc<Ledger>);

impl Pending {
    fn new(ledger: &Arc<Ledger>) -> Self {
        lock(&ledger.accounts).pending += 1;
        Self(Arc::clone(ledger))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        lock(&self.0.accounts).pending -= 1;
        self.0.idle.notify_all();
    }
}

impl Ledger {
    pub(crate) fn counts(&self) -> PublishCounts {
        lock(&self.accounts).counts
    }

    fn count(&self, which: impl FnOnce(&mut PublishCounts) -> &mut u64) -> u64 {
        let mut accounts = lock(&self.accounts);
        let count = which(&mut accounts.counts);
        *count += 1;
        *count
    }

    pub(crate) fn count_incomplete(&self, timeline: &Timeline) {
        if timeline.is_incomplete {
            self.count(|counts| &mut counts.incomplete);
        }
    }

    /// Runs the user's code, and counts a panic in place of passing it on.
    pub(crate) fn guard<R>(&self, call: impl FnOnce() -> R) -> Option<R> {
        let count = |payload| {
            self.count(|counts| &mut counts.panicked);
            // Dropping what was thrown is the user's code too.
            catch_unwind(AssertUnwindSafe(|| drop(payload))).map_err(std::mem::forget)
        };
        catch_unwind(AssertUnwindSafe(call)).map_err(count).ok()
    }

    pub(crate) fn wait_until_idle(&self, timeout: Duration) -> bool {
        let waited = self.idle.wait_timeout_while(lock(&self.accounts), timeout, |accounts| accounts.pending > 0);
        waited.unwrap_or_else(PoisonError::into_inner).0.pending == 0
    }
}

pub(crate) enum Content {
    /// The step's caller needed it too.
    Decoded(Timeline),
    Copied {
        image: Option<Image>,
        serial: u64,
        remote: Vec<RunMetadata>,
    },
}

pub(crate) struct Job {
    pub(crate) info: StepInfo,
    pub(crate) level: TraceLevel,
    pub(crate) handler: Option<Box<dyn ProfileHandler>>,
    pub(crate) cleanup: Duration,
    /// Whether the step ended because its thread was unwinding.
    pub(crate) has_panicked: bool,
    pub(crate) content: Content,
}

/// The way to one graph's publisher.
pub(crate) struct Queue {
    /// It drops before `sender`, so the publisher's own `drop` runs on its thread.
    publisher: Arc<dyn Publisher>,
    sender: mpsc::Sender<(Job, Pending)>,
    /// How many more steps can wait. It bounds the channel, so that a step that would be dropped is
    /// not even copied.
    room: Arc<AtomicUsize>,
    ledger: Arc<Ledger>,
}

/// Room for one step.
pub(crate) struct Reservation<'a>(&'a Queue);

impl Reservation<'_> {
    pub(crate) fn send(self, job: Job) {
        let Queue { sender, ledger, .. } = self.0;
        if let Err(refused) = sender.send((job, Pending::new(ledger))) {
            ledger.count(|counts| &mut counts.dropped);
            ledger.guard(|| drop(refused));
        }
    }
}

impl Queue {
    pub(crate) fn start(publisher: Box<dyn Publisher>, ops: &Arc<Ops>, capacity: usize, ledger: &Arc<Ledger>) -> Self {
        let (sender, receiver) = mpsc::channel::<(Job, Pending)>();
        let queue =
            Self { publisher: publisher.into(), sender, room: Arc::new(capacity.into()), ledger: Arc::clone(ledger) };
        let worker =
            Worker { publisher: Arc::clone(&queue.publisher), ops: Arc::clone(ops), ledger: Arc::clone(ledger) };
        let (room, graphs_pending) = (Arc::clone(&queue.room), Pending::new(ledger));
        let work = move || {
            worker.ledger.guard(|| worker.publisher.publish_graphs(&worker.ops.partitions));
            drop(graphs_pending);
            for (job, _pending) in receiver {
                room.fetch_add(1, Relaxed);
                worker.publish(job);
            }
        };
        // Without the thread, the channel is closed and each step is counted as dropped.
        let _ = std::thread::Builder::new().name("steptrace-publish".to_owned()).spawn(work);
        queue
    }

    pub(crate) fn ask_for_handler(&self, step: &StepInfo) -> Option<Box<dyn ProfileHandler>> {
        self.ledger.guard(|| self.publisher.profile_handler(step))?
    }

    /// Takes room for a step, or counts the step as dropped.
    pub(crate) fn reserve(&self) -> Option<Reservation<'_>> {
        let taken = self.room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(1));
        taken.map(|_| Reservation(self)).map_err(|_| self.ledger.count(|counts| &mut counts.dropped)).ok()
    }
}

struct Worker {
    publisher: Arc<dyn Publisher>,
    ops: Arc<Ops>,
    ledger: Arc<Ledger>,
}

impl Worker {
    fn publish(&self, job: Job) {
        let mut timeline = match job.content {
            Content::Decoded(timeline) => timeline,
            Content::Copied { image, serial, remote } => {
                let read = |step: Option<steptrace_decode::stepstats::Step<'_>>| {
                    Timeline::new(step.as_ref(), remote, &self.ops)
                };
                let timeline = collect::with_step(image, job.info.id, serial, read);
                self.ledger.count_incomplete(&timeline);
                timeline
            }
        };
        collect::restrict(&mut timeline.stats, job.level);
        if let Some(mut handler) = job.handler {
            let Timeline { ref stats, start_ns, end_ns, ref failure, .. } = timeline;
            let failure = failure.as_deref().or(job.has_panicked.then_some("panicked"));
            self.ledger.guard(|| {
                let ops = self.give_nodes(&mut *handler, stats);
                handler.step_done(&StepOutcome { start_ns, end_ns, cleanup: job.cleanup, ops, failure });
            });
            // On its own, since a second panic during the first would abort the process.
            self.ledger.guard(move || drop(handler));
        }
        if self.ledger.guard(|| self.publisher.publish_stats(&job.info, &timeline.stats)).is_some() {
            self.ledger.count(|counts| &mut counts.published);
        }
    }

    /// Gives `handler` the ops and then the transfers, and returns how many ops ran.
    fn give_nodes(&self, handler: &mut dyn ProfileHandler, stats: &StepStats) -> usize {
        let nodes = stats.dev_stats.iter().flat_map(|device| device.node_stats.iter().map(move |node| (device, node)));
        let (transfers, others): (Vec<_>, Vec<_>) = nodes.partition(|(_, node)| node.is_transfer());
        for (device, stats) in &others {
            let (device, label, details) =
                (device.device.as_str(), stats.node_name.as_str(), stats.timeline_label.as_str());
            match self.ops.find(device, label) {
                None if details.is_empty() => self.skip(label),
                op => {
                    let op_type = op.map_or(label, |op| &op.op);
                    handler.node(&NodeProfile { device, stats, is_copy: false, label, op_type, details });
                }
            }
        }
        for (device, stats) in transfers {
            let (op_type, details) = (stats.node_name.as_str(), stats.timeline_label.as_str());
            handler.node(&NodeProfile { device: &device.device, stats, is_copy: true, label: "", op_type, details });
        }
        others.iter().filter(|(device, _)| !device.is_stream()).count()
    }

    fn skip(&self, name: &str) {
        let skipped = self.ledger.count(|counts| &mut counts.skipped_nodes);
        if skipped <= MOST_WARNINGS {
            let last = if skipped == MOST_WARNINGS { "; any more are only counted" } else { "" };
            let _ = writeln!(
                std::io::stderr(),
                "steptrace: skipped the node {name:?}, which has no label and is not in the graph{last}"
            );
        }
    }
}
