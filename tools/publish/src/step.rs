//! One run of a graph, from its begin to the delivery of what was collected.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use steptrace::__private::{COMPILED_IN, TracedStep};
use steptrace::{DetachedStep, Step};
use steptrace_decode::stepstats::{self, GraphDef, RunMetadata};

use crate::collect::{self, Timeline};
use crate::graph::Registered;
use crate::options::TraceLevel;
use crate::publisher::{ProfileHandler, StepInfo};
use crate::queue::{Content, Job, lock};
use crate::shared::{MOST_OPS, SharedRunMetadata};

/// Who wants what of a step.
pub(crate) struct Plan {
    pub(crate) info: StepInfo,
    pub(crate) published: TraceLevel,
    pub(crate) handler: Option<Box<dyn ProfileHandler>>,
    pub(crate) adds_costs: bool,
    pub(crate) returns_costs: bool,
    pub(crate) shared: Option<SharedRunMetadata>,
}

impl Plan {
    fn level(&self) -> TraceLevel {
        let for_costs = if self.adds_costs { TraceLevel::Software } else { TraceLevel::None };
        self.info.options.trace_level().max(self.published).max(for_costs)
    }

    fn returns_anything(&self) -> bool {
        self.info.options.trace_level() != TraceLevel::None || self.returns_costs || self.info.options.partition_graphs
    }
}

struct Collection {
    graph: Arc<Registered>,
    plan: Plan,
    capture: Option<TracedStep>,
    remote: Vec<RunMetadata>,
    cleanup_began: Option<Instant>,
}

/// Delivers the collection when it drops, which is after the step's guard has.
struct Delivery(Option<Box<Collection>>);

impl Drop for Delivery {
    fn drop(&mut self) {
        if let Some(collection) = self.0.take() {
            collection.deliver();
        }
    }
}

/// A run of a [`Graph`](crate::Graph). It has the methods of its [`Step`], such as `context` and `fail`.
///
/// Dropping it ends the step as [`Self::finish`] does. Only what was recorded by then is collected.
#[must_use = "the step ends when this guard drops; bind it to a name such as `_step`"]
pub struct RunningStep<Guard = Step> {
    guard: Guard,
    delivery: Delivery,
}

impl RunningStep {
    pub(crate) fn begin(graph: &Arc<Registered>, plan: Plan) -> Self {
        let (id, session) = (plan.info.id, &graph.session);
        let (capture, guard) = if plan.level() == TraceLevel::None {
            (None, steptrace::step!(id, session: session.name))
        } else {
            let (capture, guard) = TracedStep::begin(id, Some(session.name()), session.options.level);
            (Some(capture), guard)
        };
        let collection = (COMPILED_IN && (capture.is_some() || plan.returns_anything())).then(|| {
            Box::new(Collection { graph: Arc::clone(graph), plan, capture, remote: Vec::new(), cleanup_began: None })
        });
        Self { guard, delivery: Delivery(collection) }
    }

    /// Takes this thread out of the step, which can then be held across an `await` and end on any thread.
    pub fn detach(self) -> RunningStep<DetachedStep> {
        RunningStep { guard: self.guard.detach(), delivery: self.delivery }
    }
}

impl<Guard> RunningStep<Guard> {
    /// The level that anyone wants of this step, which is what to ask of remote workers.
    pub fn trace_level(&self) -> TraceLevel {
        self.delivery.0.as_ref().map_or(TraceLevel::None, |collection| collection.plan.level())
    }

    /// Adds what a remote worker's part of the step returned.
    pub fn merge_remote(&mut self, metadata: RunMetadata) {
        if let Some(collection) = &mut self.delivery.0 {
            collection.remote.push(metadata);
        }
    }

    /// Notes that the step's work is done, and that the rest of it is cleanup.
    pub fn begin_cleanup(&mut self) {
        if let Some(collection) = &mut self.delivery.0 {
            collection.cleanup_began = Some(Instant::now());
        }
    }

