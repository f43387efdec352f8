//! The things that take time in a job, and the names that they are recorded under.

use crate::random::Random;

/// How an op is instrumented.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Class {
    Activity,
    Annotation,
    Region,
    Input,
    Wait,
    Kernel,
    Transfer,
    Sending,
    Collective,
    /// It takes time, and has no span.
    Unspanned,
}

/// One op of a job. Its role says what it does, whatever it is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Op {
    pub role: &'static str,
    pub layer: Option<u64>,
    pub class: Class,
}

pub(crate) const LOAD: Op = Op::new("load", Class::Input);
pub(crate) const COMPILE: Op = Op::new("compile", Class::Region);
pub(crate) const CHECKPOINT: Op = Op::new("checkpoint", Class::Region);
/// Takes no time unless it is the fault, and then runs in the middle of a step.
pub(crate) const EXTRA: Op = Op::new("compact", Class::Region);
/// The same, before a step.
pub(crate) const PAUSE: Op = Op::new("gc", Class::Region);
pub(crate) const UNSPANNED_PAUSE: Op = Op::new("pause", Class::Unspanned);

impl Op {
    pub const fn new(role: &'static str, class: Class) -> Self {
        Self { role, layer: None, class }
    }

    pub const fn in_layer(self, layer: u64) -> Self {
        Self { layer: Some(layer), ..self }
    }

    pub fn key(self) -> u64 {
        self.role.bytes().fold(self.layer.map_or(0, |layer| layer + 1), |key, byte| key.wrapping_mul(257) ^ byte as u64)
    }
}

/// `explain` must use no op's name, so two jobs in three have names that do not help.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Naming {
    Plain,
    Opaque,
    Misleading,
}

impl Naming {
    pub fn name(self, seed: u64, op: Op) -> Option<String> {
        const DECOYS: [&str; 8] = ["wait", "idle", "gc", "compile", "load", "checkpoint", "barrier", "warm_up"];
        let mut random = Random::of(&[seed, op.key()]);
        Some(match (self, op.class, op.layer) {
            (_, Class::Unspanned, _) => return None,
            // A collective's name is its meaning: it tells whether there is a root.
            (Self::Plain, _, None) | (_, Class::Collective, _) => op.role.to_owned(),
            (Self::Plain, _, Some(layer)) => format!("layer{layer}/{}", op.role),
            (Self::Opaque, ..) => format!("n{:08x}", random.word() as u32),
            (Self::Misleading, ..) => format!("{}_{:06x}", random.pick(&DECOYS), random.word() >> 40),
        })
    }
}
