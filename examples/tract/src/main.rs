//! Runs all-MiniLM-L6-v2 on tract. Each inference is a step, and each node an activity.

use model_kit::Options;
use steptrace::{DataType, Op, Output};
use tract_onnx::prelude::*;
use tract_onnx::tract_core::plan;

const REPOSITORY: &str = "Xenova/all-MiniLM-L6-v2";

/// Describes each node once, so that an execution writes neither its name nor its inputs.
fn register(model: &TypedModel) -> Vec<Op> {
    let input = |outlet: &OutletId| match outlet.slot {
        0 => model.node(outlet.node).name.clone(),
        slot => format!("{}:{slot}", model.node(outlet.node).name),
    };
    let op = |node: &TypedNode| Op::builder(&node.name, &node.op.name()).inputs(node.inputs.iter().map(input));
    model.nodes().iter().map(|node| op(node).register()).collect()
}

fn data_type(tensor: &Tensor) -> DataType {
    match tensor.datum_type() {
        DatumType::Bool => DataType::BOOL,
        DatumType::F16 => DataType::F16,
        DatumType::F32 => DataType::F32,
        DatumType::F64 => DataType::F64,
        DatumType::I32 => DataType::I32,
        DatumType::I64 | DatumType::TDim => DataType::I64,
        _ => DataType::UNKNOWN,
    }
}

fn infer(state: &mut TypedSimpleState, ops: &[Op], id: u64, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
    let _step = steptrace::step!(id);
    state.run_plan_with_eval(inputs, |context, state, node, inputs| {
        let activity = ops[node.id].begin();
        let outputs =
            plan::eval(context, state, node, inputs).inspect_err(|error| activity.fail(&error.to_string()))?;
        for (slot, tensor) in (0..).zip(&outputs) {
            let bytes = tensor.len() * tensor.datum_type().size_of();
            activity.output(Output::new(slot, data_type(tensor), tensor.shape()).bytes(bytes as u64));
        }
        TractResult::Ok(outputs)
    })
}

fn main() -> TractResult<()> {
    let options = Options::parse("[--model FOLDER] [--steps N] [--overhead PAIRS]");
    let tokens = options.tokens(REPOSITORY)?;
    let shape = [1, tokens.len()];
    let mut model = tract_onnx::onnx().model_for_path(options.file(REPOSITORY, "onnx/model.onnx")?)?;
    let mut inputs: TVec<TValue> = tvec![];
    // The token ids, the attention mask and the token types.
    for (index, values) in [tokens.clone(), vec![1; tokens.len()], vec![0; tokens.len()]].iter().enumerate() {
        model.set_input_fact(index, i64::fact(shape).into())?;
        inputs.push(Tensor::from_shape(&shape, values)?.into());
    }
    let model = model.into_optimized()?;
    let ops = register(&model);
    let plan = model.into_runnable()?;
    println!("nodes: {}", plan.order_without_consts().len());
    let mut state = plan.spawn()?;

    let mut outputs = tvec![];
    for id in 0..options.steps {
        outputs = infer(&mut state, &ops, id, inputs.clone())?;
    }
    model_kit::print_embedding(outputs[0].try_as_plain_ram()?.as_slice()?, tokens.len());

    if let Some(pairs) = options.overhead_pairs {
        if !ops[0].is_enabled() {
            return Err(TractError::msg("--overhead needs recording to be on: set STEPTRACE=1"));
        }
        let mut id = options.steps - 1;
        model_kit::print_overhead(pairs, |recorded| {
            id += u64::from(recorded);
            if recorded { infer(&mut state, &ops, id, inputs.clone()) } else { state.run(inputs.clone()) }.map(drop)
        })?;
    }
    Ok(())
}
