//! Ranks in a grid of tensor x data x pipeline parallelism, any of which can be 1.

use steptrace_testkit::synthetic::{EventKind, key};

use super::{ALL_REDUCE, Group, Shape, Target, loop_targets, recurring, target};
use crate::cost::{Call, Cost, Fault};
use crate::op::{self, Class, Op};
use crate::random::Random;
use crate::simulation::{Action, Attribute, Lane, NEVER, Simulation};

const FORWARD: Op = Op::new("forward", Class::Region);
const BACKWARD: Op = Op::new("backward", Class::Region);
const DENSE: Op = Op::new("dense", Class::Activity);
const DENSE_GRADIENT: Op = Op::new("dense_grad", Class::Activity);
const OPTIMIZER: Op = Op::new("optimizer", Class::Activity);
const ACTIVATION: Op = Op::new("activation", Class::Transfer);
const GRADIENT: Op = Op::new("gradient", Class::Transfer);
const ALL_GATHER: Op = Op::new("AllGather", Class::Collective);
const BARRIER: Op = Op::new("Barrier", Class::Collective);
const BROADCAST: Op = Op::new("Broadcast", Class::Collective);
const BUCKETS: Op = Op::new("wait_for_buckets", Class::Wait);
const NEXT_REQUEST: Op = Op::new("next_request", Class::Wait);
/// Two ranks that both do one of these are in a deadlock.
const EXCHANGES: [Op; 2] = [Op::new("halo", Class::Transfer), Op::new("halo", Class::Sending)];
const TOKENS: f64 = 2048.0;

#[derive(Debug)]
pub(crate) struct Training {
    name: &'static str,
    tensor: u64,
    data: u64,
    stages: u64,
    layers: u64,
    microbatches: u64,
    /// One forward and one backward in turn, rather than all forwards first.
    interleaves: bool,
    /// Gradients are reduced in one step of this many.
    accumulates: u64,
    /// Each layer's gradients are reduced while the next are computed.
    overlaps: bool,
    /// The ranks meet between steps.
    has_barrier: bool,
    /// Rank 0 waits for a request before each step, and broadcasts it.
    serves: bool,
    /// What reducing the gradients takes.
    reduce: f64,
}

impl Training {
    fn new(name: &'static str, [tensor, data, stages]: [u64; 3], random: &mut Random) -> Self {
        Self {
            name,
            tensor,
            data,
            stages,
            layers: random.within(1..=if stages > 1 { 2 } else { 4 }),
            microbatches: if stages > 1 { random.within(2..=8 / tensor / data + 1) } else { 1 },
            interleaves: random.chance(0.5),
            accumulates: if data > 1 { random.pick(&[1, 1, 1, 2, 4]) } else { 1 },
            overlaps: false,
            has_barrier: random.chance(0.2),
            serves: false,
            reduce: random.magnitude(0.02, 0.5),
        }
    }

    pub fn data_parallel(random: &mut Random) -> Self {
        let job = Self::new("data parallel", [1, random.pick(&[1, 2, 3, 4, 4, 8]), 1], random);
        Self { overlaps: job.data > 1 && job.accumulates == 1 && random.chance(0.4), ..job }
    }

    pub fn tensor_parallel(random: &mut Random) -> Self {
        Self { serves: random.chance(0.4), ..Self::new("tensor parallel", [random.pick(&[2, 4]), 1, 1], random) }
    }

    pub fn pipeline(random: &mut Random) -> Self {
        Self::new("pipeline", [1, 1, random.within(2..=4)], random)
    }

    pub fn grid(random: &mut Random) -> Self {
        Self::new("grid", random.pick(&[[2, 2, 2], [2, 2, 1], [1, 2, 3], [2, 1, 2], [2, 3, 1]]), random)
    }

    fn width(&self) -> u64 {
        self.tensor * self.data
    }

    /// What a stage does in one step: for each turn, whether it goes forward, and its microbatch.
    fn turns(&self, stage: u64) -> Vec<(bool, u64)> {
        let ahead = if self.interleaves { self.stages - stage } else { self.microbatches }.min(self.microbatches);
        let rest = (0..self.microbatches).flat_map(|batch| [(false, batch), (true, batch + ahead)]);
        (0..ahead).map(|batch| (true, batch)).chain(rest).filter(|(_, batch)| *batch < self.microbatches).collect()
    }
}

