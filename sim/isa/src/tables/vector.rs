//! Vector arithmetic, for one lane.

use std::f64::consts::TAU;

use half::f16;

use super::{add_carrying, extend, found, high_product, ones, sub_borrowing};
use crate::operation::{nearest_half, table};

fn i24(value: u32) -> i32 {
    extend(value.into(), 24) as i32
}

fn u24(value: u32) -> u32 {
    value & 0xFF_FFFF
}

fn join(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// Two steps, since the whole power of two may not be a finite number.
fn ldexp(value: f64, exponent: i32) -> f64 {
    let exponent = exponent.clamp(-2044, 2046);
    value * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2)
}

/// The exponent that leaves a mantissa from 0.5 up to 1.
fn exponent(value: f64) -> i32 {
    match value {
        _ if value.is_normal() => (value.to_bits() >> 52 & 0x7FF) as i32 - 1022,
        _ if value.is_subnormal() => exponent(ldexp(value, 64)) - 64,
        _ => 0,
    }
}

/// Whether the value's class is in `mask`. `tiny` is the least normal number of its own type.
fn in_class(value: f64, tiny: f64, mask: u32) -> bool {
    let size = [0.0, tiny.next_down(), f64::MAX]
        .iter()
        .filter(|&&limit| value.abs() > limit)
        .count();
    let class = if value.is_sign_negative() {
        5 - size
    } else {
        6 + size
    };
    mask & if value.is_nan() { 3 } else { 1 << class } != 0
}

/// Works on a half as a double, and rounds once.
fn widened(value: f16, function: impl Fn(f64) -> f64) -> f16 {
    nearest_half(function(value.into()))
}

fn fused(a: f16, b: f16, c: f16) -> f16 {
    widened(a, |a| a.mul_add(b.into(), c.into()))
}

fn pack(low: f16, high: f16) -> u32 {
    u32::from(high.to_bits()) << 16 | u32::from(low.to_bits())
}

fn permute(bytes: u64, selectors: u32) -> u32 {
    u32::from_le_bytes(selectors.to_le_bytes().map(|selector| match selector {
        0..=7 => (bytes >> (8 * selector)) as u8,
        8..=11 => (bytes >> (16 * (selector - 8) + 8)) as u8 / 0x80 * 0xFF,
        12 => 0,
        _ => 0xFF,
    }))
}

