//! Following what a kernel reaches, above all to tell whether two source files hold the same one.
//!
//! Each file that uses a template gets a copy. Copies differ in the distances to what they call and
//! read, while two unrelated `static` kernels can have the same bytes and reach different data. So
//! the hash leaves distances out, and takes in what lies at the end of each.

use std::collections::{HashMap, HashSet};
use std::hash::{Hash, Hasher};
use std::ops::Range;

use crate::demangle;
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

/// What a kernel's name tells of its copies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// C++ requires one definition of it, so its literals are the same in every file.
    Template,
    /// It is `static` or in an anonymous namespace, so each file may have its own.
    LocalTemplate,
    Other,
}

impl Origin {
    pub(crate) fn of(symbol: &str) -> Self {
        // Template arguments come just before the parameters.
        let name = demangle(symbol).filter(|name| name.contains(">("));
        let Some((path, _)) = name.as_ref().and_then(|name| name.split_once('<')) else {
            return Self::Other;
        };
        // Clang puts an `L` before a `static` function's own name.
        let own = path.rsplit([' ', ':']).next().unwrap_or(path);
        match symbol.contains(&format!("L{}{own}", own.len())) || symbol.contains("_GLOBAL__N_") {
            true => Self::LocalTemplate,
            false => Self::Template,
        }
    }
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
    pub(crate) fn hash(&self, entry: u64, origin: Origin, hasher: &mut impl Hasher) -> Option<()> {
        // A reference is hashed as its target's place in the order of discovery, which is the same
        // in every copy.
        let mut parts = vec![self.part(entry, origin)?];
        let mut places = HashMap::from([(parts[0].clone(), 0)]);
        let mut next = 0;
        while let Some(part) = parts.get(next).cloned() {
            next += 1;
            let bytes = self.layout.contents(self.file, part.clone())?;
            if !self.layout.segment(part.start, 0)?.executable {
                bytes.hash(hasher);
                continue;
            }
            let mut words = words_of(bytes);
            for distance in take_distances(&mut words)? {
                let target = part.start.checked_add_signed(distance)?;
                if origin == Origin::Template && self.is_literal(target) {
                    continue;
                }
                let reached = self.part(target, origin)?;
                let place = *places.entry(reached.clone()).or_insert(parts.len());
                (place, target - reached.start).hash(hasher);
                if place == parts.len() {
                    parts.push(reached);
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
                self.layout.segment(target, 1).filter(|it| it.executable)?;
                self.extents.find(target).ok()
            });
            pending.extend(callees.filter(|callee| seen.insert(callee.start)));
        }
        false
    }

    /// Whether `offset` is in read-only data that has no symbol, or just at the end of that.
    fn is_literal(&self, offset: u64) -> bool {
        let segment = self.layout.segment(offset, 0);
        segment.is_some_and(|it| !it.executable && !it.writable)
            && self.extents.find(offset).is_err()
    }

    /// The function or constant at `offset`.
    fn part(&self, offset: u64, origin: Origin) -> Option<Range<u64>> {
        let segment = self.layout.segment(offset, 1).filter(|s| !s.writable)?;
        match self.extents.find(offset) {
            Ok(symbol) if segment.executable => Some(symbol),
            Ok(symbol) => {
                let changes = |global: &Global| global.offset() == symbol.start;
                let mut variables = self.globals.iter().filter(|global| global.is_writable());
                (!variables.any(changes)).then_some(symbol)
            }
            Err(_) if segment.executable => None,
            // A literal has no symbol to give its bounds, and code may refer to the middle of a table.
            // So all that lies between two symbols counts: at worst, identical copies are taken to
            // differ. Only a template's copies, which come from one source, are trusted to mean a
            // string by what looks like one.
            Err(gap) => {
                let gap = gap.start.max(segment.image.start)..gap.end.min(segment.image.end);
                let bytes = self.layout.contents(self.file, gap.clone())?;
                let string = string_around(bytes, (offset - gap.start) as usize);
                Some(match string.filter(|_| origin == Origin::LocalTemplate) {
                    Some(it) => gap.start + it.start as u64..gap.start + it.end as u64,
                    None => gap,
                })
            }
        }
    }
}

/// Where the C string lies that has the byte `at` as a character or as its terminator.
fn string_around(bytes: &[u8], at: usize) -> Option<Range<usize>> {
    let is_text = |byte: &&u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let (before, after) = bytes.split_at_checked(at)?;
    let start = at - before.iter().rev().take_while(is_text).count();
    let end = at + after.iter().take_while(is_text).count();
    (start < end && bytes.get(end) == Some(&0)).then_some(start..end + 1)
}

fn words_of(code: &[u8]) -> Vec<u32> {
    let (words, _) = code.as_chunks();
    words.iter().copied().map(u32::from_le_bytes).collect()
}

/// Zeroes the literals that a function adds to the program counter, and returns where each sum
/// points, in bytes from the function's start.
fn take_distances(words: &mut [u32]) -> Option<Vec<i64>> {
    let mut distances = Vec::new();
    for at in 0..words.len() {
        // The destination is a pair of registers, so its number is even.
        let register = words[at] >> DESTINATION_SHIFT & 0x7e;
        if !GET_PC.contains(&(words[at] ^ register << DESTINATION_SHIFT)) {
            continue;
        }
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

#[cfg(test)]
mod tests {
    use super::Origin::{self, LocalTemplate, Other, Template};

    #[test]
    fn a_symbol_shows_whether_files_must_agree_on_it() {
        for (symbol, origin) in [
            ("_Z5scaleIfEvPT_", Template),
            ("_ZN4blas5scaleIfEEvPT_", Template),
            ("_ZL5scaleIfEvPT_", LocalTemplate),
            ("_ZN4blasL5scaleIfEEvPT_", LocalTemplate),
            ("_ZN12_GLOBAL__N_15scaleIfEEvPT_", LocalTemplate),
            ("_Z5scaleP3BoxIfE", Other),
            ("scale", Other),
        ] {
            assert!(Origin::of(symbol) == origin, "{symbol}");
        }
    }
}