impl Shape for Training {
    fn name(&self) -> &'static str {
        self.name
    }

    fn ranks(&self) -> u64 {
        self.width() * self.stages
    }

    fn steps(&self) -> std::ops::RangeInclusive<u64> {
        30..=if self.stages > 1 { 45 } else { 100 }
    }

    fn targets(&self, random: &mut Random) -> Vec<Target> {
        let (ranks, layer) = (self.ranks(), random.within(0..=self.layers - 1));
        let any = random.pick(&[DENSE.in_layer(layer), DENSE_GRADIENT.in_layer(layer), OPTIMIZER]);
        let mut targets = vec![
            target(Fault::SlowOp, any, ranks),
            target(Fault::SlowOp, any, ranks),
            target(Fault::Skew, DENSE.in_layer(layer), ranks),
            target(Fault::Hang, random.pick(&[any, any, op::LOAD]), ranks),
            target(Fault::Death, any, ranks),
        ];
        targets.extend(loop_targets(ranks, random));
        if ranks > 1 {
            targets.push(target(Fault::Straggler, any, ranks));
            targets.extend(random.chance(0.4).then(|| target(Fault::Deadlock, random.pick(&EXCHANGES), ranks - 1)));
        }
        targets.extend(
            (self.stages > 1).then(|| [target(Fault::Transfer, ACTIVATION, ranks - self.width()); 2]).iter().flatten(),
        );
        targets.extend((self.tensor > 1).then(|| target(Fault::Collective, ALL_GATHER, 1)));
        targets.extend((self.data > 1 && self.accumulates == 1).then(|| target(Fault::Collective, ALL_REDUCE, 1)));
        targets
    }

    fn own_costs(&self) -> Vec<Cost> {
        (self.accumulates > 1).then(|| recurring(Fault::Collective, ALL_REDUCE)).into_iter().collect()
    }

    fn awaited_op(&self) -> Option<Op> {
        (self.width() > 1 && self.accumulates == 1).then_some(DENSE.in_layer(0))
    }

    fn idle_op(&self) -> Option<Op> {
        self.serves.then_some(NEXT_REQUEST)
    }

    fn run(&self, simulation: &mut Simulation<'_>) {
        let lanes: Vec<Lane> = (0..self.ranks()).map(|rank| simulation.lane(rank, "main")).collect();
        let named = |prefix: &str, groups: Vec<Vec<Lane>>| {
            groups
                .into_iter()
                .enumerate()
                .map(|(number, lanes)| Group::new(format!("{prefix}{number}"), lanes))
                .collect()
        };
        let (tensor, width) = (self.tensor as usize, self.width() as usize);
        let replicas = |stage: &[Lane]| -> Vec<Vec<Lane>> {
            (0..tensor).map(|shard| stage[shard..].iter().step_by(tensor).copied().collect()).collect()
        };
        let mut ranks = Ranks {
            shape: self,
            tensor_groups: named("tp", lanes.chunks(tensor).map(<[Lane]>::to_vec).collect()),
            data_groups: named("dp", lanes.chunks(width).flat_map(replicas).collect()),
            world: Group::new("world".to_owned(), lanes),
            reduced_ns: 0,
            simulation,
        };
        (0..ranks.simulation.job.steps.count()).for_each(|id| ranks.step(id));
    }
}

/// The job as it runs. Rank r has lane r.
struct Ranks<'a, 'b> {
    shape: &'a Training,
    simulation: &'a mut Simulation<'b>,
    world: Group,
    tensor_groups: Vec<Group>,
    data_groups: Vec<Group>,
    /// When the latest bucket of gradients is reduced.
    reduced_ns: u64,
}

fn lane(rank: u64) -> Lane {
    Lane(rank as usize)
}

fn route(from: u64, to: u64, id: u64) -> [Attribute; 4] {
    let device = |rank| format!("/job:worker/task:{rank}/device:GPU:0");
    [
        Attribute::Text(key::FROM, device(from)),
        Attribute::Text(key::TO, device(to)),
        Attribute::Number(key::ID, id),
        Attribute::Number(key::BYTES, 1 << 16),
    ]
}

impl Ranks<'_, '_> {
    fn step(&mut self, id: u64) {
        let (shape, all) = (self.shape, 0..self.shape.ranks());
        all.clone().for_each(|rank| self.simulation.pause(lane(rank), Call::new(rank, id)));
        if shape.serves {
            self.simulation.work(lane(0), NEXT_REQUEST, Call::new(0, id), 0.2, &[]);
            self.world.call(self.simulation, BROADCAST, id, 0.002);
        } else if shape.has_barrier {
            self.world.call(self.simulation, BARRIER, id, 0.002);
        }
        let steps: Vec<_> = all.clone().map(|rank| self.simulation.begin_step(lane(rank), id, None)).collect();
        for rank in all.clone() {
            self.simulation.occasional(lane(rank), Call::new(rank, id), &[op::COMPILE]);
            self.simulation.work(lane(rank), op::LOAD, Call::new(rank, id), 0.04, &[]);
            self.exchange(rank, id);
        }
        self.pipeline(id);
        let reduces = (id + 1).is_multiple_of(shape.accumulates);
        if shape.overlaps {
            all.clone().for_each(|rank| self.simulation.span_until(lane(rank), BUCKETS, self.reduced_ns + 2000, &[]));
        } else if reduces {
            self.data_groups.iter_mut().for_each(|group| group.call(self.simulation, ALL_REDUCE, id, shape.reduce));
        }
        for (rank, step) in all.zip(steps) {
            self.simulation.work(lane(rank), OPTIMIZER, Call::new(rank, id), 0.08, &[]);
            self.simulation.occasional(lane(rank), Call::new(rank, id), &[op::CHECKPOINT]);
            self.simulation.end_step(lane(rank), step);
        }
        self.simulation.step_is_over(&self.world.lanes, reduces.into());
    }

