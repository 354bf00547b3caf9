//! Reading a file of one message a line.

use std::{path::Path, pin::Pin};

use anyhow::{Context, ensure};
use millrace_api::limits;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

/// Enough to tell the largest data, with its line ending, from anything larger.
pub const READ_BYTES: u64 = limits::DATA_BYTES as u64 + 3;

pub struct Lines {
    pub name: String,
    /// Of the line that was read last.
    pub number: u64,
    source: BufReader<Pin<Box<dyn AsyncRead>>>,
}

impl Lines {
    /// `-` is standard input.
    pub async fn open(path: &Path) -> anyhow::Result<Self> {
        let name = path.display().to_string();
        let (source, name): (Pin<Box<dyn AsyncRead>>, _) = match name.as_str() {
            "-" => (Box::pin(tokio::io::stdin()), "stdin".into()),
            _ => (Box::pin(tokio::fs::File::open(path).await.with_context(|| name.clone())?), name),
        };
        Ok(Self { name, number: 0, source: BufReader::with_capacity(64 * 1024, source) })
    }

    /// The next line that is not empty, without its ending.
    pub async fn next(&mut self) -> anyhow::Result<Option<Vec<u8>>> {
        loop {
            let mut line = Vec::new();
            self.number += 1;
            if (&mut self.source).take(READ_BYTES).read_until(b'\n', &mut line).await? == 0 {
                return Ok(None);
            }
            let mut data = line.as_slice();
            if self.number == 1 {
                ensure!(
                    !data.starts_with(b"\xff\xfe") && !data.starts_with(b"\xfe\xff"),
                    "this is UTF-16: save the file as UTF-8"
                );
            }
            // On any line, since files may have been joined.
            data = data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(data);
            data = data.strip_suffix(b"\n").unwrap_or(data);
            data = data.strip_suffix(b"\r").unwrap_or(data);
            ensure!(data.len() <= limits::DATA_BYTES, "the line is over the limit of 16 MiB for one message");
            ensure!(!data.contains(&b'\r'), "the line holds a carriage return: end lines with LF or CRLF");
            if !data.is_empty() {
                return Ok(Some(data.to_vec()));
            }
        }
    }
}
