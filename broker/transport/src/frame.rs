//! Frames on a connection: a length, a call's number, and an encoded value.
//!
//! Each end sends an empty frame whenever it has nothing else to say, so silence means that the
//! connection is broken, whichever direction has failed.

use std::{io, time::Duration};

use bytes::{BufMut, Bytes};
use millrace_api::Format;
use millrace_format::{StorageError, codec};
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader, BufWriter, ReadHalf, WriteHalf},
    sync::mpsc,
    time::timeout,
};

use crate::network::Stream;

/// The largest frame: an append with the largest batch, behind half a MiB of other entries.
const FRAME_BYTES: usize = 64 << 20;
const BUFFER_BYTES: usize = 64 << 10;
const KEEP_ALIVE: Duration = Duration::from_millis(400);
const SILENCE: Duration = Duration::from_secs(2);

pub struct Frame {
    pub call: u64,
    pub body: Bytes,
}

impl Frame {
    pub fn new(call: u64, value: &impl serde::Serialize) -> Self {
        Self { call, body: codec::encode(value) }
    }

    pub fn format(&self) -> Format {
        codec::format_of(&self.body)
    }

    pub fn decode<T: DeserializeOwned>(&self) -> io::Result<T> {
        codec::decode(&self.body).map_err(|error| match error {
            StorageError::Newer(format) => {
                io::Error::other(format!("it speaks format {format}, which needs a newer Millrace than this"))
            }
            _ => io::Error::other("it does not speak this version's peer protocol"),
        })
    }
}

pub struct Reader(BufReader<ReadHalf<Box<dyn Stream>>>);
pub struct Writer(BufWriter<WriteHalf<Box<dyn Stream>>>);

pub fn split(stream: Box<dyn Stream>) -> (Reader, Writer) {
    let (read, write) = tokio::io::split(stream);
    (
        Reader(BufReader::with_capacity(BUFFER_BYTES, read)),
        Writer(BufWriter::with_capacity(BUFFER_BYTES, write)),
    )
}

impl Reader {
    pub async fn next(&mut self) -> io::Result<Frame> {
        loop {
            let length = timeout(SILENCE, self.0.read_u32()).await?? as usize;
            if length > FRAME_BYTES {
                return Err(io::Error::other(
                    "it does not speak the peer protocol: is this a client port, or has only one end TLS?",
                ));
            }
            if length == 0 {
                continue;
            }
            let call = timeout(SILENCE, self.0.read_u64()).await??;
            let mut body = Vec::with_capacity(length).limit(length);
            while body.has_remaining_mut() {
                if timeout(SILENCE, self.0.read_buf(&mut body)).await?? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            return Ok(Frame { call, body: body.into_inner().into() });
        }
    }
}

impl Writer {
    pub async fn send(&mut self, frame: &Frame) -> io::Result<()> {
        self.write(frame).await?;
        self.0.flush().await
    }

    /// Sends what is queued, many frames to a write, until the queue is closed.
    pub async fn pump(mut self, mut queue: mpsc::Receiver<Frame>) -> io::Result<()> {
        loop {
            match timeout(KEEP_ALIVE, queue.recv()).await {
                Ok(None) => return Ok(()),
                Ok(Some(frame)) => self.write(&frame).await?,
                Err(_) => self.0.write_u32(0).await?,
            }
            while let Ok(frame) = queue.try_recv() {
                self.write(&frame).await?;
            }
            self.0.flush().await?;
        }
    }

    async fn write(&mut self, frame: &Frame) -> io::Result<()> {
        self.0.write_u32(frame.body.len() as u32).await?;
        self.0.write_u64(frame.call).await?;
        self.0.write_all(&frame.body).await
    }
}