    /// The worker that a deadlock strikes and the next one both send first, or both receive first.
    fn exchange(&mut self, rank: u64, id: u64) {
        for (op, first) in EXCHANGES.into_iter().flat_map(|op| [(op, rank), (op, rank.wrapping_sub(1))]) {
            if self.simulation.added(op, Call::new(first, id), 0.0) > 0.0 {
                let other = if first == rank { rank + 1 } else { first };
                let way = if op.class == Class::Sending { route(rank, other, 0) } else { route(other, rank, 0) };
                self.simulation.span_until(lane(rank), op, NEVER, &way);
            }
        }
    }

    /// Each stage takes its turns as far as the tensors that they need have been sent.
    fn pipeline(&mut self, id: u64) {
        let (stages, width) = (self.shape.stages, self.shape.width());
        let mut turns: Vec<_> = (0..stages).map(|stage| self.shape.turns(stage).into_iter().peekable()).collect();
        let mut arrivals = std::collections::HashMap::new();
        while turns.iter_mut().any(|turns| turns.peek().is_some()) {
            for (stage, turns) in (0..).zip(&mut turns) {
                let Some(&(is_forward, batch)) = turns.peek() else { continue };
                let ranks = stage * width..(stage + 1) * width;
                let neighbour = |rank: u64, is_later| {
                    if is_later {
                        Some(rank + width).filter(|&next| next < stages * width)
                    } else {
                        rank.checked_sub(width)
                    }
                };
                let has_source = neighbour(ranks.start, !is_forward).is_some();
                if has_source && !arrivals.contains_key(&(ranks.start, is_forward, batch)) {
                    continue;
                }
                turns.next();
                let tensor = if is_forward { ACTIVATION } else { GRADIENT };
                for (from, rank) in ranks.clone().filter_map(|rank| Some((neighbour(rank, !is_forward)?, rank))) {
                    let arrived_ns = arrivals[&(rank, is_forward, batch)];
                    self.simulation.span_until(lane(rank), tensor, arrived_ns, &route(from, rank, batch));
                }
                self.pass(stage, is_forward, id, batch);
                for (rank, to) in ranks.filter_map(|rank| Some((rank, neighbour(rank, is_forward)?))) {
                    self.simulation.event(lane(rank), Action::Point(EventKind::Sent, tensor), &route(rank, to, batch));
                    let wire_ns = self.simulation.length(tensor, Call::new(rank, id).numbered(batch), 0.003);
                    arrivals.insert((to, is_forward, batch), self.simulation.now(lane(rank)) + wire_ns);
                }
            }
        }
    }

    /// One microbatch through the layers of one stage.
    fn pass(&mut self, stage: u64, is_forward: bool, id: u64, batch: u64) {
        let Training { layers, microbatches, stages, data, .. } = *self.shape;
        let ranks = stage * self.shape.width()..(stage + 1) * self.shape.width();
        let (region, dense, share) = if is_forward { (FORWARD, DENSE, 0.25) } else { (BACKWARD, DENSE_GRADIENT, 0.5) };
        let usual = share / (layers * (microbatches + stages - 1)) as f64;
        let regions: Vec<_> = ranks.clone().map(|rank| self.simulation.begin(lane(rank), region, &[])).collect();
        for layer in 0..layers {
            for rank in ranks.clone() {
                let (op, call) = (dense.in_layer(layer), Call::new(rank, id).numbered(batch));
                let is_skewed = self.simulation.job.has(Fault::Skew);
                let more = if is_skewed { self.simulation.added(op, call, usual) / usual } else { 0.0 };
                let tokens = Attribute::Field("tokens", (TOKENS * (1.0 + more)) as u64);
                self.simulation.work(lane(rank), op, call, usual, &[tokens]);
                if (is_forward, layer, batch) == (true, 0, 0) {
                    self.simulation.occasional(lane(rank), call, &[op::EXTRA]);
                }
            }
            for group in &mut self.tensor_groups[(stage * data) as usize..][..data as usize] {
                group.call(self.simulation, ALL_GATHER, id, usual / 10.0);
            }
            if self.shape.overlaps && !is_forward {
                self.start_bucket(id);
            }
        }
        ranks.zip(regions).for_each(|(rank, span)| self.simulation.end(lane(rank), span));
    }

    /// Buckets are reduced one after the other, beside the ranks' work.
    fn start_bucket(&mut self, id: u64) {
        let (group, usual) = (&mut self.data_groups[0], self.shape.reduce / self.shape.layers as f64);
        let length_ns = self.simulation.length(ALL_REDUCE, Call::new(0, id).numbered(group.calls), usual);
        self.reduced_ns = self.reduced_ns.max(group.last_arrival(self.simulation) + 1000) + length_ns;
        for (member, &lane) in group.lanes.iter().enumerate() {
            let bucket = self.simulation.begin(lane, ALL_REDUCE, &group.attributes(member));
            self.simulation.event_at(lane, self.reduced_ns, Action::End(bucket), &[]);
        }
        group.calls += 1;
    }
}
