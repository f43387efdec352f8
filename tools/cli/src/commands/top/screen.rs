//! Drawing a view: a heading, and a table each for sessions, processes, ops and counters.

use ratatui::Frame;
use ratatui::layout::{Alignment, Constraint, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Row, Table};
use steptrace_analysis::watch::{CounterValues, OpLoad, ProcessProgress, SessionPace, Standing, View};
use steptrace_decode::Category;
use unicode_width::UnicodeWidthStr;

use crate::output::event_text::step_label;
use crate::output::{plain, units};

const LOAD_BAR_CELLS: f64 = 10.0;
/// No column but the last is wider, so that a long name does not push the others off the screen.
const WIDEST_COLUMN: usize = 36;
/// The last column has a name, which is cut short only down to this.
const NARROWEST_LAST_COLUMN: usize = 8;
const COLUMN_GAP: usize = 2;

/// A table. A heading that starts with `>` aligns its column to the right.
struct Panel<'a> {
    headings: &'static [&'static str],
    /// What a row is, and how many there are.
    noun: &'static str,
    count: usize,
    /// Only the rows that fit are made.
    row: Box<dyn Fn(usize) -> (Vec<String>, Style) + 'a>,
}

impl<'a> Panel<'a> {
    fn new<T>(
        headings: &'static [&'static str],
        noun: &'static str,
        items: &'a [T],
        row: impl Fn(&T) -> (Vec<String>, Style) + 'a,
    ) -> Self {
        Self { headings, noun, count: items.len(), row: Box::new(move |at| row(&items[at])) }
    }

    /// With its headings, and the empty line above them.
    fn wanted_lines(&self) -> usize {
        if self.count == 0 { 0 } else { self.count + 2 }
    }

    fn draw(&self, frame: &mut Frame<'_>, area: Rect) {
        let Some(room @ 1..) = usize::from(area.height).checked_sub(2) else { return };
        let shown = if self.count <= room { self.count } else { (room - 1).max(1) };
        let titles = self.headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect();
        let rows: Vec<_> =
            std::iter::once((titles, Style::new().reversed())).chain((0..shown).map(&self.row)).collect();
        let last = self.headings.len() - 1;
        let width = |column: usize| {
            let widest = rows.iter().map(|(cells, _)| plain(&cells[column]).width()).max().unwrap_or(0);
            widest.min(if column == last { NARROWEST_LAST_COLUMN } else { WIDEST_COLUMN })
        };
        let is_figure = |column: usize| self.headings[column].starts_with('>');
        // A figure that is cut short reads as another, so its column goes instead.
        let mut columns: Vec<_> = (0..=last).collect();
        while columns.iter().map(|&column| width(column) + COLUMN_GAP).sum::<usize>()
            > usize::from(area.width) + COLUMN_GAP
            && let Some(at) = columns.iter().rposition(|&column| is_figure(column))
        {
            columns.remove(at);
        }
        let cell = |text: &str, column: usize| {
            let alignment = if is_figure(column) { Alignment::Right } else { Alignment::Left };
            Line::from(plain(text).into_owned()).alignment(alignment)
        };
        let row = |(cells, style): &(Vec<String>, Style)| {
            Row::new(columns.iter().map(|&column| cell(&cells[column], column))).style(*style)
        };
        let constraint = |&column: &usize| {
            if column == last { Constraint::Fill(1) } else { Constraint::Length(width(column) as u16) }
        };
        let table = Table::new(rows.iter().map(row), columns.iter().map(constraint)).column_spacing(COLUMN_GAP as u16);
        frame.render_widget(table, Rect { y: area.y + 1, height: area.height - 1, ..area });
        if shown < self.count.min(room) {
            let more = format!("and {} more {}", units::count((self.count - shown) as u64), self.noun);
            frame.render_widget(more.dim(), Rect { y: area.bottom() - 1, height: 1, ..area });
        }
    }
}

/// Gives out the lines one at a time, so that short tables are whole and long ones share the rest.
fn share_lines<const N: usize>(wanted: [usize; N], mut lines: usize) -> [usize; N] {
    let mut given = [0; N];
    while let Some(at) = (0..N).filter(|&at| lines > 0 && given[at] < wanted[at]).min_by_key(|&at| given[at]) {
        (given[at], lines) = (given[at] + 1, lines - 1);
    }
    given
}

