//! MFMA: a whole wave multiplies two matrices of halves, and adds a third of `f32`.

use half::f16;

use crate::operation::{Operand, Type};
use crate::wave::{LANES, Machine, Result, Trouble, V0, bits, flag};

impl Machine<'_> {
    pub(crate) fn matrix(&mut self, word: u32, more: u32) -> Result {
        // The result is `side` by `side`. The other fields ask for broadcasts between lanes.
        let side = match (bits(word, 16, 7), bits(word, 8, 7), bits(more, 29, 3)) {
            (0x4C, 0, 0) => 32, // v_mfma_f32_32x32x8_f16
            (0x4D, 0, 0) => 16, // v_mfma_f32_16x16x16_f16
            _ => return Err(Trouble::Unknown),
        };
        // Lanes `side` apart hold a row of the left matrix or a column of the right, four halves each.
        let mut factor = |i: u32| {
            let operand = bits(more, 9 * i, 9) + self.bank(flag(more, 27 + i));
            let halves = |four: u64| [0, 16, 32, 48].map(|at| f16::decode(four >> at).to_f64());
            self.read(operand, Type::B64).map(|lanes| lanes.map(halves))
        };
        let (left, right) = (factor(0)?, factor(1)?);
        let product = |row: usize, column: usize| -> f64 {
            let terms = |at: usize| (0..4).map(move |k| left[at + row][k] * right[at + column][k]);
            (0..LANES).step_by(side).flat_map(terms).sum()
        };

        let (bank, addend) = (self.bank(flag(word, 15)), bits(more, 18, 9));
        let mut results = [[0; LANES]; 16];
        let results = &mut results[..side * side / LANES];
        for (register, results) in results.iter_mut().enumerate() {
            let offset = if addend >= V0 {
                bank + register as u32
            } else {
                0
            };
            *results = self.read(addend + offset, Type::F32)?;
            // A lane holds part of one column, in runs of four rows.
            for (lane, result) in results.iter_mut().enumerate() {
                let row = 4 * (register / 4 * (LANES / side) + lane / side) + register % 4;
                let sum = f64::from(f32::decode(*result)) + product(row, lane % side);
                *result = (sum as f32).to_bits().into();
            }
        }
        (bank + bits(word, 0, 8)..)
            .zip(results)
            .try_for_each(|(to, results)| self.wave.write(to, false, u64::MAX, results))
    }
}
