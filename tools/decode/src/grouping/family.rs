//! Who descends from whom, among some recordings.

use std::collections::HashMap;

use super::Life;

pub(super) struct Family<'a> {
    lives: &'a [Life<'a>],
    by_process: HashMap<(&'a str, u64), usize>,
    by_id: HashMap<u64, usize>,
}

impl<'a> Family<'a> {
    pub(super) fn new(lives: &'a [Life<'a>], members: impl IntoIterator<Item = usize>) -> Self {
        let (mut by_process, mut by_id) = (HashMap::new(), HashMap::new());
        for member in members {
            by_id.insert(lives[member].who.id, member);
            lives[member].lineage().take(1).for_each(|process| _ = by_process.entry(process).or_insert(member));
        }
        Self { lives, by_process, by_id }
    }

    /// The first recording of the same process, which has one for each copy of the recorder in it.
    pub(super) fn first_of_process(&self, member: usize) -> usize {
        self.lives[member]
            .lineage()
            .next()
            .and_then(|process| self.by_process.get(&process))
            .map_or(member, |&first| first)
    }

    /// The first recording of each ancestor that has one, the nearest first. A fork names the recording
    /// that it came from, which tells also where there is no lineage.
    pub(super) fn ancestors(&self, member: usize) -> impl Iterator<Item = usize> {
        let life = &self.lives[member];
        let forked_from = life.who.parent.and_then(|id| self.by_id.get(&id)).map(|&at| self.first_of_process(at));
        let by_lineage = life.lineage().skip(1).filter_map(|process| self.by_process.get(&process).copied());
        let own = self.first_of_process(member);
        forked_from.into_iter().chain(by_lineage).filter(move |&ancestor| ancestor != own)
    }

    /// The nearest ancestor from which it can have got its rank, or its lack of one.
    pub(super) fn source_of_rank(&self, member: usize) -> Option<usize> {
        let place = |at: usize| (self.lives[at].who.rank, self.lives[at].who.ranks);
        self.ancestors(member).find(|&ancestor| place(member).0.is_none() || place(ancestor) == place(member))
    }
}