pub(super) fn draw(frame: &mut Frame<'_>, view: &View<'_>, has_ended: bool) {
    let area = frame.area();
    frame.render_widget(Paragraph::new(heading(view, has_ended)), area);
    let mut processes: Vec<_> = view.processes.iter().collect();
    // Those that need attention must not be the ones that are cut off.
    processes.sort_by_key(|process| urgency(process.standing));
    let process = |process: &&ProcessProgress<'_>| process_row(process, view.now_ns);
    let panels = [
        Panel::new(&["Session", ">Steps/s", ">p50", ">p99", ">Max", "Trend"], "sessions", &view.sessions, session_row),
        Panel::new(&["Process", ">Step", ">Steps/s", ">Comm", "State", "In"], "processes", &processes, process),
        Panel::new(&[">Self", "", ">Calls/s", ">Mean", ">Max", "Category", "Op"], "ops", &view.ops, op_row),
        Panel::new(&[">Last", ">Min", ">Max", "Counter"], "counters", &view.counters, counter_row),
    ];
    let mut y = area.y + area.height.min(2);
    let lines = share_lines(panels.each_ref().map(Panel::wanted_lines), (area.bottom() - y).into());
    for (panel, lines) in panels.iter().zip(lines) {
        panel.draw(frame, Rect { y, height: lines as u16, ..area });
        y += lines as u16;
    }
}

