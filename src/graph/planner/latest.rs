//! The greatest value that has been put on any cell of a range.

use std::ops::Range;

/// A segment tree. Node 1 spans every cell, and node `n` has the halves `2n` and `2n + 1`.
pub(super) struct Latest<T>(Vec<Node<T>>);

#[derive(Clone, Copy)]
struct Node<T> {
    /// The greatest value that was put on all of its cells at once.
    on_all: Option<T>,
    /// The greatest value that was put on it or on a node below it.
    on_any: Option<T>,
}

impl<T: Copy + Ord> Latest<T> {
    pub(super) fn new(cells: usize) -> Self {
        let (on_all, on_any) = (None, None);
        Self(vec![Node { on_all, on_any }; 2 * cells.next_power_of_two()])
    }

    pub(super) fn raise(&mut self, cells: Range<usize>, value: T) {
        visit(self.0.len() / 2, cells, |node, is_inside| {
            let Node { on_all, on_any } = &mut self.0[node];
            *on_any = Some(value).max(*on_any);
            if is_inside {
                *on_all = Some(value).max(*on_all);
            }
        });
    }

    pub(super) fn within(&self, cells: Range<usize>) -> Option<T> {
        let mut greatest = None;
        visit(self.0.len() / 2, cells, |node, is_inside| {
            let Node { on_all, on_any } = self.0[node];
            greatest = greatest.max(if is_inside { on_any } else { on_all });
        });
        greatest
    }
}

/// Passes `each` the nodes that make up `cells`, with `true`; and those above its two ends, with `false`.
fn visit(leaves: usize, cells: Range<usize>, mut each: impl FnMut(usize, bool)) {
    if cells.is_empty() {
        return;
    }
    let (mut start, mut end) = (leaves + cells.start, leaves + cells.end);
    for up in 1..=leaves.ilog2() {
        each(start >> up, false);
        each((end - 1) >> up, false);
    }
    while start < end {
        if start % 2 == 1 {
            each(start, true);
        }
        if end % 2 == 1 {
            each(end - 1, true);
        }
        (start, end) = (start.div_ceil(2), end / 2);
    }
}
