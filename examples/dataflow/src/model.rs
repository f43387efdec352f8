//! A perceptron with one hidden layer, as a graph that does one step of training.

use std::sync::{Arc, Mutex};

use steptrace::Category::{Communication, Compute, Input};

use crate::collectives::Group;
use crate::executor::Graph;
use crate::fault::Plan;
use crate::network::device;
use crate::queue::Queue;
use crate::reshard::{Placement, reshard};
use crate::tensor::Tensor;

const BATCH: usize = 64;
const FEATURES: usize = 32;
const HIDDEN: usize = 96;
const LABELS: usize = 8;
const LEARNING_RATE: f32 = 0.5;

pub type Weights = Arc<Mutex<[Tensor; 2]>>;

/// All workers start from the same weights, and the same updates keep them equal.
pub fn initial_weights(seed: u64) -> Weights {
    let mut random = fastrand::Rng::with_seed(seed);
    Arc::new(Mutex::new([[FEATURES, HIDDEN], [HIDDEN, LABELS]].map(|shape| Tensor::random(shape, 0.2, &mut random))))
}

/// Rows of random features, each followed by the labels that a fixed function gives it.
pub fn generate_batch(seed: u64) -> Tensor {
    let teacher = Tensor::random([FEATURES, LABELS], 0.4, &mut fastrand::Rng::with_seed(0));
    let features = Tensor::random([BATCH, FEATURES], 1.0, &mut fastrand::Rng::with_seed(seed));
    let labels = features.matmul(&teacher).map(f32::tanh);
    Tensor::concat(&[features, labels], 1)
}

fn columns(batch: &Tensor, first: usize, count: usize) -> Tensor {
    Tensor::from_fn([BATCH, count], |row, column| batch.values[row * batch.shape[1] + first + column])
}

/// The graph's op `loss/all_reduce` gives the mean loss of all workers.
pub fn training_graph(weights: &Weights, queue: &Arc<Queue>, workers: &Arc<Group>, faults: &Arc<Plan>) -> Graph {
    let mut graph = Graph::new("train", &device(workers.network.rank));
    let queue = Arc::clone(queue);
    graph.add(("batch", "QueueDequeue", Input), &[], move |_, _| queue.dequeue());
    graph.add(("features", "Slice", Compute), &["batch"], |_, x| Ok(columns(x[0], 0, FEATURES)));
    graph.add(("labels", "Slice", Compute), &["batch"], |_, x| Ok(columns(x[0], FEATURES, LABELS)));
    for (layer, name) in ["hidden/weights", "output/weights"].into_iter().enumerate() {
        let weights = Arc::clone(weights);
        graph.add((name, "Variable", Compute), &[], move |_, _| {
            Ok(weights.lock().expect("no op panics")[layer].clone())
        });
    }

    graph.add(("hidden/matmul", "MatMul", Compute), &["features", "hidden/weights"], |_, x| Ok(x[0].matmul(x[1])));
    graph.add(("hidden/relu", "Relu", Compute), &["hidden/matmul"], |_, x| Ok(x[0].map(|value| value.max(0.0))));
    graph.add(("output/matmul", "MatMul", Compute), &["hidden/relu", "output/weights"], |_, x| Ok(x[0].matmul(x[1])));
    graph.add(("error", "Sub", Compute), &["output/matmul", "labels"], |_, x| Ok(x[0].zip(x[1], |a, b| a - b)));
    graph.add(("loss", "MeanSquare", Compute), &["error"], |_, x| Ok(Tensor::scalar(x[0].mean_square())));

    let gradient = |_, x: &[&Tensor]| Ok(x[0].transpose().matmul(x[1]).map(|sum| sum * 2.0 / (BATCH * LABELS) as f32));
    graph.add(("output/gradient", "MatMul", Compute), &["hidden/relu", "error"], gradient);
    graph.add(("output/backward", "MatMul", Compute), &["error", "output/weights"], |_, x| {
        Ok(x[0].matmul(&x[1].transpose()))
    });
    graph.add(("hidden/backward", "ReluGrad", Compute), &["output/backward", "hidden/relu"], |_, x| {
        Ok(x[0].zip(x[1], |error, activation| if activation > 0.0 { error } else { 0.0 }))
    });
    graph.add(("hidden/gradient", "MatMul", Compute), &["features", "hidden/backward"], gradient);

    // The first of these overlaps the rest of the backward pass. Control inputs keep their order.
    for (name, inputs) in [
        ("output/all_reduce", &["output/gradient"][..]),
        ("hidden/all_reduce", &["hidden/gradient", "^output/all_reduce"]),
        ("loss/all_reduce", &["loss", "^hidden/all_reduce"]),
    ] {
        let (workers, faults) = (Arc::clone(workers), Arc::clone(faults));
        graph.add((name, "CollectiveReduce", Communication), inputs, move |step, x| {
            let local = faults.before_collective(step, &workers, x[0])?;
            let sum = reshard(&workers, &local, Placement::Partial, Placement::Replicated)?;
            Ok(sum.map(|value| value / workers.ranks.len() as f32))
        });
    }
    for (layer, name) in ["hidden", "output"].into_iter().enumerate() {
        let (weights, inputs) = (Arc::clone(weights), ["weights", "all_reduce"].map(|op| format!("{name}/{op}")));
        graph.add(
            (&format!("{name}/update"), "ApplyGradientDescent", Compute),
            &[&inputs[0], &inputs[1]],
            move |_, x| {
                let updated = x[0].zip(x[1], |weight, gradient| weight - LEARNING_RATE * gradient);
                weights.lock().expect("no op panics")[layer] = updated.clone();
                Ok(updated)
            },
        );
    }
    graph
}
