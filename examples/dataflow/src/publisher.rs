//! Writes sampled steps to files, for TensorFlow's tools.

use std::path::{Path, PathBuf};

use steptrace_publish::{GraphDef, Message, Publisher, StepInfo, StepStats};

/// It runs on a thread of its own, so a slow disk does not hold up a step.
pub struct FilePublisher {
    pub folder: PathBuf,
    pub rank: usize,
}

pub fn write(folder: &Path, rank: usize, name: &str, message: &impl Message) {
    let path = folder.join(format!("rank{rank}.{name}.pb"));
    if let Err(error) = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, message.encode_to_vec())) {
        eprintln!("cannot write {}: {error}", path.display());
    }
}

impl Publisher for FilePublisher {
    fn publish_graphs(&self, partitions: &[GraphDef]) {
        for (index, partition) in partitions.iter().enumerate() {
            write(&self.folder, self.rank, &format!("graph{index}"), partition);
        }
    }

    fn publish_stats(&self, step: &StepInfo, stats: &StepStats) {
        write(&self.folder, self.rank, &format!("step{}", step.id), stats);
    }
}
