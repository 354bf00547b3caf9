//! Requests and answers as bytes.

mod layout;
#[cfg(test)]
mod tests;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::{
    messages::{self, ApiKey, RequestHeader, ResponseHeader, ShareAcknowledgeResponse},
    protocol::{Decodable, Encodable, HeaderVersion, StrBytes},
};
pub use layout::CALLS;
use layout::{Field, Walk};
use millrace_api::{Error, ErrorKind, Result};

/// A request whose lengths have been checked.
pub struct Frame {
    pub key: ApiKey,
    pub version: i16,
    pub client_id: StrBytes,
    /// How many elements all its lists have together.
    pub elements: usize,
    correlation: i32,
    body: Bytes,
}

impl Frame {
    /// Fails for a call or a version that is not advertised. `ApiVersions` is the exception, by which a client learns those.
    pub fn parse(mut bytes: Bytes) -> Result<Self> {
        let mut start = bytes.get(..8).ok_or_else(malformed)?;
        let (key, version, correlation) = (start.get_i16(), start.get_i16(), start.get_i32());
        let call = CALLS.iter().find(|call| call.key as i16 == key && call.versions.contains(&version));
        let Some(call) = call else {
            if key == ApiKey::ApiVersions as i16 {
                let (client_id, elements, body) = Default::default();
                return Ok(Self {
                    key: ApiKey::ApiVersions,
                    version,
                    client_id,
                    elements,
                    correlation,
                    body,
                });
            }
            return Err(
                ErrorKind::Unsupported.because(format!("version {version} of the call {key} is not served"))
            );
        };
        let header_version = call.key.request_header_version(version);
        let mut walk = Walk::new(&bytes, version, header_version == 2);
        walk.header().and_then(|()| walk.structure(call.layout)).ok_or_else(malformed)?;
        let elements = walk.elements;
        let client_id = RequestHeader::decode(&mut bytes, header_version)
            .map_err(|_| malformed())?
            .client_id
            .unwrap_or_default();
        Ok(Self { key: call.key, version, client_id, elements, correlation, body: bytes })
    }

    pub fn body<T: Decodable>(&self) -> Result<T> {
        self.decode().map(|(request, _)| request)
    }

    /// Encodes the answer to this request, with its length in front.
    pub fn answer<T: Encodable + HeaderVersion>(&self, answer: &T) -> Result<Bytes> {
        self.frame(answer, self.library_version()).map(finish)
    }

    /// Answers a version of `ApiVersions` that is too new, in the one version that every client reads.
    pub fn answer_in_version_0<T: Encodable + HeaderVersion>(&self, answer: &T) -> Result<Bytes> {
        self.frame(answer, 0).map(finish)
    }

    /// Version 2 has `lock_ms` after the `error_message`, which `answer` must therefore leave out.
    pub fn answer_acknowledge(&self, answer: ShareAcknowledgeResponse, lock_ms: i32) -> Result<Bytes> {
        // The length, the header, the throttle time, the error's code and its null message.
        const BEFORE_LOCK: usize = 4 + 5 + 4 + 2 + 1;
        let mut frame = self.frame(&answer.with_error_message(None), 1)?;
        if self.version >= 2 {
            frame = BytesMut::from(
                &[&frame[..BEFORE_LOCK], &lock_ms.to_be_bytes(), &frame[BEFORE_LOCK..]].concat()[..],
            );
        }
        Ok(finish(frame))
    }

    /// How much of the body the library leaves unread.
    pub fn unread_bytes(&self) -> Result<usize> {
        macro_rules! decode_as {
            ($($key:ident => $request:ident,)*) => {
                match self.key {
                    $(ApiKey::$key => self.decode::<messages::$request>()?.1,)*
                    _ => self.body.len(),
                }
            };
        }
        Ok(decode_as! {
            ApiVersions => ApiVersionsRequest,
            CreatePartitions => CreatePartitionsRequest,
            CreateTopics => CreateTopicsRequest,
            DeleteGroups => DeleteGroupsRequest,
            DeleteTopics => DeleteTopicsRequest,
            DescribeCluster => DescribeClusterRequest,
            DescribeConfigs => DescribeConfigsRequest,
            DescribeGroups => DescribeGroupsRequest,
            Fetch => FetchRequest,
            FindCoordinator => FindCoordinatorRequest,
            Heartbeat => HeartbeatRequest,
            InitProducerId => InitProducerIdRequest,
            JoinGroup => JoinGroupRequest,
            LeaveGroup => LeaveGroupRequest,
            ListGroups => ListGroupsRequest,
            ListOffsets => ListOffsetsRequest,
            Metadata => MetadataRequest,
            OffsetCommit => OffsetCommitRequest,
            OffsetFetch => OffsetFetchRequest,
            Produce => ProduceRequest,
            SaslAuthenticate => SaslAuthenticateRequest,
            SaslHandshake => SaslHandshakeRequest,
            ShareAcknowledge => ShareAcknowledgeRequest,
            ShareFetch => ShareFetchRequest,
            ShareGroupHeartbeat => ShareGroupHeartbeatRequest,
            SyncGroup => SyncGroupRequest,
        })
    }

    fn decode<T: Decodable>(&self) -> Result<(T, usize)> {
        let mut body = self.library_body().ok_or_else(malformed)?;
        let request =
            T::decode(&mut body, self.library_version()).map_err(|cause| malformed().about(cause))?;
        Ok((request, body.len()))
    }

    /// The library has no version 2 of the share calls, by which clients renew.
    fn library_version(&self) -> i16 {
        if matches!(self.key, ApiKey::ShareFetch | ApiKey::ShareAcknowledge) { 1 } else { self.version }
    }

    /// Without the flags that version 2 of the share calls adds. They tell nothing that the other fields do not.
    fn library_body(&self) -> Option<Bytes> {
        let (numbers, flags) = match self.key {
            ApiKey::ShareFetch if self.version >= 2 => (24, 2),
            ApiKey::ShareAcknowledge if self.version >= 2 => (4, 1),
            _ => return Some(self.body.clone()),
        };
        let mut walk = Walk::new(&self.body, self.version, true);
        [Field::Text, Field::Text, Field::Fixed(numbers)].iter().try_for_each(|field| walk.field(field))?;
        Some([&self.body[..self.body.len() - walk.rest.len()], walk.rest.get(flags..)?].concat().into())
    }

    /// Encodes an answer behind four bytes that [`finish`] fills with its length.
    fn frame<T: Encodable + HeaderVersion>(&self, answer: &T, version: i16) -> Result<BytesMut> {
        let header = ResponseHeader::default().with_correlation_id(self.correlation);
        let encoded = answer.compute_size(version).and_then(|size| {
            let mut frame = BytesMut::with_capacity(size + 16);
            frame.put_i32(0);
            header.encode(&mut frame, T::header_version(version))?;
            answer.encode(&mut frame, version).map(|()| frame)
        });
        encoded.map_err(|cause| {
            ErrorKind::Internal.because(format!("cannot encode the answer to {:?}: {cause}", self.key))
        })
    }
}

fn finish(mut frame: BytesMut) -> Bytes {
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    frame.freeze()
}

fn malformed() -> Error {
    Error::invalid("the request is not encoded correctly, or has too many elements")
}

pub fn text(text: impl Into<String>) -> StrBytes {
    StrBytes::from_string(text.into())
}
