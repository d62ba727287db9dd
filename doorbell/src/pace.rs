//! Waiting for a word to change: polling at first, then napping for longer and longer.

use crate::shim::POLLS;
use core::hint;
use core::time::Duration;

/// The rhythm of a wait. Every waiting loop of the `aql` crates is [`Pace::wait_until`].
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// How long to poll before the first nap.
    pub poll_time: Duration,
    /// A nap lasts the time waited so far divided by this, which bounds the share of a wait that
    /// oversleeping can cost.
    pub nap_divisor: u32,
    /// The least that a nap lasts.
    pub shortest_nap: Duration,
    /// The most that a nap lasts.
    pub longest_nap: Duration,
}

impl Pace {
    /// How long to nap, having waited for `waited`.
    pub fn nap(&self, waited: Duration) -> Duration {
        (waited / self.nap_divisor).clamp(self.shortest_nap, self.longest_nap)
    }

    /// Polls until `ready`, or until `pause` fails.
    ///
    /// `waited` reads the clock, and is not called at all if the wait is short. `pause` runs after
    /// each round of polls. It is given the time waited, the nap that it should now take if any, and
    /// `ready`, so that it can look once more after asking to be woken.
    #[inline]
    pub fn wait_until<E>(
        &self,
        mut ready: impl FnMut() -> bool,
        mut waited: impl FnMut() -> Duration,
        mut pause: impl FnMut(Duration, Option<Duration>, &mut dyn FnMut() -> bool) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut polls = POLLS;
        loop {
            for _ in 0..polls {
                if ready() {
                    return Ok(());
                }
                hint::spin_loop();
            }
            let waited = waited();
            let nap = (waited >= self.poll_time).then(|| self.nap(waited));
            if nap.is_some() {
                polls = 1;
            }
            pause(waited, nap, &mut ready)?;
        }
    }
}
