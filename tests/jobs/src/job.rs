//! Makes up a job from a seed.

use std::fmt;

use crate::cost::{Cost, Fault, Pattern, Steps, Who};
use crate::op::{self, Class, Naming};
use crate::random::Random;
use crate::shapes::{self, Shape, Target};
use crate::simulation::{Simulation, StepTime};

/// Far longer than any recording, as a part of a step.
const FOR_EVER: f64 = 1e12;

/// What the recording lacks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Loss {
    Nothing,
    /// The older half of the run, or so.
    Wrapped,
    Sampled,
    /// The culprit's own record of the fault. The other ranks keep everything.
    FaultOverwritten,
    /// The step of the fault.
    FaultNotSampled,
}

/// A simulated job, with at most one fault.
pub struct Job {
    pub(crate) seed: u64,
    pub(crate) shape: Box<dyn Shape>,
    pub(crate) steps: Steps,
    /// About what a step takes.
    pub(crate) step_ns: f64,
    /// The deviation of an op's length, as a part of it.
    pub(crate) noise: f64,
    pub(crate) naming: Naming,
    pub(crate) loss: Loss,
    /// Each two ranks are on a host of their own, whose clock is off.
    pub(crate) has_hosts: bool,
    /// It has no fault, and is recorded while it runs.
    pub(crate) is_running: bool,
    /// It has no fault, and has long been waiting for a request.
    pub(crate) is_idle: bool,
    pub(crate) usual_costs: Vec<Cost>,
    pub(crate) fault: Option<Cost>,
    /// What the fault adds to a step, as a part of a typical one.
    pub(crate) size: f64,
}

fn median(values: impl Iterator<Item = u64>) -> f64 {
    let mut values: Vec<u64> = values.collect();
    values.sort_unstable();
    values[values.len() / 2] as f64
}

/// The patterns that a fault can be seen to have. One that is always there needs a peer without it.
fn patterns(target: Target, loss: Loss) -> Vec<Pattern> {
    let is_possible = |pattern: &Pattern| match pattern {
        Pattern::Once | Pattern::Periodic => true,
        _ if target.fault == Fault::Skew && target.workers == 1 => false,
        Pattern::WarmUp => loss != Loss::Wrapped && target.fault != Fault::Pause,
        Pattern::Since | Pattern::Drift => true,
        Pattern::Always => target.workers > 1,
    };
    [Pattern::Once, Pattern::WarmUp, Pattern::Periodic, Pattern::Since, Pattern::Drift, Pattern::Always]
        .into_iter()
        .filter(is_possible)
        .collect()
}

impl Job {
    /// The job of this seed. One in four is healthy.
    pub fn new(seed: u64) -> Self {
        let random = &mut Random::of(&[seed]);
        let shape = shapes::choose(random);
        let targets = shape.targets(random);
        let mut target = random.chance(0.75).then(|| random.pick(&targets));
        let mut loss = random.pick(&[[Loss::Nothing; 5].as_slice(), &[Loss::Wrapped, Loss::Sampled]].concat());
        let mut kept = random.within(shape.steps());
        match (&mut target, shape.awaited_op()) {
            // The writer has no way to leave a step out and yet keep it open.
            (Some(target), _) if target.fault.is_stall() && loss == Loss::Sampled => loss = Loss::Nothing,
            (Some(target), _) if target.op.class == Class::Unspanned && loss == Loss::Sampled => target.op = op::PAUSE,
            (Some(target), Some(op)) if target.fault == Fault::SlowOp && random.chance(0.25) => {
                (target.op, loss) = (op, random.pick(&[Loss::FaultOverwritten, Loss::FaultNotSampled]));
                kept = if loss == Loss::FaultOverwritten { 100 } else { kept };
            }
            _ => {}
        }
        let stride = if matches!(loss, Loss::Sampled | Loss::FaultNotSampled) { random.pick(&[2, 3, 5]) } else { 1 };
        let mut job = Self {
            seed,
            steps: Steps { kept, before: if loss == Loss::Wrapped { kept } else { 0 }, stride },
            step_ns: random.magnitude(10e6, 2e9),
            noise: random.pick(&[0.002, 0.01, 0.03, 0.08]),
            naming: random.pick(&[Naming::Plain, Naming::Opaque, Naming::Misleading]),
            loss,
            has_hosts: shape.ranks() > 2 && random.chance(0.25),
            is_running: target.is_none() && random.chance(0.2),
            is_idle: target.is_none() && shape.idle_op().is_some() && random.chance(0.5),
            usual_costs: Vec::new(),
            fault: None,
            size: 0.0,
            shape,
        };
        job.fault = target.map(|target| job.plant(target, random));
        // A link that is always slow one way cannot be told from an offset between two clocks.
        job.has_hosts &=
            !job.fault.as_ref().is_some_and(|fault| (fault.fault, fault.pattern) == (Fault::Transfer, Pattern::Always));
        job.add_usual_costs(random);
        if job.fault.as_ref().is_some_and(|fault| !fault.fault.is_stall()) {
            job.size_fault(random.magnitude(0.2, 20.0));
        }
        job
    }