    /// Ends the step, and returns what its run options and `build_cost_model` ask for, if anything.
    /// With the `off` feature of `steptrace` that is always `None`.
    pub fn finish(self) -> Option<RunMetadata> {
        let Self { guard, mut delivery } = self;
        drop(guard);
        delivery.0.take()?.deliver()
    }
}

impl<Guard> Deref for RunningStep<Guard> {
    type Target = Guard;

    fn deref(&self) -> &Guard {
        &self.guard
    }
}

impl<Guard: fmt::Debug> fmt::Debug for RunningStep<Guard> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("RunningStep").field("guard", &self.guard).finish_non_exhaustive()
    }
}

impl Collection {
    fn deliver(mut self) -> Option<RunMetadata> {
        let cleanup = self.cleanup_began.map_or(Duration::ZERO, |began| began.elapsed());
        let graph = Arc::clone(&self.graph);
        let queue = graph.queue.as_ref().filter(|_| self.plan.published != TraceLevel::None);
        let place = queue.and_then(|queue| queue.reserve());
        let (id, serial) = (self.plan.info.id, self.capture.as_ref().map_or(0, TracedStep::serial));
        let is_decoded_here = self.plan.returns_anything() || self.plan.adds_costs;
        let image =
            self.capture.take().filter(|_| is_decoded_here || place.is_some()).and_then(|capture| capture.image());
        let (metadata, content) = if is_decoded_here {
            let (metadata, timeline) = collect::with_step(image, id, serial, |step| self.decode(step, place.is_some()));
            (Some(metadata).filter(|_| self.plan.returns_anything()), Content::Decoded(timeline))
        } else {
            (None, Content::Copied { image, serial, remote: self.remote })
        };
        let Plan { info, published: level, handler, shared, .. } = self.plan;
        match place {
            Some(place) => {
                place.send(Job { info, level, handler, cleanup, has_panicked: std::thread::panicking(), content })
            }
            None => _ = graph.session.ledger.guard(|| drop(handler)),
        }
        match (metadata, shared) {
            (Some(metadata), Some(shared)) => {
                shared.merge(metadata);
                None
            }
            (metadata, _) => metadata,
        }
    }

    /// What the caller gets, and the timeline if `is_published`.
    fn decode(&mut self, step: Option<stepstats::Step<'_>>, is_published: bool) -> (RunMetadata, Timeline) {
        let (Self { graph, plan, .. }, mut metadata) = (&*self, RunMetadata::default());
        if plan.adds_costs || plan.info.options.partition_graphs {
            let local = step.as_ref().map(|step| step.partition_graphs_of(&graph.ops.nodes));
            let remote = self.remote.iter().flat_map(|metadata| metadata.partition_graphs.clone());
            let all = local.unwrap_or_else(|| graph.ops.partitions.clone()).into_iter().chain(remote);
            metadata.partition_graphs = GraphDef::partition(all.flat_map(|partition| partition.node));
        }
        if plan.adds_costs {
            let mut costs = lock(&graph.costs);
            costs.add_graphs(&metadata.partition_graphs);
            step.iter().for_each(|step| step.add_costs_to(&mut costs));
            for remote in &self.remote {
                remote.cost_graph.iter().for_each(|remote| costs.add_cost_graph(remote));
                remote.step_stats.iter().for_each(|remote| costs.add_step_stats(remote));
            }
            costs.truncate(graph.ops.nodes.len() + MOST_OPS);
            metadata.cost_graph = plan.returns_costs.then(|| costs.cost_graph());
        }
        if !plan.info.options.partition_graphs {
            metadata.partition_graphs.clear();
        }
        let level = plan.info.options.trace_level();
        if level == TraceLevel::None && !is_published {
            return (metadata, Timeline::default());
        }
        let mut timeline = Timeline::new(step.as_ref(), std::mem::take(&mut self.remote), &self.graph.ops);
        self.graph.session.ledger.count_incomplete(&timeline);
        if level != TraceLevel::None {
            let mut stats = if is_published { timeline.stats.clone() } else { std::mem::take(&mut timeline.stats) };
            collect::restrict(&mut stats, level);
            metadata.step_stats = Some(stats);
        }
        (metadata, timeline)
    }
}
