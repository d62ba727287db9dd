//! The greatest value that has been put on any cell of a range.

use std::iter;
use std::ops::Range;

/// A segment tree. Node 1 spans every cell, and node `n` has the halves `2n` and `2n + 1`.
pub(super) struct Latest<T> {
    /// For each node, the greatest value that was put on all of its cells at once.
    on_all: Vec<Option<T>>,
    /// For each node, the greatest value that was put on it or on a node below it.
    on_any: Vec<Option<T>>,
}

impl<T: Copy + Ord> Latest<T> {
    pub(super) fn new(cells: usize) -> Self {
        let nodes = vec![None; 2 * cells.next_power_of_two()];
        Self {
            on_all: nodes.clone(),
            on_any: nodes,
        }
    }

    pub(super) fn raise(&mut self, cells: Range<usize>, value: T) {
        for (node, is_inside) in self.nodes(cells) {
            self.on_any[node] = self.on_any[node].max(Some(value));
            if is_inside {
                self.on_all[node] = self.on_all[node].max(Some(value));
            }
        }
    }

    pub(super) fn within(&self, cells: Range<usize>) -> Option<T> {
        let values = self.nodes(cells).map(|(node, is_inside)| match is_inside {
            true => self.on_any[node],
            false => self.on_all[node],
        });
        values.max().flatten()
    }

    /// The nodes that make up `cells`, with `true`; and those above its two ends, with `false`.
    fn nodes(&self, cells: Range<usize>) -> impl Iterator<Item = (usize, bool)> + use<T> {
        let leaves = self.on_all.len() / 2;
        let (start, end) = (leaves + cells.start, leaves + cells.end);
        let halve = |&(start, end): &(usize, usize)| Some((start.div_ceil(2), end / 2));
        let levels = iter::successors(Some((start, end)), halve);
        let inside = (levels.take_while(|(start, end)| start < end))
            .flat_map(|(start, end)| [(start % 2 == 1, start), (end % 2 == 1, end - 1)])
            .filter_map(|(lacks_sibling, node)| lacks_sibling.then_some((node, true)));
        let height = if cells.is_empty() { 0 } else { leaves.ilog2() };
        let above = (1..=height).flat_map(move |up| [start >> up, (end - 1) >> up]);
        inside.chain(above.map(|node| (node, false)))
    }
}
