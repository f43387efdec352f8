//! Disjoint sets of numbers, each of which is led by its least.

pub(super) struct Sets(Vec<usize>);

impl Sets {
    pub(super) fn new(count: usize) -> Self {
        Self((0..count).collect())
    }

    fn leader(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            (self.0[member], member) = (self.0[self.0[member]], self.0[member]);
        }
        member
    }

    pub(super) fn join(&mut self, one: usize, other: usize) {
        let leaders = (self.leader(one), self.leader(other));
        self.0[leaders.0.max(leaders.1)] = leaders.0.min(leaders.1);
    }

    pub(super) fn join_all(&mut self, members: &[usize]) {
        members.windows(2).for_each(|pair| self.join(pair[0], pair[1]));
    }

    pub(super) fn into_groups(mut self) -> Vec<Vec<usize>> {
        let leaders: Vec<_> = (0..self.0.len()).map(|member| self.leader(member)).collect();
        super::group_by(0..leaders.len(), |member| Some(leaders[member]))
    }
}
