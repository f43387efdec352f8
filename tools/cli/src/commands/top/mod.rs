//! `steptrace top`

mod screen;
mod terminal;

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use steptrace_analysis::watch::Watch;
use steptrace_decode::Tail;

use self::terminal::{Terminal, Wish};
use crate::Outcome;
use crate::following::{Following, Round, now_ns};
use crate::runs::Runs;
use crate::selection::Filters;

/// A ring of the default size lasts this long at 8 million spans a second.
const ROUND: Duration = Duration::from_millis(250);
const ROUNDS_A_FRAME: u64 = 4;
/// So much of the past is read at the start, for the times of steps.
const HISTORY_NS: u64 = 2_000_000_000;

/// Watch a running program: its steps, its ranks, and the ops that take the time now
#[derive(clap::Args)]
#[command(after_help = "--process chooses the processes. The other filters choose among the ops and the counters. \
                        q quits.\n\nExample:\n  steptrace top --category compute,communication")]
pub(crate) struct Top {
    #[command(flatten)]
    runs: Runs,
    #[command(flatten)]
    filters: Filters,
}

impl Top {
    pub(crate) fn run(self) -> Result<Outcome> {
        ensure!(
            io::stdout().is_terminal(),
            "top needs a terminal; for a file or a pipe, use `steptrace summary --from -10s` or `steptrace events --follow`"
        );
        let mut following = Following::start(&self.runs, &self.filters, Tail::since(now_ns() - HISTORY_NS))?;
        let add_round = |following: &mut Following<'_>, watch: &mut Watch| -> Result<bool> {
            let Round { run, selection, began_ns } = following.read()?;
            watch.add(run, selection, began_ns);
            Ok(following.has_ended())
        };
        // What is wrong with the arguments shows in the first round, before the screen is taken.
        let (mut watch, mut rounds, mut due) = (Watch::default(), 0, Instant::now() + ROUND);
        let mut has_ended = add_round(&mut following, &mut watch)?;
        let (mut terminal, mut is_stale) = (Terminal::take()?, true);
        loop {
            if is_stale {
                terminal.draw(|frame| screen::draw(frame, &watch.view(), has_ended))?;
            }
            match terminal.wait(due)? {
                Some(Wish::Quit) => return Ok(Outcome::Done),
                Some(Wish::Redraw) => is_stale = true,
                None if has_ended && !following.go_on() => (is_stale, due) = (false, Instant::now() + ROUND),
                None => {
                    if has_ended {
                        (watch, rounds) = (Watch::default(), 0);
                    }
                    due = Instant::now() + ROUND;
                    has_ended = add_round(&mut following, &mut watch)?;
                    is_stale = has_ended || rounds % ROUNDS_A_FRAME == 0;
                    rounds += 1;
                }
            }
        }
    }
}
