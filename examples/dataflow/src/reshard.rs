//! Functions that change how a tensor is spread over a mesh of workers.
//!
//! Which one runs is decided at run time, and each records itself under its own name.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use crate::collectives::Group;
use crate::network::Network;
use crate::tensor::Tensor;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    /// The tensor is the sum of what the workers hold.
    Partial,
    /// Each worker holds all of it.
    Replicated,
    /// Each worker holds a slice along this axis.
    Sharded(usize),
}

use Placement::{Partial, Replicated, Sharded};

fn name(from: Placement, to: Placement) -> String {
    let letter = |placement| match placement {
        Partial => 'P',
        Replicated => 'R',
        Sharded(_) => 'S',
    };
    if from == to { "SameStatusReshard".to_owned() } else { format!("{}To{}Reshard", letter(from), letter(to)) }
}

/// Changes the placement within one mesh.
pub fn reshard(mesh: &Group, local: &Tensor, from: Placement, to: Placement) -> Result<Tensor> {
    let _region = steptrace::region!(name(from, to), category: Inner, bytes_held = local.bytes());
    let index = mesh.index().context("this worker is not in the mesh")?;
    match (from, to) {
        _ if from == to => Ok(local.clone()),
        (Partial, Replicated) => mesh.all_reduce(local),
        (Partial, Sharded(axis)) => mesh.reduce_scatter(local, axis),
        (Replicated, Partial) => Ok(local.map(|value| if index == 0 { value } else { 0.0 })),
        (Replicated, Sharded(axis)) => Ok(local.shard(axis, index, mesh.ranks.len())),
        (Sharded(axis), Replicated) => mesh.all_gather(local, axis),
        (Sharded(from), Sharded(to)) => mesh.all_to_all(local, from, to),
        (Sharded(_), Partial) => reshard(mesh, &reshard(mesh, local, from, Replicated)?, Replicated, to),
        _ => bail!("no reshard from {from:?} to {to:?}"),
    }
}

/// Moves a tensor to another mesh of the same size. Only that mesh's workers get a result.
fn across_meshes(local: &Tensor, from: (&Group, Placement), to: (&Group, Placement)) -> Result<Option<Tensor>> {
    let name = format!("{}CrossMesh", name(from.1, to.1));
    let _region = steptrace::region!(name, category: Inner);
    if let Some(index) = from.0.index() {
        from.0.network.send(&name, 0, to.0.ranks[index], local);
    }
    let arrive = |index: usize| reshard(to.0, &to.0.network.receive(&name, 0, from.0.ranks[index])?, from.1, to.1);
    to.0.index().map(arrive).transpose()
}

/// Changes the placements on a mesh of several dimensions, one dimension at a time.
fn on_nd_mesh(dimensions: &[Group], local: &Tensor, from: &[Placement], to: &[Placement]) -> Result<Tensor> {
    let _region = steptrace::region!("SameNdMeshReshard", category: Inner, dimensions = dimensions.len());
    let mut changes = dimensions.iter().zip(from.iter().zip(to));
    changes.try_fold(local.clone(), |local, (mesh, (&from, &to))| reshard(mesh, &local, from, to))
}

/// Takes a replicated tensor through every reshard function, and checks that it comes back unchanged.
pub fn tour(network: &Arc<Network>, whole: &Tensor) -> Result<()> {
    let (rank, size) = (network.rank, network.size());
    let all = Group::new("all", 0..size, network);
    let route = [Replicated, Partial, Sharded(0), Sharded(1), Sharded(1), Partial, Replicated, Sharded(0), Replicated];
    let back = route.windows(2).try_fold(whole.clone(), |local, leg| reshard(&all, &local, leg[0], leg[1]))?;
    ensure!(back == *whole, "resharding on one mesh changed the tensor");
    if size % 2 == 1 {
        return Ok(());
    }

    let half = size / 2;
    let rows = [0, 1].map(|row| Group::new(&format!("row{row}"), row * half..(row + 1) * half, network));
    if let Some(shard) = across_meshes(whole, (&rows[0], Replicated), (&rows[1], Sharded(0)))? {
        ensure!(shard == whole.shard(0, rank - half, half), "resharding across meshes changed the tensor");
    }

    let column = Group::new(&format!("column{}", rank % half), [rank % half, rank % half + half], network);
    let [upper, lower] = rows;
    let grid = [column, if rank < half { upper } else { lower }];
    let (tiled, replicated) = ([Sharded(0), Sharded(1)], [Replicated; 2]);
    let back = on_nd_mesh(&grid, &on_nd_mesh(&grid, whole, &replicated, &tiled)?, &tiled, &replicated)?;
    ensure!(back == *whole, "resharding on a grid changed the tensor");
    Ok(())
}
