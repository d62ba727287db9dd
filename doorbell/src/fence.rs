//! CPU fences for memory that a device reads.
//!
//! Rust's release fence emits nothing on x86, where ordinary stores are already ordered. Stores to
//! write-combined memory, such as VRAM seen through the PCIe BAR, are not, and need these.

/// Makes all earlier stores, write-combined ones too, visible before any later store.
#[inline(always)]
pub fn stores() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the instruction takes no operands and only orders memory accesses.
    unsafe {
        core::arch::asm!("sfence", options(nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst);
}

/// Completes all earlier loads and stores, write-combined ones too, before any later one.
#[inline(always)]
pub fn all() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the instruction takes no operands and only orders memory accesses.
    unsafe {
        core::arch::asm!("mfence", options(nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst);
}
