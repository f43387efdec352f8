//! Runs all-MiniLM-L6-v2 on candle. The layer records the spans that candle already has.

use std::error::Error;

use candle_core::{Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{BertModel, Config, DTYPE};
use model_kit::Options;
use tracing_chrome::ChromeLayerBuilder;
use tracing_subscriber::prelude::*;

const REPOSITORY: &str = "sentence-transformers/all-MiniLM-L6-v2";

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse("[--model FOLDER] [--steps N] [--overhead PAIRS] [--chrome FILE]");
    let config: Config = serde_json::from_slice(&std::fs::read(options.file(REPOSITORY, "config.json")?)?)?;
    let weights = candle_core::safetensors::load(options.file(REPOSITORY, "model.safetensors")?, &Device::Cpu)?;
    let load = || BertModel::load(VarBuilder::from_tensors(weights.clone(), DTYPE, &Device::Cpu), &config);
    // A model makes its spans when it is loaded. This one has the same weights and no subscriber.
    let untraced = load()?;

    let chrome_file = options.chrome.as_ref().map(std::fs::File::create).transpose()?;
    let (chrome, _flush) = chrome_file.map(|file| ChromeLayerBuilder::new().writer(file).build()).unzip();
    tracing_subscriber::registry().with(steptrace::tracing::layer()).with(chrome).init();
    let model = load()?;

    let tokens = options.tokens(REPOSITORY)?;
    let ids = Tensor::new(&tokens[..], &Device::Cpu)?.unsqueeze(0)?;
    let types = ids.zeros_like()?;
    let mut next_id = 0u64..;
    let mut infer = || {
        let _step = tracing::info_span!("inference", steptrace.step = next_id.next()).entered();
        model.forward(&ids, &types, None)
    };

    for _ in 1..options.steps {
        infer()?;
    }
    model_kit::print_embedding(&infer()?.flatten_all()?.to_vec1()?, tokens.len());

    if let Some(pairs) = options.overhead_pairs {
        if !steptrace::enabled!(level: 3) {
            return Err("--overhead needs candle's spans to be recorded: set STEPTRACE=3".into());
        }
        model_kit::print_overhead(pairs, |recorded| {
            if recorded { infer() } else { untraced.forward(&ids, &types, None) }.map(drop)
        })?;
    }
    Ok(())
}
