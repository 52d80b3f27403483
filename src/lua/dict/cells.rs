//! Allocates a dictionary's memory as chains of equal cells, so that free room is never too fragmented to use.
//!
//! Cells are numbered from 1, and each starts with the number of the next in its chain, or 0. Cell 0 is the
//! allocator's own. All zeros there means that every cell is free.

pub const CELL: usize = 64;
/// What a cell holds besides its link.
pub const DATA: usize = CELL - 4;

pub type Cell = u32;
pub const NONE: Cell = 0;

/// The offset of a 32-bit word in a cell.
#[derive(Clone, Copy)]
pub struct Word(pub usize);

const LINK: Word = Word(0);
/// In cell 0: the chain of freed cells, the last cell that was ever used, and how many are in use.
const FREED: Word = Word(4);
const HIGHEST: Word = Word(8);
const USED: Word = Word(12);

pub struct Cells<'a>(&'a mut [[u8; CELL]]);

impl<'a> Cells<'a> {
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self(bytes.as_chunks_mut().0)
    }

    pub fn clear(&mut self) {
        self.0[0].fill(0);
    }

    pub fn total(&self) -> usize {
        self.0.len() - 1
    }

    pub fn available(&self) -> usize {
        self.total() - self.get(0, USED) as usize
    }

    pub fn get(&self, cell: Cell, Word(at): Word) -> u32 {
        u32::from_ne_bytes(*self.0[cell as usize][at..].first_chunk().expect("a word lies within its cell"))
    }

    pub fn set(&mut self, cell: Cell, Word(at): Word, value: u32) {
        self.0[cell as usize][at..at + 4].copy_from_slice(&value.to_ne_bytes());
    }

    /// Two words as one number.
    pub fn get_wide(&self, cell: Cell, Word(at): Word) -> u64 {
        u64::from(self.get(cell, Word(at))) | u64::from(self.get(cell, Word(at + 4))) << 32
    }

    pub fn set_wide(&mut self, cell: Cell, Word(at): Word, value: u64) {
        self.set(cell, Word(at), value as u32);
        self.set(cell, Word(at + 4), (value >> 32) as u32);
    }

    /// A chain with zeros up to the offset `start` of its first cell, and then `parts`. There must be room.
    pub fn allocate(&mut self, start: usize, parts: [&[u8]; 2]) -> Cell {
        let first = self.take();
        let (mut last, mut at) = (first, start);
        for mut part in parts {
            while !part.is_empty() {
                if at == CELL {
                    let next = self.take();
                    self.set(last, LINK, next);
                    (last, at) = (next, CELL - DATA);
                }
                let (piece, rest) = part.split_at(part.len().min(CELL - at));
                self.0[last as usize][at..at + piece.len()].copy_from_slice(piece);
                (part, at) = (rest, at + piece.len());
            }
        }
        first
    }

    fn take(&mut self) -> Cell {
        let mut cell = self.get(0, FREED);
        if cell == NONE {
            cell = self.get(0, HIGHEST) + 1;
            self.set(0, HIGHEST, cell);
        } else {
            self.set(0, FREED, self.get(cell, LINK));
        }
        self.set(0, USED, self.get(0, USED) + 1);
        self.0[cell as usize].fill(0);
        cell
    }

    pub fn free(&mut self, mut chain: Cell) {
        while chain != NONE {
            let next = self.get(chain, LINK);
            self.set(chain, LINK, self.get(0, FREED));
            self.set(0, FREED, chain);
            self.set(0, USED, self.get(0, USED) - 1);
            chain = next;
        }
    }

    /// `length` bytes of a chain, in pieces. `start` counts from the start of its first cell, and skips later links.
    pub fn read(&self, mut cell: Cell, mut start: usize, mut length: usize) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || {
            if length == 0 {
                return None;
            }
            while start >= CELL {
                (cell, start) = (self.get(cell, LINK), start - DATA);
            }
            let piece = &self.0[cell as usize][start..CELL.min(start + length)];
            (start, length) = (start + piece.len(), length - piece.len());
            Some(piece)
        })
    }
}

/// How many cells `allocate` takes for `length` bytes from `start`.
pub fn needed(start: usize, length: usize) -> usize {
    (start - (CELL - DATA) + length).div_ceil(DATA)
}
