//! A result's contents, before they are text, HTML or Markdown. Every text is masked already, and none is escaped yet.

use crate::mask::HIDDEN;

/// Said under SQL that must not be copied.
pub(crate) const NOT_RUNNABLE: &str =
    "Parts of this are hidden or spelled out, so it will not run as shown. The result's file has it whole.";

#[derive(Default)]
pub(crate) struct Page {
    /// The command that gave the result.
    pub command: &'static str,
    /// The database or the engine.
    pub subject: String,
    pub tone: Tone,
    /// The outcome in a few words.
    pub verdict: String,
    pub lead: String,
    pub figures: Vec<Figure>,
    pub warnings: Vec<String>,
    pub sections: Vec<(&'static str, Vec<Block>)>,
    /// How the result came about, a sentence each.
    pub footer: Vec<String>,
    /// The user's files, and commands to run on them. Only a terminal shows these.
    pub next_steps: Vec<String>,
}

impl Page {
    pub fn figure(&mut self, label: &'static str, value: impl Into<String>, note: impl Into<String>) {
        self.figures.push(Figure { label, value: value.into(), note: note.into() });
    }

    /// Adds a section, unless it would be empty.
    pub fn section(&mut self, title: &'static str, blocks: impl IntoIterator<Item = Block>) {
        let blocks = filled(blocks);
        self.sections.extend((!blocks.is_empty()).then_some((title, blocks)));
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Tone {
    Good,
    Bad,
    Doubtful,
    #[default]
    Neutral,
}

/// One of the few figures beside the verdict.
pub(crate) struct Figure {
    pub label: &'static str,
    pub value: String,
    /// How it is known.
    pub note: String,
}

pub(crate) enum Block {
    Text(String),
    List(Vec<String>),
    /// A language model's words.
    ModelSays(String),
    /// SQL to read.
    Sql(String),
    /// SQL to run.
    Script(String),
    /// Lines, each marked `-`, `+` or with a space.
    Diff(Vec<(char, String)>),
    Table(Table),
    Plot(Plot),
    Curve(Vec<CurvePoint>),
    Plan(Vec<Step>),
    Titled(String, Vec<Block>),
    /// Closed until the reader opens it, and left out on a terminal.
    Folded(String, Vec<Block>),
    /// The same, but needed on a terminal, where nothing can be opened.
    Long(String, Vec<Block>),
    /// Open to see, but left out on a terminal.
    Background(Vec<Block>),
    /// A table or a plot, of which a terminal shows only this many rows.
    Brief(usize, Box<Block>),
    /// Side by side where there is room.
    Beside(Vec<Block>),
}

impl Block {
    pub fn titled(title: impl Into<String>, blocks: impl IntoIterator<Item = Self>) -> Self {
        Self::Titled(title.into(), filled(blocks))
    }

    pub fn folded(title: impl Into<String>, blocks: impl IntoIterator<Item = Self>) -> Self {
        Self::Folded(title.into(), filled(blocks))
    }

    pub fn long(title: impl Into<String>, blocks: impl IntoIterator<Item = Self>) -> Self {
        Self::Long(title.into(), filled(blocks))
    }

    pub fn background(blocks: impl IntoIterator<Item = Self>) -> Self {
        Self::Background(filled(blocks))
    }

    pub fn brief(self, rows: usize) -> Self {
        Self::Brief(rows, Box::new(self))
    }

    pub fn beside(blocks: impl IntoIterator<Item = Self>) -> Self {
        Self::Beside(filled(blocks))
    }

    pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        let header = header.iter().map(|name| (*name).to_owned()).collect();
        Self::Table(Table { header, rows: rows.into_iter().collect() })
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Text(text) | Self::ModelSays(text) | Self::Sql(text) | Self::Script(text) => {
                text.trim().is_empty()
            }
            Self::List(items) => items.is_empty(),
            Self::Diff(lines) => lines.is_empty(),
            Self::Table(table) => table.rows.is_empty(),
            Self::Plot(plot) => plot.rows.is_empty(),
            Self::Curve(points) => points.is_empty(),
            Self::Plan(steps) => steps.is_empty(),
            Self::Titled(_, blocks) | Self::Folded(_, blocks) | Self::Long(_, blocks) => blocks.is_empty(),
            Self::Beside(blocks) | Self::Background(blocks) => blocks.is_empty(),
            Self::Brief(_, block) => block.is_empty(),
        }
    }
}

fn filled(blocks: impl IntoIterator<Item = Block>) -> Vec<Block> {
    blocks.into_iter().filter(|block| !block.is_empty()).collect()
}

/// Whether a script, as a report shows it, is still the result's.
pub(crate) fn is_runnable(script: &str) -> bool {
    !script.contains(HIDDEN) && crate::printable(script) == script.replace("\r\n", "\n")
}

pub(crate) struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// Whether a column holds only figures, and so is set to the right.
    pub fn is_numeric(&self, column: usize) -> bool {
        let is_figure = |cell: &String| {
            cell.len() < 24 && cell.trim_start_matches(['+', '-']).starts_with(|c: char| c.is_ascii_digit())
        };
        let mut cells = self.rows.iter().filter_map(|row| row.get(column)).filter(|cell| !cell.is_empty());
        column > 0 && cells.all(is_figure)
    }
}

/// Rows of marks on one axis. Each row's words say all that matters of it, so Markdown can do without the marks.
pub(crate) struct Plot {
    /// What the rows are, and what their values are.
    pub header: [&'static str; 2],
    pub axis: Axis,
    pub legend: Vec<(Ink, String)>,
    pub rows: Vec<PlotRow>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Axis {
    /// Milliseconds, on a logarithmic scale.
    Time,
    /// A ratio, on a logarithmic scale that takes in 1.
    Speedup,
    /// From 0 to 100.
    Score,
    /// Takes in 0, and has no ticks.
    Amount,
}

pub(crate) struct PlotRow {
    pub label: String,
    pub note: String,
    pub value: String,
    pub marks: Vec<(Mark, Ink)>,
}

pub(crate) enum Mark {
    Sample(f64),
    Median(f64),
    Point(f64),
    Line(f64, f64),
    Bar(f64, f64),
}

#[derive(Clone, Copy)]
pub(crate) enum Ink {
    Plain,
    Good,
    Bad,
    /// One of four parts of a whole.
    Part(usize),
}

/// The gain that some storage buys.
pub(crate) struct CurvePoint {
    pub label: String,
    pub bytes: f64,
    pub speedup: f64,
}

/// One line of a plan.
#[derive(Default)]
pub(crate) struct Step {
    pub depth: usize,
    pub label: String,
    /// Its rows, loops and spills.
    pub facts: String,
    pub conditions: Vec<(&'static str, String)>,
    /// Its own share of the time, where the plan was run.
    pub share: Option<f64>,
    pub is_hot: bool,
}
