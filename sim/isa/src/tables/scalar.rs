//! Scalar arithmetic.

use super::{add_carrying, extend, found, high_product, ones, sub_borrowing};
use crate::operation::table;

/// A result, and SCC set if it is not zero.
fn tested<T: Copy + Default + PartialEq>(value: T) -> (T, bool) {
    (value, value != T::default())
}

/// The width of the field that `s_bfe` extracts.
fn width(operand: u32) -> u32 {
    operand >> 16 & 0x7F
}

fn shift_add(a: u32, shift: u32, b: u32) -> (u32, bool) {
    let sum = (u64::from(a) << shift) + u64::from(b);
    (sum as u32, sum >> 32 != 0)
}

table! {
    /// SOP2 by its opcode, SOP1 from 0x100 and SOPC from 0x200.
    scalar:
    0x000 s_add_u32(a: u32, b: u32) -> (u32, bool) = a.overflowing_add(b);
    0x001 s_sub_u32(a: u32, b: u32) -> (u32, bool) = a.overflowing_sub(b);
    0x002 s_add_i32(a: i32, b: i32) -> (i32, bool) = a.overflowing_add(b);
    0x003 s_sub_i32(a: i32, b: i32) -> (i32, bool) = a.overflowing_sub(b);
    0x004 s_addc_u32(a: u32, b: u32, scc: bool) -> (u32, bool) = add_carrying(a, b, scc);
    0x005 s_subb_u32(a: u32, b: u32, scc: bool) -> (u32, bool) = sub_borrowing(a, b, scc);
    0x006 s_min_i32(a: i32, b: i32) -> (i32, bool) = (a.min(b), a < b);
    0x007 s_min_u32(a: u32, b: u32) -> (u32, bool) = (a.min(b), a < b);
    0x008 s_max_i32(a: i32, b: i32) -> (i32, bool) = (a.max(b), a > b);
    0x009 s_max_u32(a: u32, b: u32) -> (u32, bool) = (a.max(b), a > b);
    0x00a s_cselect_b32(a: u32, b: u32, scc: bool) -> u32 = if scc { a } else { b };
    0x00b s_cselect_b64(a: u64, b: u64, scc: bool) -> u64 = if scc { a } else { b };
    0x00c s_and_b32(a: u32, b: u32) -> (u32, bool) = tested(a & b);
    0x00d s_and_b64(a: u64, b: u64) -> (u64, bool) = tested(a & b);
    0x00e s_or_b32(a: u32, b: u32) -> (u32, bool) = tested(a | b);
    0x00f s_or_b64(a: u64, b: u64) -> (u64, bool) = tested(a | b);
    0x010 s_xor_b32(a: u32, b: u32) -> (u32, bool) = tested(a ^ b);
    0x011 s_xor_b64(a: u64, b: u64) -> (u64, bool) = tested(a ^ b);
    0x012 s_andn2_b32(a: u32, b: u32) -> (u32, bool) = tested(a & !b);
    0x013 s_andn2_b64(a: u64, b: u64) -> (u64, bool) = tested(a & !b);
    0x014 s_orn2_b32(a: u32, b: u32) -> (u32, bool) = tested(a | !b);
    0x015 s_orn2_b64(a: u64, b: u64) -> (u64, bool) = tested(a | !b);
    0x016 s_nand_b32(a: u32, b: u32) -> (u32, bool) = tested(!(a & b));
    0x017 s_nand_b64(a: u64, b: u64) -> (u64, bool) = tested(!(a & b));
    0x018 s_nor_b32(a: u32, b: u32) -> (u32, bool) = tested(!(a | b));
    0x019 s_nor_b64(a: u64, b: u64) -> (u64, bool) = tested(!(a | b));
    0x01a s_xnor_b32(a: u32, b: u32) -> (u32, bool) = tested(!(a ^ b));
    0x01b s_xnor_b64(a: u64, b: u64) -> (u64, bool) = tested(!(a ^ b));
    0x01c s_lshl_b32(a: u32, b: u32) -> (u32, bool) = tested(a.wrapping_shl(b));
    0x01d s_lshl_b64(a: u64, b: u32) -> (u64, bool) = tested(a.wrapping_shl(b));
    0x01e s_lshr_b32(a: u32, b: u32) -> (u32, bool) = tested(a.wrapping_shr(b));
    0x01f s_lshr_b64(a: u64, b: u32) -> (u64, bool) = tested(a.wrapping_shr(b));
    0x020 s_ashr_i32(a: i32, b: u32) -> (i32, bool) = tested(a.wrapping_shr(b));
    0x021 s_ashr_i64(a: i64, b: u32) -> (i64, bool) = tested(a.wrapping_shr(b));
    0x022 s_bfm_b32(a: u32, b: u32) -> u32 = (ones(a % 32) << (b % 32)) as u32;
    0x023 s_bfm_b64(a: u32, b: u32) -> u64 = ones(a % 64) << (b % 64);
    0x024 s_mul_i32(a: u32, b: u32) -> u32 = a.wrapping_mul(b);
    0x025 s_bfe_u32(a: u32, b: u32) -> (u32, bool) = tested(a.wrapping_shr(b) & ones(width(b)) as u32);
    0x026 s_bfe_i32(a: i32, b: u32) -> (i32, bool) = tested(extend(a.wrapping_shr(b).into(), width(b)) as i32);
    0x027 s_bfe_u64(a: u64, b: u32) -> (u64, bool) = tested(a.wrapping_shr(b) & ones(width(b)));
    0x028 s_bfe_i64(a: i64, b: u32) -> (i64, bool) = tested(extend(a.wrapping_shr(b), width(b)));
    0x02a s_absdiff_i32(a: i32, b: i32) -> (i32, bool) = tested(a.wrapping_sub(b).wrapping_abs());
    0x02c s_mul_hi_u32(a: u32, b: u32) -> u32 = high_product(a, b);
    0x02d s_mul_hi_i32(a: i32, b: i32) -> u32 = high_product(a, b);
    0x02e s_lshl1_add_u32(a: u32, b: u32) -> (u32, bool) = shift_add(a, 1, b);
    0x02f s_lshl2_add_u32(a: u32, b: u32) -> (u32, bool) = shift_add(a, 2, b);
    0x030 s_lshl3_add_u32(a: u32, b: u32) -> (u32, bool) = shift_add(a, 3, b);
    0x031 s_lshl4_add_u32(a: u32, b: u32) -> (u32, bool) = shift_add(a, 4, b);
    0x032 s_pack_ll_b32_b16(a: u32, b: u32) -> u32 = a & 0xFFFF | b << 16;
    0x033 s_pack_lh_b32_b16(a: u32, b: u32) -> u32 = a & 0xFFFF | b & !0xFFFF;
    0x034 s_pack_hh_b32_b16(a: u32, b: u32) -> u32 = a >> 16 | b & !0xFFFF;

    0x100 s_mov_b32(a: u32) -> u32 = a;
    0x101 s_mov_b64(a: u64) -> u64 = a;
    0x102 s_cmov_b32(a: u32, old: u32, scc: bool) -> u32 = if scc { a } else { old };
    0x103 s_cmov_b64(a: u64, old: u64, scc: bool) -> u64 = if scc { a } else { old };
    0x104 s_not_b32(a: u32) -> (u32, bool) = tested(!a);
    0x105 s_not_b64(a: u64) -> (u64, bool) = tested(!a);
    0x108 s_brev_b32(a: u32) -> u32 = a.reverse_bits();
    0x109 s_brev_b64(a: u64) -> u64 = a.reverse_bits();
    0x10a s_bcnt0_i32_b32(a: u32) -> (u32, bool) = tested(a.count_zeros());
    0x10b s_bcnt0_i32_b64(a: u64) -> (u32, bool) = tested(a.count_zeros());
    0x10c s_bcnt1_i32_b32(a: u32) -> (u32, bool) = tested(a.count_ones());
    0x10d s_bcnt1_i32_b64(a: u64) -> (u32, bool) = tested(a.count_ones());
    0x110 s_ff1_i32_b32(a: u32) -> u32 = found(a.trailing_zeros(), 32);
    0x111 s_ff1_i32_b64(a: u64) -> u32 = found(a.trailing_zeros(), 64);
    0x112 s_flbit_i32_b32(a: u32) -> u32 = found(a.leading_zeros(), 32);
    0x113 s_flbit_i32_b64(a: u64) -> u32 = found(a.leading_zeros(), 64);
    0x114 s_flbit_i32(a: i32) -> u32 = found((a ^ a >> 31).leading_zeros(), 32);
    0x116 s_sext_i32_i8(a: i32) -> i32 = (a as i8).into();
    0x117 s_sext_i32_i16(a: i16) -> i32 = a.into();
    0x118 s_bitset0_b32(a: u32, old: u32) -> u32 = old & !(1 << (a % 32));
    0x119 s_bitset0_b64(a: u32, old: u64) -> u64 = old & !(1 << (a % 64));
    0x11a s_bitset1_b32(a: u32, old: u32) -> u32 = old | 1 << (a % 32);
    0x11b s_bitset1_b64(a: u32, old: u64) -> u64 = old | 1 << (a % 64);
    0x130 s_abs_i32(a: i32) -> (i32, bool) = tested(a.wrapping_abs());

    0x200 s_cmp_eq_i32(a: i32, b: i32) -> bool = a == b;
    0x201 s_cmp_lg_i32(a: i32, b: i32) -> bool = a != b;
    0x202 s_cmp_gt_i32(a: i32, b: i32) -> bool = a > b;
    0x203 s_cmp_ge_i32(a: i32, b: i32) -> bool = a >= b;
    0x204 s_cmp_lt_i32(a: i32, b: i32) -> bool = a < b;
    0x205 s_cmp_le_i32(a: i32, b: i32) -> bool = a <= b;
    0x206 s_cmp_eq_u32(a: u32, b: u32) -> bool = a == b;
    0x207 s_cmp_lg_u32(a: u32, b: u32) -> bool = a != b;
    0x208 s_cmp_gt_u32(a: u32, b: u32) -> bool = a > b;
    0x209 s_cmp_ge_u32(a: u32, b: u32) -> bool = a >= b;
    0x20a s_cmp_lt_u32(a: u32, b: u32) -> bool = a < b;
    0x20b s_cmp_le_u32(a: u32, b: u32) -> bool = a <= b;
    0x20c s_bitcmp0_b32(a: u32, b: u32) -> bool = a.wrapping_shr(b) & 1 == 0;
    0x20d s_bitcmp1_b32(a: u32, b: u32) -> bool = a.wrapping_shr(b) & 1 == 1;
    0x20e s_bitcmp0_b64(a: u64, b: u32) -> bool = a.wrapping_shr(b) & 1 == 0;
    0x20f s_bitcmp1_b64(a: u64, b: u32) -> bool = a.wrapping_shr(b) & 1 == 1;
    0x212 s_cmp_eq_u64(a: u64, b: u64) -> bool = a == b;
    0x213 s_cmp_lg_u64(a: u64, b: u64) -> bool = a != b;
}
