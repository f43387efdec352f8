//! Taking over the terminal, hearing its keys, and giving it back as it was.

use std::io;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::Instant;

use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::{DefaultTerminal, Frame};

/// The signal that has asked the tool to end, or 0.
static ENDING_SIGNAL: AtomicI32 = AtomicI32::new(0);

/// What the user wants.
pub(super) enum Wish {
    Quit,
    Redraw,
}

/// Dropping this gives the terminal back.
pub(super) struct Terminal(DefaultTerminal);

impl Terminal {
    pub(super) fn take() -> io::Result<Self> {
        #[cfg(unix)]
        {
            extern "C" fn note(signal: libc::c_int, _: *mut libc::siginfo_t, _: *mut libc::c_void) {
                ENDING_SIGNAL.store(signal, Relaxed);
            }
            [libc::SIGINT, libc::SIGTERM].into_iter().for_each(|signal| crate::signals::handle(signal, note));
        }
        ratatui::try_init().map(Self)
    }

    pub(super) fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        self.0.draw(draw).map(drop)
    }

    /// Returns `None` once the time has come.
    pub(super) fn wait(&mut self, until: Instant) -> io::Result<Option<Wish>> {
        while event::poll(until.saturating_duration_since(Instant::now()))? {
            match event::read()? {
                Event::Key(KeyEvent { code: KeyCode::Char('q') | KeyCode::Esc, .. })
                | Event::Key(KeyEvent { code: KeyCode::Char('c'), modifiers: KeyModifiers::CONTROL, .. }) => {
                    return Ok(Some(Wish::Quit));
                }
                Event::Resize(..) => return Ok(Some(Wish::Redraw)),
                _ => {}
            }
        }
        Ok((ENDING_SIGNAL.load(Relaxed) != 0).then_some(Wish::Quit))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.0.show_cursor().and(ratatui::try_restore());
        #[cfg(unix)]
        if let signal @ 1.. = ENDING_SIGNAL.load(Relaxed) {
            crate::signals::end_by(signal);
        }
    }
}