// The division sequence gives the correctly rounded quotient, so `v_div_fixup` computes just that
// and `v_div_scale` never has to scale.
table! {
    /// By VOP3 opcode: VOP2 from 0x100 and VOP1 from 0x140. From 0x1000, integers with `clamp`.
    vector:
    0x010 v_cmp_class_f32(a: f32, mask: u32) -> bool = in_class(a.into(), f32::MIN_POSITIVE.into(), mask);
    0x012 v_cmp_class_f64(a: f64, mask: u32) -> bool = in_class(a, f64::MIN_POSITIVE, mask);
    0x014 v_cmp_class_f16(a: f16, mask: u32) -> bool = in_class(a.into(), f16::MIN_POSITIVE.into(), mask);

    0x100 v_cndmask_b32(a: u32, b: u32, pick: bool) -> u32 = if pick { b } else { a };
    0x101 v_add_f32(a: f32, b: f32) -> f32 = a + b;
    0x102 v_sub_f32(a: f32, b: f32) -> f32 = a - b;
    0x103 v_subrev_f32(a: f32, b: f32) -> f32 = b - a;
    0x104 v_fmac_f64(a: f64, b: f64, old: f64) -> f64 = a.mul_add(b, old);
    0x105 v_mul_f32(a: f32, b: f32) -> f32 = a * b;
    0x106 v_mul_i32_i24(a: u32, b: u32) -> i32 = i24(a).wrapping_mul(i24(b));
    0x107 v_mul_hi_i32_i24(a: u32, b: u32) -> u32 = high_product(i24(a), i24(b));
    0x108 v_mul_u32_u24(a: u32, b: u32) -> u32 = u24(a).wrapping_mul(u24(b));
    0x109 v_mul_hi_u32_u24(a: u32, b: u32) -> u32 = high_product(u24(a), u24(b));
    0x10a v_min_f32(a: f32, b: f32) -> f32 = a.min(b);
    0x10b v_max_f32(a: f32, b: f32) -> f32 = a.max(b);
    0x10c v_min_i32(a: i32, b: i32) -> i32 = a.min(b);
    0x10d v_max_i32(a: i32, b: i32) -> i32 = a.max(b);
    0x10e v_min_u32(a: u32, b: u32) -> u32 = a.min(b);
    0x10f v_max_u32(a: u32, b: u32) -> u32 = a.max(b);
    0x110 v_lshrrev_b32(a: u32, b: u32) -> u32 = b.wrapping_shr(a);
    0x111 v_ashrrev_i32(a: u32, b: i32) -> i32 = b.wrapping_shr(a);
    0x112 v_lshlrev_b32(a: u32, b: u32) -> u32 = b.wrapping_shl(a);
    0x113 v_and_b32(a: u32, b: u32) -> u32 = a & b;
    0x114 v_or_b32(a: u32, b: u32) -> u32 = a | b;
    0x115 v_xor_b32(a: u32, b: u32) -> u32 = a ^ b;
    0x116 v_mac_f32(a: f32, b: f32, old: f32) -> f32 = a * b + old;
    0x119 v_add_co_u32(a: u32, b: u32) -> (u32, bool) = a.overflowing_add(b);
    0x11a v_sub_co_u32(a: u32, b: u32) -> (u32, bool) = a.overflowing_sub(b);
    0x11b v_subrev_co_u32(a: u32, b: u32) -> (u32, bool) = b.overflowing_sub(a);
    0x11c v_addc_co_u32(a: u32, b: u32, carry: bool) -> (u32, bool) = add_carrying(a, b, carry);
    0x11d v_subb_co_u32(a: u32, b: u32, carry: bool) -> (u32, bool) = sub_borrowing(a, b, carry);
    0x11e v_subbrev_co_u32(a: u32, b: u32, carry: bool) -> (u32, bool) = sub_borrowing(b, a, carry);
    0x11f v_add_f16(a: f16, b: f16) -> f16 = a + b;
    0x120 v_sub_f16(a: f16, b: f16) -> f16 = a - b;
    0x121 v_subrev_f16(a: f16, b: f16) -> f16 = b - a;
    0x122 v_mul_f16(a: f16, b: f16) -> f16 = a * b;
    0x126 v_add_u16(a: u16, b: u16) -> u16 = a.wrapping_add(b);
    0x127 v_sub_u16(a: u16, b: u16) -> u16 = a.wrapping_sub(b);
    0x128 v_subrev_u16(a: u16, b: u16) -> u16 = b.wrapping_sub(a);
    0x129 v_mul_lo_u16(a: u16, b: u16) -> u16 = a.wrapping_mul(b);
    0x12a v_lshlrev_b16(a: u32, b: u16) -> u16 = b.wrapping_shl(a);
    0x12b v_lshrrev_b16(a: u32, b: u16) -> u16 = b.wrapping_shr(a);
    0x12c v_ashrrev_i16(a: u32, b: i16) -> i16 = b.wrapping_shr(a);
    0x12d v_max_f16(a: f16, b: f16) -> f16 = widened(a, |a| a.max(b.into()));
    0x12e v_min_f16(a: f16, b: f16) -> f16 = widened(a, |a| a.min(b.into()));
    0x12f v_max_u16(a: u16, b: u16) -> u16 = a.max(b);
    0x130 v_max_i16(a: i16, b: i16) -> i16 = a.max(b);
    0x131 v_min_u16(a: u16, b: u16) -> u16 = a.min(b);
    0x132 v_min_i16(a: i16, b: i16) -> i16 = a.min(b);
    0x134 v_add_u32(a: u32, b: u32) -> u32 = a.wrapping_add(b);
    0x135 v_sub_u32(a: u32, b: u32) -> u32 = a.wrapping_sub(b);
    0x136 v_subrev_u32(a: u32, b: u32) -> u32 = b.wrapping_sub(a);
    0x13b v_fmac_f32(a: f32, b: f32, old: f32) -> f32 = a.mul_add(b, old);
    0x13d v_xnor_b32(a: u32, b: u32) -> u32 = !(a ^ b);

    0x141 v_mov_b32(a: u32) -> u32 = a;
    0x143 v_cvt_i32_f64(a: f64) -> i32 = a as i32;
    0x144 v_cvt_f64_i32(a: i32) -> f64 = a.into();
    0x145 v_cvt_f32_i32(a: i32) -> f32 = a as f32;
    0x146 v_cvt_f32_u32(a: u32) -> f32 = a as f32;
    0x147 v_cvt_u32_f32(a: f32) -> u32 = a as u32;
    0x148 v_cvt_i32_f32(a: f32) -> i32 = a as i32;
    0x14a v_cvt_f16_f32(a: f32) -> f16 = f16::from_f32(a);
    0x14b v_cvt_f32_f16(a: f16) -> f32 = a.into();
    0x14f v_cvt_f32_f64(a: f64) -> f32 = a as f32;
    0x150 v_cvt_f64_f32(a: f32) -> f64 = a.into();
    0x151 v_cvt_f32_ubyte0(a: u32) -> f32 = a.to_le_bytes()[0].into();
    0x152 v_cvt_f32_ubyte1(a: u32) -> f32 = a.to_le_bytes()[1].into();
    0x153 v_cvt_f32_ubyte2(a: u32) -> f32 = a.to_le_bytes()[2].into();
    0x154 v_cvt_f32_ubyte3(a: u32) -> f32 = a.to_le_bytes()[3].into();
    0x155 v_cvt_u32_f64(a: f64) -> u32 = a as u32;
    0x156 v_cvt_f64_u32(a: u32) -> f64 = a.into();
    0x157 v_trunc_f64(a: f64) -> f64 = a.trunc();
    0x158 v_ceil_f64(a: f64) -> f64 = a.ceil();
    0x159 v_rndne_f64(a: f64) -> f64 = a.round_ties_even();
    0x15a v_floor_f64(a: f64) -> f64 = a.floor();
    0x15b v_fract_f32(a: f32) -> f32 = (a - a.floor()).clamp(0.0, 1f32.next_down());
    0x15c v_trunc_f32(a: f32) -> f32 = a.trunc();
    0x15d v_ceil_f32(a: f32) -> f32 = a.ceil();
    0x15e v_rndne_f32(a: f32) -> f32 = a.round_ties_even();
    0x15f v_floor_f32(a: f32) -> f32 = a.floor();
    0x160 v_exp_f32(a: f32) -> f32 = a.exp2();
    0x161 v_log_f32(a: f32) -> f32 = a.log2();
    0x162 v_rcp_f32(a: f32) -> f32 = a.recip();
    0x163 v_rcp_iflag_f32(a: f32) -> f32 = a.recip();
    0x164 v_rsq_f32(a: f32) -> f32 = f64::from(a).sqrt().recip() as f32;
    0x165 v_rcp_f64(a: f64) -> f64 = a.recip();
    0x166 v_rsq_f64(a: f64) -> f64 = a.sqrt().recip();
    0x167 v_sqrt_f32(a: f32) -> f32 = a.sqrt();
    0x168 v_sqrt_f64(a: f64) -> f64 = a.sqrt();
    0x169 v_sin_f32(a: f32) -> f32 = (f64::from(a) * TAU).sin() as f32;
    0x16a v_cos_f32(a: f32) -> f32 = (f64::from(a) * TAU).cos() as f32;
    0x16b v_not_b32(a: u32) -> u32 = !a;
    0x16c v_bfrev_b32(a: u32) -> u32 = a.reverse_bits();
    0x16d v_ffbh_u32(a: u32) -> u32 = found(a.leading_zeros(), 32);
    0x16e v_ffbl_b32(a: u32) -> u32 = found(a.trailing_zeros(), 32);
    0x16f v_ffbh_i32(a: i32) -> u32 = found((a ^ a >> 31).leading_zeros(), 32);
    0x170 v_frexp_exp_i32_f64(a: f64) -> i32 = exponent(a);
    0x171 v_frexp_mant_f64(a: f64) -> f64 = ldexp(a, -exponent(a));
    0x172 v_fract_f64(a: f64) -> f64 = (a - a.floor()).clamp(0.0, 1f64.next_down());
    0x173 v_frexp_exp_i32_f32(a: f32) -> i32 = exponent(a.into());
    0x174 v_frexp_mant_f32(a: f32) -> f32 = ldexp(a.into(), -exponent(a.into())) as f32;
    0x178 v_mov_b64(a: u64) -> u64 = a;
    0x179 v_cvt_f16_u16(a: u16) -> f16 = nearest_half(a.into());
    0x17a v_cvt_f16_i16(a: i16) -> f16 = nearest_half(a.into());
    0x17b v_cvt_u16_f16(a: f16) -> u16 = a.to_f32() as u16;
    0x17c v_cvt_i16_f16(a: f16) -> i16 = a.to_f32() as i16;
    0x17d v_rcp_f16(a: f16) -> f16 = widened(a, f64::recip);
    0x17e v_sqrt_f16(a: f16) -> f16 = widened(a, f64::sqrt);
    0x184 v_floor_f16(a: f16) -> f16 = widened(a, f64::floor);
    0x185 v_ceil_f16(a: f16) -> f16 = widened(a, f64::ceil);
    0x186 v_trunc_f16(a: f16) -> f16 = widened(a, f64::trunc);
    0x187 v_rndne_f16(a: f16) -> f16 = widened(a, f64::round_ties_even);

    0x1c1 v_mad_f32(a: f32, b: f32, c: f32) -> f32 = a * b + c;
    0x1c2 v_mad_i32_i24(a: u32, b: u32, c: i32) -> i32 = i24(a).wrapping_mul(i24(b)).wrapping_add(c);
    0x1c3 v_mad_u32_u24(a: u32, b: u32, c: u32) -> u32 = u24(a).wrapping_mul(u24(b)).wrapping_add(c);
    0x1c8 v_bfe_u32(a: u32, b: u32, c: u32) -> u32 = a.wrapping_shr(b) & ones(c % 32) as u32;
    0x1c9 v_bfe_i32(a: i32, b: u32, c: u32) -> i32 = extend(a.wrapping_shr(b).into(), c % 32) as i32;
    0x1ca v_bfi_b32(a: u32, b: u32, c: u32) -> u32 = a & b | !a & c;
    0x1cb v_fma_f32(a: f32, b: f32, c: f32) -> f32 = a.mul_add(b, c);
    0x1cc v_fma_f64(a: f64, b: f64, c: f64) -> f64 = a.mul_add(b, c);
    0x1ce v_alignbit_b32(a: u32, b: u32, c: u32) -> u32 = (join(a, b) >> (c % 32)) as u32;
    0x1cf v_alignbyte_b32(a: u32, b: u32, c: u32) -> u32 = (join(a, b) >> (c % 4 * 8)) as u32;
    0x1d0 v_min3_f32(a: f32, b: f32, c: f32) -> f32 = a.min(b).min(c);
    0x1d1 v_min3_i32(a: i32, b: i32, c: i32) -> i32 = a.min(b).min(c);
    0x1d2 v_min3_u32(a: u32, b: u32, c: u32) -> u32 = a.min(b).min(c);
    0x1d3 v_max3_f32(a: f32, b: f32, c: f32) -> f32 = a.max(b).max(c);
    0x1d4 v_max3_i32(a: i32, b: i32, c: i32) -> i32 = a.max(b).max(c);
    0x1d5 v_max3_u32(a: u32, b: u32, c: u32) -> u32 = a.max(b).max(c);
    0x1d6 v_med3_f32(a: f32, b: f32, c: f32) -> f32 = a.min(b).max(a.max(b).min(c));
    0x1d7 v_med3_i32(a: i32, b: i32, c: i32) -> i32 = a.min(b).max(a.max(b).min(c));
    0x1d8 v_med3_u32(a: u32, b: u32, c: u32) -> u32 = a.min(b).max(a.max(b).min(c));
    0x1dc v_sad_u32(a: u32, b: u32, c: u32) -> u32 = a.abs_diff(b).wrapping_add(c);
    0x1de v_div_fixup_f32(_estimate: f32, b: f32, a: f32) -> f32 = a / b;
    0x1df v_div_fixup_f64(_estimate: f64, b: f64, a: f64) -> f64 = a / b;
    0x1e0 v_div_scale_f32(a: f32) -> (f32, bool) = (a, false);
    0x1e1 v_div_scale_f64(a: f64) -> (f64, bool) = (a, false);
    0x1e2 v_div_fmas_f32(a: f32, b: f32, c: f32) -> f32 = a.mul_add(b, c);
    0x1e3 v_div_fmas_f64(a: f64, b: f64, c: f64) -> f64 = a.mul_add(b, c);
    0x1e8 v_mad_u64_u32(a: u32, b: u32, c: u64) -> (u64, bool) = c.overflowing_add(u64::from(a) * u64::from(b));
    0x1e9 v_mad_i64_i32(a: i32, b: i32, c: i64) -> (i64, bool) = c.overflowing_add(i64::from(a) * i64::from(b));
    0x1eb v_mad_legacy_u16(a: u16, b: u16, c: u16) -> u16 = a.wrapping_mul(b).wrapping_add(c);
    0x1ed v_perm_b32(a: u32, b: u32, c: u32) -> u32 = permute(join(a, b), c);
    0x1f3 v_xad_u32(a: u32, b: u32, c: u32) -> u32 = (a ^ b).wrapping_add(c);
    0x1fd v_lshl_add_u32(a: u32, b: u32, c: u32) -> u32 = a.wrapping_shl(b).wrapping_add(c);
    0x1fe v_add_lshl_u32(a: u32, b: u32, c: u32) -> u32 = a.wrapping_add(b).wrapping_shl(c);
    0x1ff v_add3_u32(a: u32, b: u32, c: u32) -> u32 = a.wrapping_add(b).wrapping_add(c);
    0x200 v_lshl_or_b32(a: u32, b: u32, c: u32) -> u32 = a.wrapping_shl(b) | c;
    0x201 v_and_or_b32(a: u32, b: u32, c: u32) -> u32 = a & b | c;
    0x202 v_or3_b32(a: u32, b: u32, c: u32) -> u32 = a | b | c;
    0x206 v_fma_f16(a: f16, b: f16, c: f16) -> f16 = fused(a, b, c);
    0x207 v_div_fixup_f16(_estimate: f16, b: f16, a: f16) -> f16 = a / b;
    0x208 v_lshl_add_u64(a: u64, b: u32, c: u64) -> u64 = (a << (b % 8)).wrapping_add(c);
    0x280 v_add_f64(a: f64, b: f64) -> f64 = a + b;
    0x281 v_mul_f64(a: f64, b: f64) -> f64 = a * b;
    0x282 v_min_f64(a: f64, b: f64) -> f64 = a.min(b);
    0x283 v_max_f64(a: f64, b: f64) -> f64 = a.max(b);
    0x284 v_ldexp_f64(a: f64, b: i32) -> f64 = ldexp(a, b);
    0x285 v_mul_lo_u32(a: u32, b: u32) -> u32 = a.wrapping_mul(b);
    0x286 v_mul_hi_u32(a: u32, b: u32) -> u32 = high_product(a, b);
    0x287 v_mul_hi_i32(a: i32, b: i32) -> u32 = high_product(a, b);
    0x288 v_ldexp_f32(a: f32, b: i32) -> f32 = ldexp(a.into(), b) as f32;
    0x28b v_bcnt_u32_b32(a: u32, b: u32) -> u32 = a.count_ones().wrapping_add(b);
    0x28c v_mbcnt_lo_u32_b32(a: u32, b: u32, lane: u32) -> u32 = (a & ones(lane) as u32).count_ones().wrapping_add(b);
    0x28d v_mbcnt_hi_u32_b32(a: u32, b: u32, lane: u32) -> u32 = (join(a, 0) & ones(lane)).count_ones().wrapping_add(b);
    0x28f v_lshlrev_b64(a: u32, b: u64) -> u64 = b.wrapping_shl(a);
    0x290 v_lshrrev_b64(a: u32, b: u64) -> u64 = b.wrapping_shr(a);
    0x291 v_ashrrev_i64(a: u32, b: i64) -> i64 = b.wrapping_shr(a);
    0x293 v_bfm_b32(a: u32, b: u32) -> u32 = (ones(a % 32) << (b % 32)) as u32;
    0x29c v_add_i32(a: i32, b: i32) -> i32 = a.wrapping_add(b);
    0x29d v_sub_i32(a: i32, b: i32) -> i32 = a.wrapping_sub(b);
    0x2a0 v_pack_b32_f16(a: f16, b: f16) -> u32 = pack(a, b);

    0x1126 v_add_u16(a: u16, b: u16) -> u16 = a.saturating_add(b);
    0x1127 v_sub_u16(a: u16, b: u16) -> u16 = a.saturating_sub(b);
    0x1134 v_add_u32(a: u32, b: u32) -> u32 = a.saturating_add(b);
    0x1135 v_sub_u32(a: u32, b: u32) -> u32 = a.saturating_sub(b);
    0x129c v_add_i32(a: i32, b: i32) -> i32 = a.saturating_add(b);
    0x129d v_sub_i32(a: i32, b: i32) -> i32 = a.saturating_sub(b);
}
