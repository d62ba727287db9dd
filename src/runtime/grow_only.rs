//! A list that a launch can read without taking a lock.

use std::iter;
use std::sync::OnceLock;

/// A list from which nothing is ever removed. It is meant for a few elements.
pub(super) struct GrowOnly<T>(OnceLock<Box<(T, Self)>>);

impl<T> GrowOnly<T> {
    pub(super) const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub(super) fn push(&self, element: T) {
        let (mut end, mut node) = (self, Box::new((element, Self::new())));
        while let Err(refused) = end.0.set(node) {
            (end, node) = (&end.0.wait().1, refused);
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        iter::successors(self.0.get(), |node| node.1.0.get()).map(|node| &node.0)
    }
}
