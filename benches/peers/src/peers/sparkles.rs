//! The default settings, with the file sender. It has no switch, no fields and no dynamic names.

use std::path::Path;

use sparkles::config::SparklesConfig;
use sparkles::sender::file_sender::FileSenderConfig;
use sparkles_core::protocol::packets::PacketType;

use super::{Case, Kept, Name, Peer, files};

pub struct Sparkles(sparkles::FinalizeGuard);

/// Takes a big-endian length of `width` bytes off `data`, and then that many bytes.
fn take_sized<'a>(data: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = data.split_off(..width)?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
    data.split_off(..length)
}

/// Counts the ranges that begin under each id. An event is an id, a tag with the length of its
/// time, a number, and that time.
fn count_ranges(mut events: &[u8], counts: &mut [usize; 256]) {
    while let [id, tag, ..] = *events
        && events.split_off(..3 + usize::from(tag & 0x0f)).is_some()
    {
        counts[usize::from(id)] += usize::from(tag & 0xc0 == 0x80);
    }
}

impl Peer for Sparkles {
    fn on(case: Case) -> Option<Self> {
        let config = SparklesConfig::default().with_file_sender(FileSenderConfig::SingleFile("trace.sprk".into()));
        (case == Case::Static).then(|| Self(sparkles::init(config)))
    }

    #[inline(always)]
    fn static_name(&self, body: impl FnOnce()) {
        let _span = sparkles_macro::range_event_start!("span");
        body();
    }

    fn number(&self, _: u64, _: impl FnOnce()) {
        unreachable!("`on` declines this case");
    }

    fn dynamic_name(&self, _: &Name, _: impl FnOnce()) {
        unreachable!("`on` declines this case");
    }

    fn finish(self) {
        self.0.early_drop();
    }

    fn kept(folder: &Path) -> Kept {
        let file = files(folder).next().unwrap_or_default();
        let (mut packets, mut counts) = (&file[..], [0; 256]);
        while let (Some(kind), Some(mut packet)) = (packets.split_off(..32), take_sized(&mut packets, 4)) {
            while kind == PacketType::DataBytes.pattern()
                && let (Some(_header), Some(events)) = (take_sized(&mut packet, 8), take_sized(&mut packet, 8))
            {
                count_ranges(events, &mut counts);
            }
        }
        // The few other ranges are those in which sparkles times its own flushes.
        Kept::new(counts.into_iter().max().unwrap_or(0), file.len())
    }
}
