//! What a recording says about its process. Arguments and the environment can hold secrets, so they
//! are left out.

use std::hash::{BuildHasher, RandomState};

use steptrace_format::layout::{Anchor, ProcessHeader};
use steptrace_format::{Category, key};

use crate::settings::Builder;
use crate::value::{Arg, encode_to_fit};
use crate::{clock, sys};

pub(super) fn random_id() -> u64 {
    // The keys are random but a forked child inherits them, so the process and the time go in too.
    RandomState::new().hash_one((std::process::id(), clock::anchor()))
}

pub(super) fn program() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    path.file_name().map_or("program".to_owned(), |name| name.to_string_lossy().into_owned())
}

/// The `process` file up to its slots. With `storage`, it only points to that folder.
pub(super) fn process_start(
    id: u64,
    started: Anchor,
    settings: &Builder,
    parent: Option<u64>,
    storage: Option<&str>,
) -> Vec<u64> {
    let (program, boot_id, lineage) = (program(), sys::boot_id(), sys::lineage());
    let host = settings.host.clone().or_else(sys::host_name);
    let host_is_given = settings.host.is_some().then_some(true);
    let categories: Vec<_> = Category::ALL.iter().map(|category| category.as_str()).collect();
    let sampling = settings.sampling.rule();
    let mut args = vec![
        Arg::new(key::PROGRAM, &program),
        Arg::uint(key::PID, std::process::id().into()),
        Arg::new(key::RUN, &settings.run),
        Arg::new(key::RANK, &settings.rank),
        Arg::new(key::SIZE, &settings.ranks),
        Arg::new(key::HOST, &host),
        Arg::new(key::HOST_IS_GIVEN, &host_is_given),
        Arg::new(key::BOOT_ID, &boot_id),
        Arg::new(key::LINEAGE, &lineage),
        Arg::new(key::PARENT, &parent),
        Arg::new(key::CLOCK, clock::name()),
        Arg::new(key::STORAGE, &storage),
        Arg::new(key::SAMPLING, &sampling),
    ];
    args.extend(categories.iter().map(|name| Arg::new(key::CATEGORY_NAME, name)));
    let mut words = vec![0; ProcessHeader::SLOTS_AT];
    let (header, description) = words.split_at_mut(ProcessHeader::WORDS);
    let length = encode_to_fit(&args, description).len();
    header.copy_from_slice(&ProcessHeader::new(id, started, length).words());
    words
}
