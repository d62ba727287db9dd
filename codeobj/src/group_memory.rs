//! Telling from its machine code that a kernel uses group memory.
//!
//! Triton's kernels have only dynamic group memory, and nothing in their metadata says so.

use crate::processor::Processor;

/// The top six bits of a data share instruction.
const DATA_SHARE: u32 = 0b11_0110;

/// `ds_read_*` of 8 to 128 bits, whose numbers are the same from gfx9 to gfx12. The instructions
/// that only exchange values between lanes have this encoding too, and need no memory.
const READS: [u8; 12] = [54, 55, 56, 57, 58, 59, 60, 118, 119, 120, 254, 255];

/// Whether any word of `code` looks like a read of group memory. Instructions are not told from
/// the constants between them, of which about one in 1,400 would look so if they were random.
pub(crate) fn is_read_by(code: &[u8], processor: Processor) -> bool {
    let opcode_shift = if processor.is_gfx9() { 17 } else { 18 };
    let (words, _) = code.as_chunks();
    let mut words = words.iter().copied().map(u32::from_le_bytes);
    words.any(|word| word >> 26 == DATA_SHARE && READS.contains(&((word >> opcode_shift) as u8)))
}