    pub(crate) fn has(&self, fault: Fault) -> bool {
        self.fault.as_ref().is_some_and(|cost| cost.fault == fault)
    }

    fn plant(&self, target: Target, random: &mut Random) -> Cost {
        let Target { fault, op, workers } = target;
        let (steps, one) = (self.steps, Who::One(random.within(0..=workers - 1)));
        let once = |at: u64, extra| Cost {
            fault,
            op,
            who: one,
            pattern: Pattern::Once,
            weights: steps.only(|id| id == at),
            extra,
        };
        match self.loss {
            Loss::Nothing if fault.is_stall() && random.chance(0.15) => return once(0, FOR_EVER),
            Loss::Wrapped if fault.is_stall() => return once(steps.id(steps.kept - 9), FOR_EVER),
            _ if fault.is_stall() => return once(random.within(1..=steps.kept - 9), FOR_EVER),
            Loss::FaultOverwritten => return once(random.within(5..=25), 0.0),
            Loss::FaultNotSampled => return once(steps.id(random.within(5..=steps.kept - 3)) + 1, 0.0),
            _ => {}
        }
        let pattern = random.pick(&patterns(target, self.loss));
        let can_spread = !matches!(fault, Fault::Straggler | Fault::Skew) && pattern != Pattern::Always && workers > 1;
        let who = match random.part() {
            _ if fault == Fault::Collective => Who::All,
            ..0.2 if can_spread => Who::All,
            ..0.5 if can_spread && pattern == Pattern::Periodic => Who::InTurn(workers),
            _ => one,
        };
        Cost { fault, op, who, pattern, weights: pattern.weights(steps, random), extra: 0.0 }
    }

    /// What healthy jobs do too: save, compile, start late, and wait for work.
    fn add_usual_costs(&mut self, random: &mut Random) {
        let (steps, ranks) = (self.steps, self.shape.ranks());
        let mut costs = self.shape.own_costs();
        let mut add =
            |fault, op, who, pattern, weights, extra| costs.push(Cost { fault, op, who, pattern, weights, extra });
        if random.chance(0.3) {
            let (period, who) = (random.pick(&[5, 7, 10]), random.pick(&[Who::One(0), Who::All]));
            let weights = steps.only(|id| (id + 1).is_multiple_of(period));
            add(Fault::ExtraOp, op::CHECKPOINT, who, Pattern::Periodic, weights, random.magnitude(0.3, 5.0));
        }
        let has_warm_up = self.fault.as_ref().is_some_and(|fault| fault.pattern == Pattern::WarmUp);
        if random.chance(0.4) && !has_warm_up {
            let weights = Pattern::WarmUp.weights(steps, random);
            add(Fault::ExtraOp, op::COMPILE, Who::All, Pattern::WarmUp, weights, random.magnitude(1.0, 30.0));
        }
        if random.chance(0.15) && !has_warm_up && ranks > 1 {
            let (who, weights) = (Who::One(random.within(0..=ranks - 1)), steps.only(|id| id == 0));
            add(Fault::Pause, op::UNSPANNED_PAUSE, who, Pattern::WarmUp, weights, random.magnitude(1.0, 30.0));
        }
        if let Some(op) = self.shape.idle_op().filter(|_| self.is_idle) {
            add(Fault::Wait, op, Who::All, Pattern::Once, steps.only(|id| id + 1 == steps.count()), FOR_EVER);
        }
        self.usual_costs = costs;
    }

