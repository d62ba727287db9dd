//! The record that a buffer, or code, keeps of the work that uses it.

use crate::shim::{AtomicU64, LANES, Ordering, store_max};
use core::{array, fmt, iter};

/// The words in a set of lanes.
const WORDS: usize = LANES.div_ceil(64);

/// A queue's column in every [`Uses`]. A later queue may take over the lane of an ended one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane(u16);

impl Lane {
    /// How many lanes there are. A later version may have more.
    pub const COUNT: usize = LANES;

    /// Every lane.
    pub fn all() -> impl ExactSizeIterator<Item = Self> {
        (0..LANES as u16).map(Self)
    }

    /// The lane's position in [`all`](Self::all).
    pub const fn index(self) -> usize {
        // The remainder changes nothing, but spares callers a bounds check.
        self.0 as usize % LANES
    }
}

/// A point in a lane's history. Stamps keep growing from one of its queues to the next, so what an
/// ended queue left behind simply reads as finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stamp(u64);

impl Stamp {
    /// Before any work.
    pub const NEVER: Self = Self(0);

    /// Wraps a raw stamp.
    pub const fn new(stamp: u64) -> Self {
        Self(stamp)
    }

    /// The raw stamp.
    pub const fn get(self) -> u64 {
        self.0
    }
}

/// What a user does to a resource. Two uses conflict unless both only read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Access {
    /// It reads.
    Read,
    /// It writes, and may read.
    Write,
}

/// A resource's last use, and last write, on each lane.
#[repr(C)]
pub struct Uses {
    /// A bit for each lane that has ever recorded a use.
    lanes: [AtomicU64; WORDS],
    last: [Last; LANES],
}

struct Last {
    any: AtomicU64,
    write: AtomicU64,
}

impl Uses {
    /// The record of a resource that nothing has used.
    pub fn new() -> Self {
        Self {
            lanes: array::from_fn(|_| AtomicU64::new(0)),
            last: array::from_fn(|_| Last {
                any: AtomicU64::new(0),
                write: AtomicU64::new(0),
            }),
        }
    }

    /// Records a use by the only thread that submits on `lane`. After the lane's first use this
    /// takes no locked instruction.
    #[inline(always)]
    pub fn record_exclusive(&self, lane: Lane, stamp: Stamp, access: Access) {
        self.record(lane, access, |last| last.store(stamp.0, Ordering::Release));
    }

    /// Records a use by one of several threads that submit on `lane`.
    #[inline(always)]
    pub fn record_shared(&self, lane: Lane, stamp: Stamp, access: Access) {
        self.record(lane, access, |last| {
            store_max(last, stamp.0, Ordering::Release);
        });
    }

    /// Whether any lane but `lane` has ever recorded a use.
    #[inline(always)]
    pub fn used_beyond(&self, lane: Lane) -> bool {
        // Every launch asks, and looking the masks up is quicker than working them out.
        const OTHERS: [[u64; WORDS]; LANES] = {
            let (mut masks, mut lane) = ([[!0; WORDS]; LANES], 0);
            while lane < LANES {
                let (word, bit) = Uses::position(Lane(lane as u16));
                masks[lane][word] = !bit;
                lane += 1;
            }
            masks
        };
        let words = self.lanes.iter().zip(OTHERS[lane.index()]);
        words.fold(0, |seen, (word, mask)| {
            seen | word.load(Ordering::Relaxed) & mask
        }) != 0
    }

    /// For each lane, the latest use that conflicts with `access`. It, and all that came before it
    /// on that lane, must finish first.
    pub fn conflicts(&self, access: Access) -> impl Iterator<Item = (Lane, Stamp)> {
        let lanes = self.lanes.iter().zip((0..).step_by(64));
        let lanes = lanes.flat_map(|(word, base)| {
            set_bits(word.load(Ordering::Relaxed)).map(move |bit| Lane(base + bit))
        });
        lanes.filter_map(move |lane| {
            let last = &self.last[lane.index()];
            let last = match access {
                Access::Read => &last.write,
                Access::Write => &last.any,
            };
            let stamp = Stamp(last.load(Ordering::Acquire));
            (stamp != Stamp::NEVER).then_some((lane, stamp))
        })
    }

    #[inline(always)]
    fn record(&self, lane: Lane, access: Access, raise: impl Fn(&AtomicU64)) {
        let (word, bit) = Self::position(lane);
        if self.lanes[word].load(Ordering::Relaxed) & bit == 0 {
            self.lanes[word].fetch_or(bit, Ordering::Relaxed);
        }
        let last = &self.last[lane.index()];
        raise(&last.any);
        if access == Access::Write {
            raise(&last.write);
        }
    }

    #[inline(always)]
    const fn position(lane: Lane) -> (usize, u64) {
        (lane.index() / 64, 1 << (lane.index() % 64))
    }
}

fn set_bits(mut word: u64) -> impl Iterator<Item = u16> {
    iter::from_fn(move || {
        let lowest = (word != 0).then(|| word.trailing_zeros() as u16)?;
        word &= word - 1;
        Some(lowest)
    })
}

impl Default for Uses {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Uses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map()
            .entries(self.conflicts(Access::Write))
            .finish()
    }
}
