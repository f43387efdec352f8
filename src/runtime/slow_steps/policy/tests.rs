use super::*;

const MS: u64 = 1_000_000;
const LIMIT_MS: u64 = 3;
const BYTES: u64 = 100;

/// A process whose steps take given times, with a watcher that looks every millisecond.
struct Model {
    caps: Caps,
    kept: Vec<Incident>,
    writes: usize,
    now_ms: u64,
    ended: u64,
}

impl Model {
    fn new(count: usize, bytes: u64) -> Self {
        Self { caps: Caps { count, bytes }, kept: Vec::new(), writes: 0, now_ms: 0, ended: 0 }
    }

    fn weights(&self) -> Vec<Weight> {
        self.kept.iter().map(|incident| incident.worst.weight(BYTES)).collect()
    }

    fn see(&mut self, start_ms: u64, serial: u64, cause: Cause) {
        let (start_ns, duration_ns, place) = (start_ms * MS, (self.now_ms - start_ms) * MS, self.ended);
        let step = Outlier { id: serial, serial, session: 0, place, cause, start_ns, duration_ns, since_ns: 0 };
        let replaced = match relate(self.kept.iter_mut().enumerate(), &step) {
            Relation::Captured(_) | Relation::Covered => return,
            Relation::Worse(index) => Some(self.kept.remove(index)),
            Relation::New => None,
        };
        let replaced_bytes = replaced.map_or(0, |_| BYTES);
        if self.caps.room(&step, &self.weights(), replaced_bytes, BYTES).is_none() {
            return self.kept.extend(replaced);
        }
        self.kept.push(Incident::new(step));
        self.writes += 1;
        assert!(bytes(&self.weights()) + replaced_bytes <= self.caps.bytes);
        while let Some(index) = self.caps.surplus(&self.weights()) {
            self.kept.remove(index);
        }
    }

    /// Runs steps side by side, each from and to so many milliseconds from now.
    fn together(&mut self, steps: &[(u64, u64)], failure: Option<&str>) {
        let (base_ms, first_serial) = (self.now_ms, self.ended);
        for ms in 1..=steps.iter().map(|step| step.1).max().unwrap() {
            self.now_ms = base_ms + ms;
            for (serial, &(start, end)) in (first_serial..).zip(steps).filter(|(_, step)| ms <= step.1) {
                self.ended += u64::from(ms == end);
                match failure {
                    Some(reason) if ms == end => {
                        self.see(base_ms + start, serial, Cause::Failed(kind_of_failure(reason)))
                    }
                    _ if ms <= start + LIMIT_MS => {}
                    _ => self.see(base_ms + start, serial, if ms == end { Cause::Slow } else { Cause::StillOpen }),
                }
            }
        }
    }

    fn steps(&mut self, count: usize, ms: u64) {
        (0..count).for_each(|_| self.together(&[(0, ms)], None));
    }

    /// One step, with ordinary ones after it.
    fn alone(&mut self, ms: u64, failure: Option<&str>) {
        self.together(&[(0, ms)], failure);
        self.steps(99, 1);
    }

    fn kept_ms(&self) -> Vec<u64> {
        let mut times: Vec<_> = self.kept.iter().map(|incident| incident.worst.duration_ns / MS).collect();
        times.sort_unstable();
        times
    }
}

#[test]
fn a_lasting_shift_is_one_capture_and_hides_no_later_stall() {
    for shifted_ms in [8, 50] {
        let mut model = Model::new(10, u64::MAX);
        for stall_ms in [500, 400] {
            model.steps(1000, shifted_ms);
            model.steps(1, stall_ms);
        }
        assert_eq!((model.kept_ms(), model.writes), (vec![shifted_ms, 400, 500], 3));
    }
}

#[test]
fn one_stall_of_many_requests_is_one_capture() {
    let at_once: Vec<_> = (0..9).map(|index| (0, 200 + index)).collect();
    let arriving: Vec<_> = (0..9).map(|index| (index * 24, 209 - index)).collect();
    for steps in [at_once, arriving] {
        let mut model = Model::new(10, u64::MAX);
        model.together(&steps, None);
        assert_eq!((model.kept.len(), model.kept[0].worst.serial, model.writes), (1, 0, 1));
    }
}

#[test]
fn a_step_that_hangs_hides_no_stall_of_the_others() {
    let mut steps = vec![(0, 9000), (5000, 5100)];
    steps.extend((0..20).map(|index| (100 + index, 101 + index)));
    let mut model = Model::new(10, u64::MAX);
    model.together(&steps, None);
    assert_eq!(model.kept_ms(), [100, 9000]);
}

#[test]
fn failures_for_one_reason_are_one_capture_also_when_they_are_slow() {
    for ms in [1, 30] {
        let mut model = Model::new(10, u64::MAX);
        (0..200).for_each(|index| model.alone(ms, Some(&format!("request {index:x}0 was refused"))));
        model.alone(2, Some("out of memory"));
        model.alone(500, None);
        assert_eq!((model.kept.len(), model.writes), (3, 3));
    }
}

#[test]
fn the_worst_are_kept_whenever_they_come_under_either_cap() {
    for (count, bytes) in [(3, u64::MAX), (10, 4 * BYTES)] {
        for order in [[10, 20, 40, 80, 160, 320], [320, 160, 80, 40, 20, 10], [20, 320, 10, 80, 40, 160]] {
            let mut model = Model::new(count, bytes);
            order.into_iter().for_each(|ms| model.alone(ms, None));
            assert_eq!(model.kept_ms(), [80, 160, 320], "{order:?}");
        }
    }
}

#[test]
fn steps_that_are_hardly_worse_cause_no_rewrites() {
    let mut model = Model::new(10, u64::MAX);
    (0..100).for_each(|index| model.alone(100 + index % 20, None));
    assert_eq!(model.writes, 10);
}

#[test]
fn neither_failures_nor_slow_steps_crowd_out_the_other() {
    let mut model = Model::new(4, u64::MAX);
    (0..10).for_each(|_| model.alone(100, None));
    ["a", "b", "c", "d", "e"].into_iter().for_each(|reason| model.alone(1, Some(reason)));
    assert_eq!(model.kept_ms(), [1, 1, 100, 100]);
    model.alone(500, None);
    assert_eq!(model.kept_ms(), [1, 1, 100, 500]);
}

#[test]
fn a_cap_of_nothing_saves_nothing() {
    let mut model = Model::new(0, u64::MAX);
    model.alone(100, None);
    assert_eq!(model.writes, 0);
}