    /// Makes the fault add about `size` typical steps to each step that it strikes, whatever slack its op has. So that a
    /// careful reader can see it, that is at least twice as much as noise adds to any step of the job.
    fn size_fault(&mut self, size: f64) {
        let total_ns = |steps: &[StepTime]| steps.iter().map(|step| step.ns as f64).sum::<f64>();
        let usual_costs = std::mem::take(&mut self.usual_costs);
        let plain = Simulation::of(self, None, None).steps;
        self.usual_costs = usual_costs;
        let typical_ns = median(plain.iter().map(|step| step.ns));
        let excess_ns = |kind| {
            let alike = || plain.iter().filter(move |step| step.kind == kind).map(|step| step.ns);
            alike().max().map_or(0.0, |most| most as f64 - median(alike()))
        };
        let noise_ns = (0..4).map(excess_ns).fold(0.0, f64::max);
        // In a gap between sampled steps, it must stand out from all the steps that fill the gap.
        let among = if self.loss == Loss::FaultNotSampled { self.steps.stride as f64 } else { 1.0 };
        let wanted_ns = (size * typical_ns).max(among * (0.2 * typical_ns).max(2.0 * noise_ns));

        let Some(mut fault) = self.fault.clone() else { return };
        let healthy_ns = total_ns(&Simulation::of(self, None, None).steps);
        let strikes: f64 = fault.weights.iter().sum();
        let mut added_ns = |extra| {
            fault.extra = extra;
            (total_ns(&Simulation::of(self, Some(&fault), None).steps) - healthy_ns) / strikes
        };
        let mut extra = wanted_ns / self.step_ns;
        let mut found_ns = added_ns(extra);
        // An op that runs several times in a step needs less, and one with slack needs more.
        if found_ns > 1.5 * wanted_ns {
            extra *= wanted_ns / found_ns;
            found_ns = added_ns(extra);
        }
        while found_ns < wanted_ns {
            assert!(extra < 1000.0, "the fault of seed {} delays nothing", self.seed);
            extra += (1.1 * wanted_ns - found_ns).min(wanted_ns) / self.step_ns
                * if found_ns > 0.0 { (extra * self.step_ns / found_ns).min(1.0) } else { 1.0 };
            found_ns = added_ns(extra);
        }
        self.size = found_ns / typical_ns;
        self.fault = Some(fault);
    }

    /// Where the job falls in each breakdown of the scores.
    pub(crate) fn traits(&self) -> Vec<(&'static str, String)> {
        let healthy = if self.is_idle {
            "none, idle"
        } else if self.is_running {
            "none, running"
        } else {
            "none"
        };
        let fault = self.fault.as_ref().map_or_else(|| healthy.to_owned(), |fault| format!("{:?}", fault.fault));
        let mut traits = vec![("shape", self.shape.name().to_owned()), ("fault", fault)];
        if let Some(fault) = self.fault.as_ref().filter(|fault| !fault.fault.is_stall()) {
            let size = match self.size {
                ..0.5 => "0.2 to 0.5 steps",
                ..2.0 => "0.5 to 2 steps",
                _ => "2 steps or more",
            };
            traits.extend([("pattern", fault.pattern.as_str().to_owned()), ("size", size.to_owned())]);
        }
        let step = match self.step_ns {
            ..30e6 => "10 to 30 ms",
            ..300e6 => "30 to 300 ms",
            _ => "300 ms to 2 s",
        };
        let noise = format!("{:.1}%", 100.0 * self.noise);
        traits.extend([("step", step.to_owned()), ("noise", noise), ("loss", format!("{:?}", self.loss))]);
        traits
    }
}

impl fmt::Display for Job {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let traits: Vec<String> = self.traits().into_iter().map(|(name, value)| format!("{name} {value}")).collect();
        write!(out, "seed {}: {}", self.seed, traits.join(", "))?;
        if out.alternate() {
            write!(
                out,
                "\n{:?}\n{:?} of {:.1} ms; several hosts: {}",
                self.shape,
                self.steps,
                self.step_ns / 1e6,
                self.has_hosts
            )?;
        }
        Ok(())
    }
}
