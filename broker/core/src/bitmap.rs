//! Any set of offsets, as roaring bitmaps.
//!
//! It is stored in pieces, so that a change rewrites a few hundred bytes however large the set is.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use bytes::Bytes;
use millrace_api::Offset;
use roaring::RoaringBitmap;

use crate::tables::{Changes, Key, StorageError, Tables};

pub const PIECE: u64 = 4096;

#[derive(Clone, Debug, Default)]
pub struct Bitmap {
    /// The bitmaps, keyed by `offset / PIECE`. None is empty.
    pieces: BTreeMap<u64, RoaringBitmap>,
    len: u64,
    dirty: BTreeSet<u64>,
}

impl Bitmap {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn contains(&self, offset: Offset) -> bool {
        let (piece, bit) = locate(offset);
        self.pieces.get(&piece).is_some_and(|bits| bits.contains(bit))
    }

    /// The members in `range`, in order.
    pub fn within(&self, range: Range<Offset>) -> impl Iterator<Item = Offset> {
        let (first, bit) = locate(range.start);
        let members = self.pieces.range(first..).flat_map(move |(&piece, bits)| {
            let bits = bits.range(if piece == first { bit } else { 0 }..);
            bits.map(move |bit| Offset(piece * PIECE + u64::from(bit)))
        });
        members.take_while(move |offset| *offset < range.end)
    }

    pub fn first(&self) -> Option<Offset> {
        self.within(Offset(0)..Offset(u64::MAX)).next()
    }

    /// The runs of members in `range`, in order.
    pub fn runs(&self, mut range: Range<Offset>) -> impl Iterator<Item = Range<Offset>> {
        std::iter::from_fn(move || {
            let start = self.within(range.clone()).next()?;
            range.start = self.first_absent(start..range.end);
            Some(start..range.start)
        })
    }

    /// The first offset of `range` that is not in the set, or its end.
    pub fn first_absent(&self, range: Range<Offset>) -> Offset {
        let mut at = range.start;
        while at < range.end {
            let (piece, bit) = locate(at);
            match self.pieces.get(&piece).and_then(|bits| bits.range(bit..).next_range()) {
                Some(run) if *run.start() == bit => at = Offset(piece * PIECE + u64::from(*run.end()) + 1),
                _ => break,
            }
        }
        at.min(range.end)
    }

    pub fn insert(&mut self, mut range: Range<Offset>) {
        while !range.is_empty() {
            let (piece, bit) = locate(range.start);
            let count = (range.end.0 - range.start.0).min(PIECE - u64::from(bit));
            let bits = self.pieces.entry(piece).or_default();
            self.len +=
                if count == 1 { bits.insert(bit).into() } else { bits.insert_range(bit..bit + count as u32) };
            self.dirty.insert(piece);
            range.start = range.start.plus(count);
        }
    }

    /// Returns how many members were removed.
    pub fn remove(&mut self, range: Range<Offset>) -> u64 {
        if range.is_empty() {
            return 0;
        }
        let ((first, from), (last, to), before) =
            (locate(range.start), locate(Offset(range.end.0 - 1)), self.len);
        let emptied = self.pieces.extract_if(first..=last, |&piece, bits| {
            let (from, to) =
                (if piece == first { from } else { 0 }, if piece == last { to } else { PIECE as u32 });
            let removed = if from == to { bits.remove(from).into() } else { bits.remove_range(from..=to) };
            if removed > 0 {
                self.len -= removed;
                self.dirty.insert(piece);
            }
            bits.is_empty()
        });
        emptied.for_each(drop);
        before - self.len
    }

    /// Makes this set the successor of `earlier`, whose stored pieces the next save overwrites or deletes.
    pub fn replacing(mut self, earlier: &Self) -> Self {
        self.dirty.extend(earlier.pieces.keys().chain(&earlier.dirty));
        self
    }

    /// An equal set that counts as unsaved, so that the next save writes all of it.
    pub fn copy(&self) -> Self {
        Self { dirty: self.pieces.keys().copied().collect(), ..self.clone() }
    }

    /// Writes the pieces that have changed, each below `prefix`.
    pub fn save(&mut self, prefix: impl Fn() -> Key, changes: &mut Changes) {
        for piece in std::mem::take(&mut self.dirty) {
            let key = prefix().number(piece);
            match self.pieces.get_mut(&piece) {
                Some(bits) => {
                    bits.optimize();
                    let mut bytes = Vec::with_capacity(bits.serialized_size());
                    bits.serialize_into(&mut bytes).expect("writing to memory succeeds");
                    changes.save(key, &Bytes::from(bytes));
                }
                None => changes.forget(key),
            }
        }
    }

    pub fn load(prefix: &Key, tables: &dyn Tables) -> Result<Self, StorageError> {
        let mut set = Self::default();
        for (key, bytes) in tables.load_all::<Bytes>(prefix)? {
            let bits = RoaringBitmap::deserialize_from(&bytes[..])
                .map_err(|error| StorageError::Damaged(format!("a bitmap: {error}")))?;
            set.len += bits.len();
            set.pieces.insert(Key::last_number(&key)?, bits);
        }
        Ok(set)
    }
}

fn locate(offset: Offset) -> (u64, u32) {
    (offset.0 / PIECE, (offset.0 % PIECE) as u32)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::tables::MemoryTables;

    fn range() -> impl Strategy<Value = Range<Offset>> {
        let start = prop_oneof![PIECE - 3..PIECE + 3, 0..3 * PIECE];
        (start, prop_oneof![0..3u64, 0..PIECE + 9])
            .prop_map(|(start, count)| Offset(start)..Offset(start + count))
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(48))]

        #[test]
        fn agrees_with_a_plain_set_across_restarts(
            steps in prop::collection::vec((any::<bool>(), range()), 1..12),
            asked in range(),
        ) {
            let (mut set, mut tables, mut model) = (Bitmap::default(), MemoryTables::default(), BTreeSet::new());
            for (inserts, range) in steps {
                if inserts {
                    model.extend((range.start.0..range.end.0).map(Offset));
                    set.insert(range);
                } else {
                    prop_assert_eq!(set.remove(range.clone()), model.extract_if(range, |_| true).count() as u64);
                }
                let mut changes = Changes::default();
                set.save(|| Key::new(b'k'), &mut changes);
                tables.write(changes);
            }
            for set in [Bitmap::load(&Key::new(b'k'), &tables).unwrap(), set] {
                prop_assert_eq!(set.len(), model.len() as u64);
                prop_assert!(set.within(asked.clone()).eq(model.range(asked.clone()).copied()));
            }
        }
    }
}
