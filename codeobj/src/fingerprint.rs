//! Following what a kernel reaches, above all to tell whether two source files hold the same one.
//!
//! Each file that uses a template gets a copy. Copies differ in the distances to what they call and
//! read, while two unrelated `static` kernels can have the same bytes and reach different data. So
//! the hash leaves distances out, and takes in the functions that are called and the data that may
//! be read.

use std::collections::{HashMap, HashSet};
use std::hash::{Hash, Hasher};
use std::ops::Range;

use crate::constants::Constants;
use crate::extents::Extents;
use crate::global::Global;
use crate::image::Layout;

/// `s_getpc_b64 s[0:1]` on gfx9, on gfx10, and from gfx11 on.
const GET_PC: [u32; 3] = [0xbe80_1c00, 0xbe80_1f00, 0xbe80_4700];
/// `s_add_u32 s0, s0, LITERAL` and `s_addc_u32 s0, s0, LITERAL`.
const ADD: [u32; 2] = [0x8000_ff00, 0x8200_ff00];
const DESTINATION_SHIFT: u32 = 16;
/// The two additions lie within this many words of `s_getpc_b64`; gfx12 puts waits between them.
const SEQUENCE_WORDS: usize = 10;

/// The data that counts for a kernel which takes an address.
#[derive(Clone, Copy)]
pub(crate) enum Data {
    /// All of the code object's, which is `None` if any of it can change.
    All(Option<Constants>),
    /// Only the symbols that it points into. This proves nothing, so it is for kernels that C++
    /// already requires to be the same.
    Named,
}

/// The parts of a code object that a kernel can reach.
pub(crate) struct Reach<'a> {
    pub(crate) file: &'a [u8],
    pub(crate) layout: &'a Layout,
    pub(crate) extents: &'a Extents,
    pub(crate) globals: &'a [Global],
}

impl Reach<'_> {
    /// Hashes the function at `entry` and all that it reaches. Gives `None` if that includes
    /// anything that can change, or that cannot be followed.
    pub(crate) fn hash(&self, entry: u64, data: Data, hasher: &mut impl Hasher) -> Option<()> {
        // A reference is hashed as its target's place in the order of discovery, which is the same
        // in every copy.
        let mut parts = vec![self.part(entry)?];
        let mut places = HashMap::from([(parts[0].clone(), 0)]);
        let mut next = 0;
        while let Some(part) = parts.get(next).cloned() {
            next += 1;
            let bytes = self.layout.contents(self.file, part.clone())?;
            if !self.is_code(part.start) {
                bytes.hash(hasher);
                continue;
            }
            let mut words = words_of(bytes);
            for distance in take_distances(&mut words)? {
                let target = part.start.checked_add_signed(distance)?;
                let follow = match data {
                    Data::All(constants) => {
                        let Constants { start, hash } = constants?;
                        let from_start = target.wrapping_sub(start);
                        (hash, (!self.starts_function(target)).then_some(from_start)).hash(hasher);
                        self.is_code(target)
                    }
                    Data::Named => !self.is_literal(target),
                };
                if follow {
                    let reached = self.part(target)?;
                    let place = *places.entry(reached.clone()).or_insert(parts.len());
                    (place, target - reached.start).hash(hasher);
                    if place == parts.len() {
                        parts.push(reached);
                    }
                }
            }
            words.hash(hasher);
        }
        Some(())
    }

    /// Whether `test` holds for the words of `code`, or of any function that it can be seen to reach.
    pub(crate) fn any_function(&self, code: Range<u64>, test: impl Fn(&[u32]) -> bool) -> bool {
        let (mut seen, mut pending) = (HashSet::from([code.start]), vec![code]);
        while let Some(function) = pending.pop() {
            let bytes = self.layout.contents(self.file, function.clone());
            let mut words = words_of(bytes.unwrap_or_default());
            if test(&words) {
                return true;
            }
            let distances = take_distances(&mut words).into_iter().flatten();
            let callees = distances.filter_map(|distance| {
                let target = function.start.checked_add_signed(distance)?;
                self.extents
                    .find(target)
                    .ok()
                    .filter(|_| self.is_code(target))
            });
            pending.extend(callees.filter(|callee| seen.insert(callee.start)));
        }
        false
    }

    fn is_code(&self, offset: u64) -> bool {
        let segment = self.layout.segment(offset, 1);
        segment.is_some_and(|it| it.executable)
    }

    fn starts_function(&self, offset: u64) -> bool {
        self.is_code(offset) && self.extents.find(offset).is_ok_and(|it| it.start == offset)
    }

    /// Whether `offset` is in read-only data that has no symbol, or just at the end of that.
    fn is_literal(&self, offset: u64) -> bool {
        let segment = self.layout.segment(offset, 0);
        segment.is_some_and(|it| !it.executable && !it.writable)
            && self.extents.find(offset).is_err()
    }

    /// The function or the named constant at `offset`.
    fn part(&self, offset: u64) -> Option<Range<u64>> {
        self.layout.segment(offset, 1).filter(|it| !it.writable)?;
        let symbol = self.extents.find(offset).ok()?;
        let is_variable = |global: &Global| global.is_writable() && global.offset() == symbol.start;
        (self.is_code(offset) || !self.globals.iter().any(is_variable)).then_some(symbol)
    }
}

fn words_of(code: &[u8]) -> Vec<u32> {
    let (words, _) = code.as_chunks();
    words.iter().copied().map(u32::from_le_bytes).collect()
}

/// The register that `word` puts the program counter in, if it is that instruction.
fn program_counter_register(word: u32) -> Option<u32> {
    // The destination is a pair of registers, so its number is even.
    let register = word >> DESTINATION_SHIFT & 0x7e;
    (GET_PC.contains(&(word ^ register << DESTINATION_SHIFT))).then_some(register)
}

/// Whether `code` may work out an address in its own code object, of a variable, a table or a function.
pub(crate) fn takes_an_address(code: &[u8]) -> bool {
    (words_of(code).into_iter()).any(|word| program_counter_register(word).is_some())
}

/// Zeroes the literals that a function adds to the program counter, and returns where each sum
/// points, in bytes from the function's start.
fn take_distances(words: &mut [u32]) -> Option<Vec<i64>> {
    let mut distances = Vec::new();
    for at in 0..words.len() {
        let Some(register) = program_counter_register(words[at]) else {
            continue;
        };
        let end = words.len().min(at + 1 + SEQUENCE_WORDS);
        let sequence = &mut words[at + 1..end];
        let mut take_literal = |half: u32| {
            let register = register + half;
            let add = ADD[half as usize] | register << DESTINATION_SHIFT | register;
            let found = sequence.iter().position(|&word| word == add)?;
            sequence.get_mut(found + 1).map(std::mem::take)
        };
        let literal = u64::from(take_literal(0)?) | u64::from(take_literal(1)?) << 32;
        distances.push((4 * (at as i64 + 1)).checked_add(literal as i64)?);
    }
    Some(distances)
}
