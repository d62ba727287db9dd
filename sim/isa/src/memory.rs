//! What a kernel sees of memory.

use crate::wave::{Result as Step, Trouble};

/// Whether an access may be served by the GPU's caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    /// An ordinary access: a load may be stale, and a store may stay unseen until a release.
    Cached,
    /// The instruction asks for the current value (`glc`, `sc0` or `sc1`): atomic or volatile.
    Coherent,
}

/// The GPU's address space. Any access may be unaligned, and may be refused.
///
/// Neighbouring lanes are merged, so one access can be up to 1 KiB and cross a page.
pub trait Memory {
    /// Why an access was refused; handed back in [`Stop::Fault`](crate::Stop::Fault).
    type Fault;

    /// Reads one word of machine code.
    fn fetch(&mut self, address: u64) -> Result<u32, Self::Fault>;

    /// Reads data.
    fn load(&mut self, address: u64, into: &mut [u8], caching: Caching) -> Result<(), Self::Fault>;

    /// Writes data.
    fn store(&mut self, address: u64, from: &[u8], caching: Caching) -> Result<(), Self::Fault>;

    /// Atomically replaces the aligned `size`-byte (4 or 8) integer at `address` by the low bytes
    /// of `update(old)`, and returns `old`. `update` may be called more than once.
    fn atomic(
        &mut self,
        address: u64,
        size: usize,
        update: &dyn Fn(u64) -> u64,
    ) -> Result<u64, Self::Fault>;

    /// The kernel asks for cached stores to be written back (`buffer_wbl2`, `s_dcache_wb`).
    fn write_back(&mut self) {}

    /// The kernel asks for cached data to be dropped (`buffer_inv`, `s_dcache_inv` and the like).
    fn invalidate(&mut self) {}

    /// The GPU's clock, for `s_memtime` and `s_memrealtime`.
    fn clock(&mut self) -> u64;
}

/// Any [`Memory`] as one type, so that the interpreter is compiled once. It keeps the fault.
pub(crate) struct Port<'a, M: Memory>(pub(crate) &'a mut M, pub(crate) Option<M::Fault>);

impl<M: Memory> Port<'_, M> {
    fn keep<T>(&mut self, access: impl FnOnce(&mut M) -> Result<T, M::Fault>) -> Step<T> {
        access(self.0).map_err(|fault| {
            self.1 = Some(fault);
            Trouble::Fault
        })
    }
}

impl<M: Memory> Memory for Port<'_, M> {
    type Fault = Trouble;

    fn fetch(&mut self, address: u64) -> Step<u32> {
        self.keep(|memory| memory.fetch(address))
    }

    fn load(&mut self, address: u64, into: &mut [u8], caching: Caching) -> Step {
        self.keep(|memory| memory.load(address, into, caching))
    }

    fn store(&mut self, address: u64, from: &[u8], caching: Caching) -> Step {
        self.keep(|memory| memory.store(address, from, caching))
    }

    fn atomic(&mut self, address: u64, size: usize, update: &dyn Fn(u64) -> u64) -> Step<u64> {
        self.keep(|memory| memory.atomic(address, size, update))
    }

    fn write_back(&mut self) {
        self.0.write_back();
    }

    fn invalidate(&mut self) {
        self.0.invalidate();
    }

    fn clock(&mut self) -> u64 {
        self.0.clock()
    }
}

/// The integer in up to eight bytes.
pub(crate) fn little_endian(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rfold(0, |value, &byte| value << 8 | u64::from(byte))
}
