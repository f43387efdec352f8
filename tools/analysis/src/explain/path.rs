//! The critical path, found by walking back from a step's end to whatever each thing waited for.

use steptrace_decode::index::StepNumber;

use super::graph::{Graph, LaneId, LaneKind, Moment, Role, Slice};
use super::model::PartKind;
use super::waits::{Item, Release};

/// Links between equal times can form a circle.
const MOST_IDLE_MOVES: usize = 64;

/// A part of a slice that is on the path. For a queue, its span is the one that was in it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch<'a> {
    pub(super) slice: Slice<'a>,
    pub(super) item: Item,
    /// The step that its whole slice counts for.
    pub(super) step: Option<StepNumber>,
    /// No link leads from it to the next stretch.
    pub(super) is_inferred: bool,
    /// It is on the path only if an inference between it and the step's end is right.
    pub(super) is_guess: bool,
}

impl Stretch<'_> {
    pub(super) fn ns(&self) -> f64 {
        (self.slice.end_ns - self.slice.start_ns) as f64
    }
}

struct Walk<'a> {
    graph: &'a Graph,
    start_ns: u64,
    now: Moment,
    came_by: Option<Release>,
    /// The lane that the walk left without a link, until it is back there.
    guessed_at: Option<LaneId>,
    path: Vec<Stretch<'a>>,
}

impl<'a> Walk<'a> {
    /// Adds the part of `slice` from `since_ns` to now, and moves back over it.
    fn back(&mut self, slice: Slice<'a>, item: Item, since_ns: u64) {
        let since_ns = since_ns.clamp(self.start_ns, self.now.ns);
        if since_ns < self.now.ns {
            let whole = self.graph.slices(slice.lane, self.now.ns - 1..self.now.ns).next().unwrap_or(slice);
            self.path.push(Stretch {
                slice: Slice { start_ns: since_ns, end_ns: self.now.ns, ..slice },
                item,
                step: self.graph.step_of(&Slice { span: slice.span, ..whole }),
                is_inferred: self.came_by.is_some_and(|release| release.is_inferred),
                is_guess: self.guessed_at.is_some(),
            });
            (self.now.ns, self.came_by) = (since_ns, None);
        }
    }

    fn follow(&mut self, release: Release) {
        // A span beside a thread is that thread's own, so waiting for it is no guess.
        let is_own = self.graph.lane(release.by.lane).kind == LaneKind::Beside(self.now.lane.index);
        let guess = (release.is_inferred && !is_own).then_some(self.now.lane);
        self.guessed_at = self.guessed_at.or(guess).filter(|&left| left != release.by.lane);
        (self.now, self.came_by) = (Moment { ns: self.now.ns, ..release.by }, Some(release));
    }

    fn advance(&mut self) {
        let slice = self.graph.before(self.now.lane, self.now.ns);
        let Some(span) = slice.span else { return self.through_gap(slice) };
        self.now.step = span.step;
        let release = self.graph.release(&slice);
        self.back(slice, self.graph.item(&slice), release.map_or(slice.start_ns, |release| release.by.ns));
        match release {
            Some(release) => {
                self.follow(release);
                // The last rank's kernel waited for its own stream and launch.
                if span.role == Role::Collective && self.graph.lane(self.now.lane).kind == LaneKind::Stream {
                    self.through_queue();
                }
            }
            None if span.start_ns == self.now.ns => self.through_queue(),
            None => {}
        }
    }

    /// Moves to the lane that handed this one its work, if there is one.
    fn go_home(&mut self, gap: &Slice<'a>) -> bool {
        let Some(lane) = self.graph.handed_by(gap, self.now.step) else { return false };
        (self.now.lane, self.guessed_at) = (lane, self.guessed_at.filter(|&left| left != lane));
        true
    }

    /// Crosses time in which the lane was in no span.
    fn through_gap(&mut self, gap: Slice<'a>) {
        if self.go_home(&gap) {
            return;
        }
        let is_before_step = self.now.step.is_some_and(|step| {
            let openings = self.graph.openings_in(step, gap.lane.process);
            !openings.is_empty() && openings.iter().all(|(_, opening)| opening.start_ns >= gap.end_ns)
        });
        if is_before_step || self.graph.lane(gap.lane).opens_steps() {
            return self.back(gap, Item::whole(PartKind::LateStart), gap.start_ns);
        }
        // A thread that a link starts from was running.
        let was_running = self.came_by.is_some_and(|release| !release.is_inferred);
        let cause = self.graph.last_to_end(&gap, self.now.step).filter(|_| !was_running);
        self.back(gap, Item::whole(PartKind::Uncovered), cause.map_or(gap.start_ns, |cause| cause.ns));
        cause.into_iter().for_each(|by| self.follow(Release { by, is_inferred: true }));
    }

    /// Crosses the time for which a span that starts now had been ready.
    fn through_queue(&mut self) {
        let (graph, Moment { lane, ns, .. }) = (self.graph, self.now);
        let mut starting = graph.lane(lane).starting_at(ns);
        let Some((span, (ready_ns, cause))) = starting.find_map(|span| Some((span, graph.ready(lane, span)?))) else {
            // What a thread did earlier for another step is not what this work waited for.
            let earlier = graph.before(lane, ns);
            if earlier.span.is_some_and(|span| span.step != self.now.step) && graph.lane(lane).kind == LaneKind::Thread
            {
                self.go_home(&Slice { start_ns: ns, span: None, ..earlier });
            }
            return;
        };
        let held_until = graph.held_until(lane, span, ready_ns);
        let queue = Slice { lane, start_ns: ready_ns, end_ns: ns, span: Some(span) };
        self.back(queue, Item::whole(PartKind::Queue), held_until.unwrap_or(ready_ns));
        if let Some(by) = cause.filter(|_| held_until.is_none()) {
            self.follow(graph.released_by(lane, span, by));
        }
    }
}

impl Graph {
    /// Where a step ends: in each of its spans, or else with the last of its events.
    pub(super) fn ends_of(&self, step: StepNumber) -> Vec<Moment> {
        let at = |ns, lane| Moment { ns, lane, step: Some(step) };
        if !self.openings(step).is_empty() {
            return self.openings(step).iter().map(|(lane, span)| at(span.end_ns, *lane)).collect();
        }
        let last = |process: u32| {
            let &(_, ns, index) = self.processes[process as usize].ends(Some(step), 0..u64::MAX).last()?;
            Some(at(ns, LaneId { process, index }))
        };
        self.process_numbers().filter_map(last).collect()
    }

    /// The path from `start_ns` to `end` in order of time, without gaps.
    pub(super) fn critical_path(&self, start_ns: u64, end: Moment) -> Vec<Stretch<'_>> {
        let mut walk = Walk { graph: self, start_ns, now: end, came_by: None, guessed_at: None, path: Vec::new() };
        let mut idle_moves = 0;
        while walk.now.ns > start_ns {
            let before_ns = walk.now.ns;
            if idle_moves < MOST_IDLE_MOVES {
                walk.advance();
            } else {
                let slice = self.before(walk.now.lane, before_ns);
                walk.back(slice, self.item(&slice), slice.start_ns);
            }
            idle_moves = if walk.now.ns < before_ns { 0 } else { idle_moves + 1 };
        }
        walk.path.reverse();
        walk.path
    }
}
