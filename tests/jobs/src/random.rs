//! Seeded choices that are the same on every machine and with every version of every dependency.

use std::ops::RangeInclusive;

/// SplitMix64.
pub(crate) struct Random(u64);

impl Random {
    /// The sequence that belongs to these keys. An op draws its noise by its own keys, so that it is the same with and
    /// without a fault, in whatever order the ops then run.
    pub fn of(keys: &[u64]) -> Self {
        Self(keys.iter().fold(0, |state, key| Self(state ^ key).word()))
    }

    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// From 0 up to 1.
    pub fn part(&mut self) -> f64 {
        (self.word() >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn chance(&mut self, chance: f64) -> bool {
        self.part() < chance
    }

    pub fn within(&mut self, range: RangeInclusive<u64>) -> u64 {
        range.start() + self.word() % (range.end() - range.start() + 1)
    }

    /// Each power of ten is as likely as any other.
    pub fn magnitude(&mut self, least: f64, most: f64) -> f64 {
        least * (most / least).powf(self.part())
    }

    /// Nearly normal, with a deviation of 1.
    pub fn normal(&mut self) -> f64 {
        2.0 * (self.part() + self.part() + self.part()) - 3.0
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.word() as usize % items.len()]
    }
}