fn heading(view: &View<'_>, has_ended: bool) -> Vec<Line<'static>> {
    let runs = match view.runs.first() {
        Some(only) if view.runs.len() == 1 => format!("run {}", plain(only)),
        _ => units::counted(view.runs.len() as u64, "run"),
    };
    let window = match view.window_ns {
        _ if has_ended => "has ended".to_owned(),
        0 => "starting".to_owned(),
        ns => format!("last {:.0} s", (ns as f64 / 1e9).ceil()),
    };
    let loss = |count: u64, what: &str| {
        let text = format!("  {} {what}", units::count(count));
        if count > 0 { text.red().bold() } else { text.into() }
    };
    let is_all_filtered = view.events_per_second > 0.0 && view.ops.is_empty() && view.counters.is_empty();
    vec![
        Line::from(vec!["steptrace top".bold(), format!("  {runs}  {window}  ").into(), "q quits".dim()]),
        Line::from(vec![
            format!("{} events/s", rate(view.events_per_second)).into(),
            loss(view.dropped, "dropped"),
            loss(view.missed, "overwritten unread"),
            Span::from(if view.is_sampled { "  only sampled steps count" } else { "" }).yellow(),
            Span::from(if is_all_filtered { "  no op matches" } else { "" }).yellow(),
        ]),
    ]
}

fn rate(per_second: f64) -> String {
    match per_second {
        100.0.. => units::count(per_second.round() as u64),
        10.0.. => format!("{per_second:.1}"),
        _ => format!("{per_second:.2}"),
    }
}

fn duration(ns: Option<u64>) -> String {
    ns.map(units::duration).unwrap_or_default()
}

fn session_row(session: &SessionPace<'_>) -> (Vec<String>, Style) {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let longest_ns = session.trend_ns.iter().fold(1, |longest, &ns| ns.max(longest)) as f64;
    let trend = session.trend_ns.iter().map(|&ns| BARS[(ns as f64 / longest_ns * 7.0).round() as usize]).collect();
    let (name, times) = (if session.name.is_empty() { "(default)" } else { session.name }, &session.durations);
    let [p50, p99, max] = [times.percentile_ns(50), times.percentile_ns(99), times.max_ns()].map(duration);
    (vec![name.to_owned(), rate(session.per_second), p50, p99, max, trend], Style::new())
}

/// Equal for those that need no attention, so that they stay in the order of their ranks.
fn urgency(standing: Standing) -> u8 {
    match standing {
        Standing::Died | Standing::Stopped | Standing::Stuck(_) => 0,
        Standing::Behind(_) | Standing::HoldsUp => 1,
        Standing::Exited | Standing::Gone => 3,
        _ => 2,
    }
}

fn process_row(process: &ProcessProgress<'_>, now_ns: u64) -> (Vec<String>, Style) {
    let seconds = |ns: u64| ns / 1_000_000_000;
    let (state, color) = match process.standing {
        Standing::Died => ("died".to_owned(), Color::Red),
        Standing::Stopped => ("stopped".to_owned(), Color::Red),
        Standing::Stuck(ns) => (format!("stuck for {} s", seconds(ns)), Color::Red),
        Standing::Behind(steps) => (format!("{} behind", units::counted(steps, "step")), Color::Yellow),
        Standing::HoldsUp => ("others wait for it".to_owned(), Color::Yellow),
        Standing::Waiting(ns) => (format!("waiting for {} s", seconds(ns)), Color::Cyan),
        Standing::Idle(ns) => (format!("idle for {} s", seconds(ns)), Color::Reset),
        Standing::Exited => ("exited".to_owned(), Color::Reset),
        Standing::Gone => ("gone".to_owned(), Color::Reset),
        _ => ("running".to_owned(), Color::Reset),
    };
    let step = process.step.map(|(session, id)| step_label(Some(session).filter(|name| !name.is_empty()), id));
    let inside = process.inside.map(|span| match now_ns.saturating_sub(span.start_ns) {
        age_ns @ 1_000_000_000.. if process.standing != Standing::Died => {
            format!("{} ({} s)", span.name, seconds(age_ns))
        }
        _ => span.name.clone(),
    });
    let cells = vec![
        process.description.label(),
        step.unwrap_or_default(),
        process.steps_per_second.map(rate).unwrap_or_default(),
        format!("{:.0}%", process.communication * 100.0),
        state,
        inside.unwrap_or_default(),
    ];
    (cells, Style::new().fg(color))
}

fn op_row(op: &OpLoad<'_>) -> (Vec<String>, Style) {
    let name = op.row.name.as_deref().unwrap_or("(other names)");
    let name = op.row.op_type.as_ref().map_or(name.to_owned(), |op_type| format!("{name} ({op_type})"));
    let bar =
        format!("{:1$}", "■".repeat((op.load.min(1.0) * LOAD_BAR_CELLS).round() as usize), LOAD_BAR_CELLS as usize);
    // Threads that only wait can fill the top of the list, and must not hide the work.
    let only_waits = matches!(op.row.category, Category::Wait | Category::Communication);
    let style = if only_waits { Style::new().dim() } else { Style::new() };
    let load = format!("{:.1}%", op.load * 100.0);
    (
        vec![
            load,
            bar,
            rate(op.per_second),
            duration(op.mean_ns),
            duration(op.max_ns),
            op.row.category.to_string(),
            name,
        ],
        style,
    )
}

fn counter_row(counter: &CounterValues<'_>) -> (Vec<String>, Style) {
    let number = |value: f64| match value.abs() {
        size if value.fract() == 0.0 && size < 1e15 => format!("{value}"),
        0.01..1e9 => format!("{value:.4}"),
        _ => format!("{value:.3e}"),
    };
    let (min, max) = counter.range.map(|(min, max)| (number(min), number(max))).unwrap_or_default();
    (vec![number(counter.last), min, max, counter.name.to_owned()], Style::new())
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;

    #[test]
    fn a_figure_is_whole_or_absent_at_any_width() {
        let cells = ["12.5%", "compute", "415ms", "3.59s", "dense"];
        let row = |_: &()| (cells.map(str::to_owned).to_vec(), Style::new());
        let panel = Panel::new(&[">Self", "Category", ">Mean", ">Max", "Op"], "ops", &[()], row);
        for columns in 1..=36 {
            let mut terminal = Terminal::new(TestBackend::new(columns, 3)).unwrap();
            let frame = terminal.draw(|frame| panel.draw(frame, frame.area())).unwrap();
            let line: String = (0..columns).map(|x| frame.buffer[(x, 2)].symbol()).collect();
            let words: Vec<_> = line.split_whitespace().collect();
            assert!(words.iter().all(|word| cells.contains(word) || word.starts_with(['c', 'd'])), "{line:?}");
            assert_eq!(words == cells, columns == 36, "{line:?}");
        }
    }
}
