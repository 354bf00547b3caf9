//! Unpacking a batch's records, within a limit.

use std::io::{self, Read};

use bytes::Buf;
use millrace_api::{Error, ErrorKind, Result};

/// Begins the framing that the Java client puts around snappy's blocks. Two versions of four bytes follow.
const SNAPPY_FRAMING: &[u8] = b"\x82SNAPPY\0";

pub fn unpack(codec: i16, packed: &[u8], limit: usize) -> Result<Vec<u8>> {
    let mut plain = Vec::new();
    let mut read = |decoder: &mut dyn Read| decoder.take(limit as u64 + 1).read_to_end(&mut plain);
    let size = match codec {
        1 => read(&mut flate2::bufread::MultiGzDecoder::new(packed)),
        2 => unpack_snappy(packed, &mut plain, limit),
        3 => read(&mut lz4_flex::frame::FrameDecoder::new(packed)),
        4 => zstd::Decoder::with_buffer(packed).and_then(|mut decoder| read(&mut decoder)),
        _ => return Err(Error::invalid("the batch's compression is not gzip, snappy, lz4 or zstd")),
    };
    match size.map_err(|cause| Error::invalid(format!("the batch cannot be decompressed: {cause}")))? {
        size if size > limit => Err(too_large(limit)),
        _ => Ok(plain),
    }
}

pub fn too_large(limit: usize) -> Error {
    ErrorKind::TooLarge.because(format!("the batch is over the limit of {limit} bytes once it is unpacked"))
}

/// Gives the size, at which it stops if that is over the limit.
fn unpack_snappy(packed: &[u8], plain: &mut Vec<u8>, limit: usize) -> io::Result<usize> {
    let framed = packed.strip_prefix(SNAPPY_FRAMING).and_then(|rest| rest.get(8..));
    let mut rest = framed.unwrap_or(packed);
    while !rest.is_empty() {
        let length = if framed.is_some() { rest.try_get_u32()? as usize } else { rest.len() };
        let block = rest.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof)?;
        let (start, end) = (plain.len(), plain.len() + snap::raw::decompress_len(block)?);
        if end > limit {
            return Ok(end);
        }
        plain.resize(end, 0);
        snap::raw::Decoder::new().decompress(block, &mut plain[start..])?;
    }
    Ok(plain.len())
}
