//! Messages for people, and the layout of numbers and tables.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

static QUIET: AtomicBool = AtomicBool::new(false);

pub fn set_quiet(quiet: bool) {
    QUIET.store(quiet, Ordering::Relaxed);
}

pub fn is_quiet() -> bool {
    QUIET.load(Ordering::Relaxed)
}

pub fn error(message: impl Display) {
    tell(format_args!("error: {}", printable(&message.to_string())));
}

pub fn notice(message: impl Display) {
    status(format_args!("note: {message}"));
}

pub fn status(message: impl Display) {
    if !is_quiet() {
        tell(printable(&message.to_string()));
    }
}

/// Some of a model's reasoning, which is dimmed on a terminal.
pub fn aside(text: &str) {
    let (dim, plain) = if io::stderr().is_terminal() { ("\x1b[2m", "\x1b[0m") } else { ("", "") };
    if !is_quiet() {
        let _ = write!(io::stderr(), "{dim}{text}{plain}");
    }
}

/// Unlike `eprintln!`, does not panic when standard error is closed.
pub fn tell(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Escapes control characters, so that text from a file stays on one line and cannot steer the terminal.
pub fn printable(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
    text.chars().map(escape).collect()
}

pub fn bytes(count: u64) -> String {
    indicatif::DecimalBytes(count).to_string()
}

/// Writes rows with their columns lined up.
pub fn table<const N: usize>(out: &mut impl Write, rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(80);
    let widths: [usize; N] = std::array::from_fn(width);
    for row in &rows {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}
