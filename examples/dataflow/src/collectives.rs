//! Operations that a group of workers does together.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, ensure};

use crate::network::Network;
use crate::tensor::Tensor;

/// Workers who call the same collectives in the same order.
pub struct Group {
    name: String,
    pub ranks: Vec<usize>,
    pub network: Arc<Network>,
    calls: AtomicU64,
}

impl Group {
    pub fn new(name: &str, ranks: impl IntoIterator<Item = usize>, network: &Arc<Network>) -> Self {
        Self {
            name: name.to_owned(),
            ranks: ranks.into_iter().collect(),
            network: Arc::clone(network),
            calls: 0.into(),
        }
    }

    /// This worker's place in the group.
    pub fn index(&self) -> Option<usize> {
        self.ranks.iter().position(|&rank| rank == self.network.rank)
    }

    /// Sends `part(i)` to member `i`, and gives what all members sent to `combine`.
    fn exchange(
        &self,
        operation: &str,
        tensor: &Tensor,
        part: impl Fn(usize) -> Tensor,
        combine: impl Fn(&[Tensor]) -> Result<Tensor>,
    ) -> Result<Tensor> {
        // Counted outside the macro, whose arguments are not evaluated when recording is off.
        let seq = self.calls.fetch_add(1, Relaxed);
        let (me, size) = (self.index().expect("only members call"), self.ranks.len());
        let span =
            steptrace::collective!(operation, group: self.name, seq: seq, size: size, rank: me, bytes: tensor.bytes());
        for (index, &rank) in self.ranks.iter().enumerate().filter(|(index, _)| *index != me) {
            self.network.send(&self.name, seq, rank, &part(index));
        }
        let receive =
            |index| if index == me { Ok(part(me)) } else { self.network.receive(&self.name, seq, self.ranks[index]) };
        let parts: Result<Vec<_>> = (0..size).map(receive).collect();
        parts.and_then(|parts| combine(&parts)).inspect_err(|error| span.fail(&error.to_string()))
    }

    pub fn all_reduce(&self, tensor: &Tensor) -> Result<Tensor> {
        self.exchange("AllReduce", tensor, |_| tensor.clone(), sum)
    }

    pub fn reduce_scatter(&self, tensor: &Tensor, axis: usize) -> Result<Tensor> {
        self.exchange("ReduceScatter", tensor, |index| tensor.shard(axis, index, self.ranks.len()), sum)
    }

    pub fn all_gather(&self, tensor: &Tensor, axis: usize) -> Result<Tensor> {
        self.exchange("AllGather", tensor, |_| tensor.clone(), |parts| Ok(Tensor::concat(parts, axis)))
    }

    /// From shards along the axis `from` to shards along `to`.
    pub fn all_to_all(&self, tensor: &Tensor, from: usize, to: usize) -> Result<Tensor> {
        let part = |index| tensor.shard(to, index, self.ranks.len());
        self.exchange("AllToAll", tensor, part, |parts| Ok(Tensor::concat(parts, from)))
    }

    pub fn barrier(&self) -> Result<()> {
        let token = Tensor::scalar(0.0);
        self.exchange("Barrier", &token, |_| token.clone(), sum).map(drop)
    }
}

fn sum(parts: &[Tensor]) -> Result<Tensor> {
    ensure!(parts.iter().all(|part| part.shape == parts[0].shape), "the workers' tensors differ in shape");
    Ok(Tensor::sum(parts))
}
