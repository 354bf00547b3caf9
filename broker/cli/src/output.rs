//! Writing to standard output and standard error. `println!` and `eprintln!` would panic on a closed pipe.

use std::{
    io::{self, IsTerminal, Write},
    os::fd::AsFd,
    time::Duration,
};

use indicatif::HumanDuration;
use millrace_api::{Message, Offset, PartitionId};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;

use crate::global::Format;

const CELL_CHARACTERS: usize = 80;
const LOOK_FOR_READER_EVERY: Duration = Duration::from_millis(100);

/// A message as the HTTP API shows it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    pub partition: PartitionId,
    pub offset: Offset,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stored_at: Option<String>,
    #[serde(serialize_with = "millrace_api::cloudevents::json::on_one_line")]
    pub event: &'a Message,
}

pub fn line(text: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// A line on standard error. A command goes on, and keeps its exit status, if nobody reads it.
pub fn note(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Whether `stream` is a pipe or a socket that its reader has closed.
pub fn is_closed(stream: impl AsFd) -> bool {
    let mut streams = [PollFd::new(&stream, PollFlags::OUT)];
    poll(&mut streams, Some(&Timespec::default())).is_ok()
        && streams[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

/// Resolves once standard output is closed. A command that has nothing to write would not notice otherwise.
pub async fn closed() {
    while !is_closed(io::stdout()) {
        tokio::time::sleep(LOOK_FOR_READER_EVERY).await;
    }
}

/// Such as `1 message` and `2 messages`.
pub fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The age of a backlog's oldest message, for a table.
pub fn age(seconds: f64, backlog: u64) -> String {
    let age = Duration::try_from_secs_f64(seconds).ok().filter(|_| backlog > 0);
    age.map_or("-".into(), |age| format!("{:#}", HumanDuration(age)))
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    line(serde_json::to_string_pretty(value)?)
}

pub fn messages<'a>(entries: impl IntoIterator<Item = Entry<'a>>, format: Format) -> io::Result<()> {
    let bytes = message_lines(entries, format)?.concat();
    let mut stdout = io::stdout().lock();
    stdout.write_all(&bytes).and_then(|()| stdout.flush())
}

/// One line for each, with its ending: its data, or all of it as JSON.
pub fn message_lines<'a>(
    entries: impl IntoIterator<Item = Entry<'a>>,
    format: Format,
) -> io::Result<Vec<Vec<u8>>> {
    let (terminal, mut lines) = (io::stdout().is_terminal(), Vec::new());
    for entry in entries {
        let data: &[u8] = entry.event.data();
        let mut line = match format {
            Format::Json => serde_json::to_vec(&entry)?,
            Format::Text if terminal => printable(&String::from_utf8_lossy(data)).into_bytes(),
            Format::Text => data.to_vec(),
        };
        line.push(b'\n');
        lines.push(line);
    }
    Ok(lines)
}

/// Columns, each as wide as its widest cell.
pub fn table<const N: usize>(heading: [&str; N], rows: Vec<[String; N]>) -> String {
    let rows: Vec<_> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}   ")).collect();
        cells.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A publisher's text, made fit for a table.
pub fn cell(text: &str) -> String {
    match text {
        "" => "-".into(),
        text => printable(&text.chars().take(CELL_CHARACTERS).collect::<String>().replace(['\n', '\t'], " ")),
    }
}

/// A publisher's text must not drive the reader's terminal.
pub fn printable(text: &str) -> String {
    let escape = |c: char| {
        if c.is_control() && c != '\n' && c != '\t' { c.escape_default().to_string() } else { c.to_string() }
    };
    text.chars().map(escape).collect()
}

/// Leaves out the causes that an error's own message has already.
pub fn with_causes(error: &anyhow::Error) -> String {
    let causes = error.chain().skip(1).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| {
        if text.contains(&format!(": {cause}")) { text } else { format!("{text}: {cause}") }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_are_shown_not_obeyed() {
        assert_eq!(printable("Zürich\x1b[2J\r"), "Zürich\\u{1b}[2J\\r");
    }
}
