//! Cuts the objects out of a list while it arrives.
//!
//! In protobuf, a list is a magic number, then an envelope whose field 2 holds the list's metadata
//! and its items. Every field of both is length-delimited, so each item can be handed over once
//! its bytes are there, and no more than a few are held however long the list is. JSON is cut
//! when it is complete.

use bytes::{Buf, BytesMut};
use moorage_model::object::{DecodeError, Encoded};
use moorage_model::wire::ListMeta;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::encoding::{Encoding, MAGIC};

const CONTENTS: u32 = 2;
const METADATA: u32 = 1;
const ITEM: u32 = 2;
/// A key and a length are each a varint.
const LONGEST_HEAD: usize = 20;
const NOT_A_LIST: DecodeError = DecodeError::Encoding("a whole list in Kubernetes' protobuf");

#[derive(Deserialize)]
struct JsonList<'a> {
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    Json,
    Magic,
    Envelope,
    /// With so many bytes of the list to come.
    Contents(usize),
}

pub(super) struct ListDecoder {
    position: Position,
    /// What has arrived and is not cut yet.
    pub buffer: BytesMut,
    metadata: ListMeta,
}

impl ListDecoder {
    pub fn new(encoding: Encoding) -> Self {
        let position = match encoding {
            Encoding::Protobuf => Position::Magic,
            Encoding::Json => Position::Json,
        };
        Self { position, buffer: BytesMut::new(), metadata: ListMeta::default() }
    }

    /// The objects that are complete by now.
    pub fn cut(&mut self) -> Result<Vec<Encoded>, DecodeError> {
        let mut objects = Vec::new();
        if self.position == Position::Magic && self.buffer.len() >= MAGIC.len() {
            if self.buffer.split_to(MAGIC.len()) != MAGIC {
                return Err(NOT_A_LIST);
            }
            self.position = Position::Envelope;
        }
        while matches!(self.position, Position::Envelope | Position::Contents(1..))
            && let Some((field, head, length)) = self.head()?
        {
            if self.position == Position::Envelope && field == CONTENTS {
                self.buffer.advance(head);
                self.position = Position::Contents(length);
                continue;
            }
            if self.buffer.len() - head < length {
                break;
            }
            self.buffer.advance(head);
            let value = self.buffer.split_to(length).freeze();
            if let Position::Contents(left) = &mut self.position {
                *left = left.checked_sub(head + length).ok_or(NOT_A_LIST)?;
                match field {
                    METADATA => self.metadata = ListMeta::decode(value)?,
                    ITEM => objects.push(Encoded::Protobuf(value)),
                    _ => {}
                }
            }
        }
        Ok(objects)
    }

    /// The last objects and the metadata, once nothing more will arrive. A list that stops short
    /// is an error, or the objects that it lacks would count as deleted.
    pub fn finish(&mut self) -> Result<(Vec<Encoded>, ListMeta), DecodeError> {
        let objects = self.cut()?;
        match self.position {
            Position::Contents(0) => Ok((objects, std::mem::take(&mut self.metadata))),
            Position::Json => {
                let bytes = self.buffer.split().freeze();
                let list: JsonList = serde_json::from_slice(&bytes)?;
                let cut = |item: &RawValue| Encoded::Json(bytes.slice_ref(item.get().as_bytes()));
                Ok((list.items.into_iter().flatten().map(cut).collect(), list.metadata))
            }
            _ => Err(NOT_A_LIST),
        }
    }

    /// The next field's number, the size of its head and that of its value, if its head is here.
    fn head(&self) -> Result<Option<(u32, usize, usize)>, DecodeError> {
        let mut rest = &self.buffer[..];
        match decode_key(&mut rest).and_then(|key| Ok((key, decode_varint(&mut rest)?))) {
            Ok(((field, WireType::LengthDelimited), length)) => {
                let length = length.try_into().map_err(|_| NOT_A_LIST)?;
                Ok(Some((field, self.buffer.len() - rest.len(), length)))
            }
            Err(_) if self.buffer.len() < LONGEST_HEAD => Ok(None),
            _ => Err(NOT_A_LIST),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(number: u32, value: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        prost::encoding::bytes::encode(number, &value.to_vec(), &mut bytes);
        bytes
    }

    fn metadata() -> ListMeta {
        ListMeta { resource_version: "7".into(), r#continue: "next".into() }
    }

    /// As far as the end of its contents.
    fn list(items: &[Vec<u8>]) -> Vec<u8> {
        let mut contents = field(METADATA, &metadata().encode_to_vec());
        contents.extend(items.iter().flat_map(|item| field(ITEM, item)));
        [MAGIC, &field(1, b"its kind"), &field(CONTENTS, &contents)].concat()
    }

    fn read(
        encoding: Encoding,
        body: &[u8],
        piece: usize,
    ) -> Result<(Vec<Vec<u8>>, ListMeta), DecodeError> {
        let (mut decoder, mut objects) = (ListDecoder::new(encoding), Vec::new());
        for piece in body.chunks(piece) {
            decoder.buffer.extend_from_slice(piece);
            objects.extend(decoder.cut()?);
        }
        let (last, metadata) = decoder.finish()?;
        let bytes = |(Encoded::Protobuf(bytes) | Encoded::Json(bytes))| bytes.to_vec();
        Ok((objects.into_iter().chain(last).map(bytes).collect(), metadata))
    }

    #[test]
    fn a_list_reads_the_same_in_pieces_of_any_size() {
        for items in [vec![], vec![vec![1; 3], vec![], vec![0xff; 300]]] {
            let body = [list(&items), field(3, b""), field(4, b"")].concat();
            for piece in 1..=body.len() {
                let found = read(Encoding::Protobuf, &body, piece).unwrap();
                assert_eq!(found, (items.clone(), metadata()), "{piece} bytes at a time");
            }
        }
        let json = br#"{"items":[{},[1]],"metadata":{"resourceVersion":"7","continue":"next"}}"#;
        let items = vec![b"{}".to_vec(), b"[1]".to_vec()];
        assert_eq!(read(Encoding::Json, json, 5).unwrap(), (items, metadata()));
    }

    #[test]
    fn a_list_that_stops_short_anywhere_is_an_error() {
        let body = list(&[vec![1; 3], vec![2; 200]]);
        for end in 0..body.len() {
            assert!(read(Encoding::Protobuf, &body[..end], 16).is_err(), "{end} bytes");
        }
    }

    #[test]
    fn what_is_no_list_is_an_error() {
        let overrun = [MAGIC, &[0x12, 2], &field(ITEM, b"too long")].concat();
        for body in [b"<html>".to_vec(), [MAGIC, &[0xff; 40]].concat(), overrun] {
            assert!(read(Encoding::Protobuf, &body, 64).is_err(), "{body:?}");
        }
    }
}
