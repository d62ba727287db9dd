//! What a kernel sees of memory.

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
