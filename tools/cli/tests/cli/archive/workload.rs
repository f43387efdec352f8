//! A seeded program with every kind of record that ties one block to another.

use std::path::Path;

use steptrace_format::layout::{StepState, mix};
use steptrace_testkit::synthetic::{Open, Process, Site, Value, key};

pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        mix(mix(0, self.0), 1) % limit
    }
}

pub const STEP_NS: u64 = 1_000_000;

/// Three threads work through the steps. The seed also decides on wrapping, dying and an outer span.
pub fn write(dir: &Path, seed: u64, steps: u64) {
    const EVENTS_A_STEP: u64 = 700;
    let mut process = Process::new().run("job");
    if seed % 2 == 1 {
        process = process.dies();
    }
    if seed % 3 == 1 {
        process = process.buffer_bytes(64 << 10);
    }
    process.write(dir, |recording| {
        let mut random = Random(seed);
        let mut threads = ["main", "worker", "helper"].map(|name| recording.thread(name));
        let (mut stacks, mut detached): ([Vec<Open>; 3], Vec<Open>) = Default::default();
        let outer = (seed % 4 < 2).then(|| threads[0].begin(Site::region("outer"), 1, &[]));
        let (op, transfer) = (recording.site(Site::activity("op", "MatMul")), recording.site(Site::transfer("tensor")));
        for step in 0..steps {
            let start_ns = (step + 1) * STEP_NS;
            // The last step takes the id of an early one.
            let (span, state) = threads[0].begin_step(if step + 1 == steps { 2 } else { step }, None, start_ns);
            threads[1..].iter_mut().for_each(|thread| thread.enter(state));
            for now_ns in (1..EVENTS_A_STEP).map(|event| start_ns + event * (STEP_NS / EVENTS_A_STEP)) {
                let which = random.below(3) as usize;
                let (thread, stack) = (&mut threads[which], &mut stacks[which]);
                let amendment = [(recording.field("late"), now_ns.into())];
                match random.below(1000) {
                    0..60 if stack.len() < 12 => stack.push(thread.begin(Site::region("nested"), now_ns, &[])),
                    0..120 => stack.pop().into_iter().for_each(|open| thread.end(open, now_ns)),
                    120 if !stack.is_empty() => thread.end(stack.remove(0), now_ns),
                    121 if !stack.is_empty() => detached.push(thread.detach(stack.remove(0))),
                    122 => stack.first().into_iter().for_each(|open| thread.amend(open, &amendment)),
                    123 => detached.first().into_iter().for_each(|open| thread.amend(open, &amendment)),
                    124 if !detached.is_empty() => thread.end(detached.remove(0), now_ns),
                    125 if which == 2 && random.below(4) == 0 => {
                        stack.clear();
                        thread.replace("successor");
                    }
                    126 => thread.drop_event(),
                    127 if seed.is_multiple_of(5) && random.below(8) == 0 => {
                        let given_ns = recording.clock().unix_ns(random.below(steps * STEP_NS));
                        thread.point(Site::instant("given"), now_ns, &[(key::START, given_ns.into())]);
                    }
                    130..150 => detached.push(thread.begin(transfer, now_ns, &[(key::BYTES, 64.into())])),
                    150..172 => detached.pop().into_iter().for_each(|open| thread.end(open, now_ns)),
                    172..200 => thread.point(Site::instant("mark"), now_ns, &amendment),
                    _ => {
                        let (name, shape) =
                            (format!("op{}", random.below(40)), [random.below(9) as i64, 128, 3, 4, 5, 6, 7]);
                        let attributes = [(key::NAME, name.as_str().into()), (key::SHAPE, Value::Ints(&shape))];
                        thread.span(op, now_ns..now_ns + random.below(900), &attributes);
                    }
                }
            }
            threads[0].end(span, start_ns + STEP_NS - 1);
            threads.iter_mut().for_each(|thread| thread.enter(StepState::NONE));
        }
        outer
            .filter(|_| seed.is_multiple_of(2))
            .into_iter()
            .for_each(|open| threads[0].end(open, (steps + 1) * STEP_NS));
    });
}
