//! Which imported pages the GPU sees at their CPU addresses.

use crate::fork::PerProcess;
use crate::{Result, lock};
use std::ops::Range;
use std::sync::Mutex;

type Claims = Mutex<Vec<Range<usize>>>;

/// A claim on the GPU addresses that equal some imported pages' CPU addresses.
#[derive(Debug)]
pub(crate) struct InPlace {
    claims: &'static Claims,
    pages: Range<usize>,
}

impl InPlace {
    /// `None` if another import has one of the pages.
    pub(crate) fn claim(pages: &Range<usize>) -> Result<Option<Self>> {
        static CLAIMS: PerProcess<Claims> = PerProcess::new();
        let claims = CLAIMS.get()?;
        let mut taken = lock(claims);
        let free = taken
            .iter()
            .all(|other| other.end <= pages.start || pages.end <= other.start);
        Ok(free.then(|| {
            taken.push(pages.clone());
            Self {
                claims,
                pages: pages.clone(),
            }
        }))
    }
}

impl Drop for InPlace {
    fn drop(&mut self) {
        lock(self.claims).retain(|pages| *pages != self.pages);
    }
}
