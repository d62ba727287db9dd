//! What each arithmetic opcode means. The mnemonics are LLVM's, and a test holds each to its number.

mod scalar;
mod vector;

pub(crate) use scalar::scalar;
pub(crate) use vector::vector;

use crate::wave::signed;

/// The low `count` bits.
fn ones(count: u32) -> u64 {
    1u64.checked_shl(count).map_or(u64::MAX, |bit| bit - 1)
}

/// The low `count` bits of `value`, sign-extended.
fn extend(value: i64, count: u32) -> i64 {
    if count == 0 {
        0
    } else {
        signed(value as u64, count.min(64))
    }
}

/// A bit's position, or all ones if there was no such bit.
fn found(position: u32, width: u32) -> u32 {
    if position == width {
        u32::MAX
    } else {
        position
    }
}

fn add_carrying(a: u32, b: u32, carry: bool) -> (u32, bool) {
    let sum = u64::from(a) + u64::from(b) + u64::from(carry);
    (sum as u32, sum >> 32 != 0)
}

fn sub_borrowing(a: u32, b: u32, borrow: bool) -> (u32, bool) {
    let difference = i64::from(a) - i64::from(b) - i64::from(borrow);
    (difference as u32, difference < 0)
}

fn high_product(a: impl Into<i64>, b: impl Into<i64>) -> u32 {
    (a.into().wrapping_mul(b.into()) >> 32) as u32
}
