//! A set of offsets that fills up from the bottom: a floor, and a bitmap above it.

use std::ops::Range;

use millrace_api::Offset;

use crate::{
    bitmap::Bitmap,
    tables::{Changes, Key, StorageError, Tables},
};

#[derive(Clone, Debug, Default)]
pub struct OffsetSet {
    /// The lowest offset that is not in the set.
    floor: Offset,
    saved_floor: Offset,
    above: Bitmap,
}

impl OffsetSet {
    pub fn len(&self) -> u64 {
        self.floor.0 + self.above.len()
    }

    pub fn contains(&self, offset: Offset) -> bool {
        offset < self.floor || self.above.contains(offset)
    }

    /// The first offset of `range` that is not in the set, or its end.
    pub fn first_absent(&self, range: Range<Offset>) -> Offset {
        self.above.first_absent(range.start.max(self.floor)..range.end)
    }

    /// The first offset of `range` that is in the set, or its end.
    pub fn first_present(&self, range: Range<Offset>) -> Offset {
        if range.start < self.floor {
            return range.start.min(range.end);
        }
        self.above.within(range.clone()).next().unwrap_or(range.end)
    }

    /// The runs of `range` that are not in the set.
    pub fn gaps(&self, mut range: Range<Offset>) -> impl Iterator<Item = Range<Offset>> {
        std::iter::from_fn(move || {
            let start = self.first_absent(range.clone());
            range.start = self.first_present(start..range.end);
            (start < range.end).then_some(start..range.start)
        })
    }

    pub fn insert(&mut self, range: Range<Offset>) {
        if range.start > self.floor {
            self.above.insert(range);
        } else if range.end > self.floor {
            self.floor = self.first_absent(range.end..Offset(u64::MAX));
            self.above.remove(Offset(0)..self.floor);
        }
    }

    /// Makes this set the successor of `earlier`, whose stored rows the next save overwrites or deletes.
    pub fn replacing(self, earlier: &Self) -> Self {
        Self { saved_floor: earlier.saved_floor, above: self.above.replacing(&earlier.above), ..self }
    }

    /// An equal set that counts as unsaved, so that the next save writes all of it.
    pub fn copy(&self) -> Self {
        Self { floor: self.floor, saved_floor: Offset(0), above: self.above.copy() }
    }

    /// Writes what has changed, below `prefix`.
    pub fn save(&mut self, prefix: impl Fn() -> Key, changes: &mut Changes) {
        if std::mem::replace(&mut self.saved_floor, self.floor) != self.floor {
            changes.save(prefix().bytes(b"f"), &self.floor);
        }
        self.above.save(|| prefix().bytes(b"p"), changes);
    }

    pub fn load(prefix: Key, tables: &dyn Tables) -> Result<Self, StorageError> {
        let floor = tables.load(&prefix.clone().bytes(b"f"))?.unwrap_or_default();
        Ok(Self { floor, saved_floor: floor, above: Bitmap::load(&prefix.bytes(b"p"), tables)? })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{bitmap::PIECE, tables::MemoryTables};

    const END: u64 = 4 * PIECE;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(48))]

        #[test]
        fn agrees_with_a_plain_list_across_restarts(
            inserts in prop::collection::vec((prop_oneof![0..3u64, 0..END], prop_oneof![0..3u64, 0..PIECE + 9]), 1..12),
            from in 0..END,
        ) {
            let (mut set, mut tables, mut model) = (OffsetSet::default(), MemoryTables::default(), vec![false; END as usize]);
            for (start, count) in inserts {
                let end = (start + count).min(END);
                set.insert(Offset(start)..Offset(end));
                model[start as usize..end as usize].fill(true);
                let mut changes = Changes::default();
                set.save(|| Key::new(b'k'), &mut changes);
                tables.write(changes);
            }
            let absent: Vec<u64> = (from..END).filter(|&o| !model[o as usize]).collect();
            for set in [OffsetSet::load(Key::new(b'k'), &tables).unwrap(), set] {
                prop_assert_eq!(set.len(), model.iter().filter(|&&present| present).count() as u64);
                prop_assert_eq!(set.contains(Offset(from)), model[from as usize]);
                let gaps = set.gaps(Offset(from)..Offset(END)).flat_map(|gap| gap.start.0..gap.end.0);
                prop_assert_eq!(&gaps.collect::<Vec<_>>(), &absent);
            }
        }
    }
}
