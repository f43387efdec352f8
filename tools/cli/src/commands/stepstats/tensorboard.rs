//! A TensorBoard event file: one graph, and a tagged `RunMetadata` for each step.

use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use steptrace_decode::stepstats::{GraphDef, Message, NodeDef, Step};

use super::work;

/// TensorFlow's `Event`. It holds one of the last three fields.
#[derive(prost::Message)]
struct Event {
    #[prost(double, tag = 1)]
    wall_time: f64,
    #[prost(int64, tag = 2)]
    step: i64,
    #[prost(string, optional, tag = 3)]
    file_version: Option<String>,
    #[prost(bytes, optional, tag = 4)]
    graph_def: Option<Vec<u8>>,
    #[prost(message, optional, tag = 8)]
    tagged_run_metadata: Option<TaggedRunMetadata>,
}

#[derive(prost::Message)]
struct TaggedRunMetadata {
    #[prost(string, tag = 1)]
    tag: String,
    #[prost(bytes, tag = 2)]
    run_metadata: Vec<u8>,
}

pub(super) fn is_event_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().contains("tfevents"))
}

/// TensorBoard reads a folder's files in the order of their names.
pub(super) fn file_name() -> String {
    let seconds = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs());
    // A pid would not do: hosts and containers that share the folder can have the same one.
    format!("events.out.tfevents.{seconds}.steptrace.{:016x}", RandomState::new().hash_one(seconds))
}

fn encode(message: &impl Message) -> Result<Vec<u8>> {
    ensure!(i32::try_from(message.encoded_len()).is_ok(), "protobuf cannot hold over 2 GiB; use --each, or a filter");
    Ok(message.encode_to_vec())
}

/// Writes one TFRecord: its length and then its bytes, each with a masked checksum.
fn write_event(out: &mut dyn Write, event: &Event) -> Result<()> {
    let bytes = encode(event)?;
    for part in [&(bytes.len() as u64).to_le_bytes()[..], &bytes] {
        out.write_all(part)?;
        out.write_all(&crc32c::crc32c(part).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes())?;
    }
    Ok(())
}

/// Adds a placeholder for each input that names no node, so that its edge is drawn.
fn add_placeholders(graph: &mut GraphDef, names: &HashSet<String>) {
    let inputs = graph.node.iter().flat_map(|node| &node.input).map(|input| input.trim_start_matches('^'));
    let sources = inputs.filter(|input| !names.contains(*input)).map(|input| {
        input.rsplit_once(':').filter(|(_, port)| port.parse::<u32>().is_ok()).map_or(input, |(name, _)| name)
    });
    for name in sources.filter(|name| !names.contains(*name)).map(str::to_owned).collect::<BTreeSet<_>>() {
        let mut node = NodeDef::default();
        (node.name, node.op) = (name, "Placeholder".to_owned());
        graph.node.push(node);
    }
}

/// `steps` has each step with its tag.
pub(super) fn write<'a>(
    out: &mut dyn Write,
    steps: impl Iterator<Item = (String, Step<'a>)>,
    bar: &ProgressBar,
) -> Result<()> {
    let at = |step: &Step<'_>| Event { wall_time: step.start_ns() as f64 / 1e9, ..Event::default() };
    let mut steps = steps.peekable();
    let wall_time = steps.peek().map_or(0.0, |(_, step)| at(step).wall_time);
    let first = || Event { wall_time, ..Event::default() };
    write_event(out, &Event { file_version: Some("brain.Event:2".to_owned()), ..first() })?;
    // Names are unique in a graph, so ranks that run the same op share its node.
    let (mut graph, mut names) = (GraphDef::default(), HashSet::new());
    for (tag, ref step) in steps {
        let mut tagged = TaggedRunMetadata { tag, run_metadata: Vec::new() };
        step.write_run_metadata(&mut tagged.run_metadata)?;
        let number = step.id().and_then(|id| id.try_into().ok()).unwrap_or(0);
        write_event(out, &Event { step: number, tagged_run_metadata: Some(tagged), ..at(step) })?;
        let nodes = step.partition_graphs().into_iter().flat_map(|partition| partition.node);
        graph.node.extend(nodes.filter(|node| names.insert(node.name.clone())));
        bar.inc(work(step));
    }
    add_placeholders(&mut graph, &names);
    write_event(out, &Event { graph_def: Some(encode(&graph)?), ..first() })
}
