//! mimalloc, behind a few freed blocks of each small size that a worker uses again first.
//!
//! mimalloc takes a freed block back only when the rest of its page is used up. By then the block has left the
//! processor's cache, so each of a request's dozen allocations would start with a miss.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr;

use mimalloc::MiMalloc;

/// Sizes are rounded up to a multiple of this, which is also the blocks' alignment.
const STEP: usize = 16;
/// Above `MAX_FINE` the step is this. mimalloc rounds up by as much, or more.
const COARSE_STEP: usize = 128;
const MAX_FINE: usize = 512;
const MAX_SMALL: usize = 4096;
const CLASSES: usize = MAX_FINE / STEP + (MAX_SMALL - MAX_FINE) / COARSE_STEP;
/// Of each size. That bounds what a thread keeps to half a MiB.
const MAX_SPARE: usize = 7;

/// Spare blocks of one size.
struct Stack {
    blocks: [Cell<*mut u8>; MAX_SPARE],
    count: Cell<u8>,
    /// The most that it may hold.
    capacity: Cell<u8>,
}

impl Stack {
    const fn new() -> Self {
        Self { blocks: [const { Cell::new(ptr::null_mut()) }; MAX_SPARE], count: Cell::new(0), capacity: Cell::new(0) }
    }

    #[inline(always)]
    fn pop(&self) -> Option<*mut u8> {
        let block = self.blocks.get(usize::from(self.count.get()).wrapping_sub(1))?.get();
        self.count.update(|count| count - 1);
        Some(block)
    }

    /// False if it is full.
    #[inline(always)]
    fn push(&self, block: *mut u8) -> bool {
        let has_room = self.count.get() < self.capacity.get();
        if has_room {
            self.blocks[usize::from(self.count.get())].set(block);
            self.count.update(|count| count + 1);
        }
        has_room
    }
}

thread_local! {
    static SPARE: [Stack; CLASSES] = const { [const { Stack::new() }; CLASSES] };
}

pub struct Allocator;

impl Allocator {
    /// For a thread that lasts as long as its process: its spare blocks are never given back.
    pub fn keep_spare_blocks() {
        SPARE.with(|stacks| stacks.iter().for_each(|stack| stack.capacity.set(MAX_SPARE as u8)));
    }
}

/// The index of a block's stack, and the layout of all blocks there. Any other block has no stack, and its own layout.
#[inline(always)]
fn class(layout: Layout) -> (usize, Layout) {
    if !is_small(layout) {
        return (usize::MAX, layout);
    }
    let size = layout.size().next_multiple_of(if layout.size() <= MAX_FINE { STEP } else { COARSE_STEP });
    let steps = size.min(MAX_FINE) / STEP + size.saturating_sub(MAX_FINE) / COARSE_STEP;
    (steps - 1, Layout::from_size_align(size, STEP).expect("it is small"))
}

#[inline(always)]
fn is_small(layout: Layout) -> bool {
    (1..=MAX_SMALL).contains(&layout.size()) && layout.align() <= STEP
}

// SAFETY: every block comes from mimalloc, and a small one has the layout of its class. A spare block is on one
// thread's stack, and is not in use.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (index, layout) = class(layout);
        // SAFETY: the layout is not empty.
        SPARE.with(|stacks| stacks.get(index)?.pop()).unwrap_or_else(|| unsafe { MiMalloc.alloc(layout) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (index, layout) = class(layout);
        if !SPARE.with(|stacks| stacks.get(index).is_some_and(|stack| stack.push(block))) {
            // SAFETY: mimalloc gave the block for this layout.
            unsafe { MiMalloc.dealloc(block, layout) }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout is not empty.
        unsafe { MiMalloc.alloc_zeroed(class(layout).1) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the block, its layout and the new size.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(size, layout.align());
            if !is_small(layout) && !is_small(new_layout) {
                return MiMalloc.realloc(block, layout, size);
            }
            let moved = self.alloc(new_layout);
            if !moved.is_null() {
                ptr::copy_nonoverlapping(block, moved, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn each_stack_holds_blocks_of_one_size_that_is_enough() {
        let mut sizes = [None; CLASSES];
        for size in 1..=MAX_SMALL {
            let (index, layout) = class(Layout::array::<u8>(size).unwrap());
            assert!(layout.size() >= size && *sizes[index].get_or_insert(layout.size()) == layout.size(), "{size}");
        }
        assert!(MAX_SPARE * sizes.into_iter().map(Option::unwrap).sum::<usize>() <= 512 * 1024);
    }

    #[test]
    fn blocks_are_aligned_and_keep_their_bytes_however_they_are_reused() {
        Allocator::keep_spare_blocks();
        let (mut random, mut live) = (StdRng::seed_from_u64(1), Vec::<(*mut u8, Layout, u8)>::new());
        for round in 0..20_000 {
            let size = [1, MAX_FINE - STEP, MAX_FINE + COARSE_STEP - STEP, MAX_SMALL - STEP][random.random_range(0..4)]
                + random.random_range(0..2 * STEP);
            // SAFETY: each block is used within its layout, and given back once.
            unsafe {
                if live.len() > random.random_range(0..60) {
                    let (mut block, mut layout, fill) = live.swap_remove(random.random_range(0..live.len()));
                    let mut kept = layout.size();
                    if random.random() {
                        (block, kept) = (Allocator.realloc(block, layout, size), kept.min(size));
                        layout = Layout::from_size_align(size, layout.align()).unwrap();
                    }
                    assert!(block.addr().is_multiple_of(layout.align()));
                    assert_eq!(std::slice::from_raw_parts(block, kept), vec![fill; kept]);
                    Allocator.dealloc(block, layout);
                } else {
                    let layout = Layout::from_size_align(size, 1 << random.random_range(0..7)).unwrap();
                    let block = if round % 4 == 0 { Allocator.alloc_zeroed(layout) } else { Allocator.alloc(layout) };
                    assert!(round % 4 != 0 || std::slice::from_raw_parts(block, size) == vec![0; size]);
                    block.write_bytes(round as u8, size);
                    live.push((block, layout, round as u8));
                }
            }
        }
    }
}
