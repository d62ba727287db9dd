//! Finding where the arguments of an OpenCL `printf` record lie.
//!
//! LLVM's `AMDGPUPrintfRuntimeBinding` counts a terminator in the room for a string, but writes none
//! if it would take a word of its own. Such a string is *short*: the later arguments come a word
//! early, and one more word at the record's end stays blank. A *reading* says which strings are short.

use super::format::{Arguments, format, until_nul};

/// The most short strings in one call. This keeps the time in proportion to the record.
const MOST_SHORT: usize = 64;
const WORD: usize = 4;

#[derive(Clone, Default)]
pub(super) struct Reading {
    /// The positions of the short strings among the arguments.
    pub(super) short: Vec<usize>,
    /// Whether another reading fits as well.
    pub(super) has_rival: bool,
}

#[derive(Clone, Copy)]
enum Kind {
    Numbers(usize),
    String,
}

/// Notes what a format asks for.
struct Kinds(Vec<Kind>);

impl Arguments for Kinds {
    fn numbers(&mut self, count: usize) -> Option<&[u8]> {
        self.0.push(Kind::Numbers(count));
        [0; 16 * WORD].get(..count * WORD)
    }

    fn string(&mut self) -> Option<&[u8]> {
        self.0.push(Kind::String);
        Some(b"")
    }
}

/// The reading that fits `bytes`, which hold arguments of these `sizes`. Of several, it is the one that
/// accounts for the most blank words.
pub(super) fn find(pattern: &[u8], sizes: &[usize], bytes: &[u8], blank: u32) -> Option<Reading> {
    let blank = blank.to_le_bytes();
    let words = bytes.as_chunks().0.iter().rev().take(MOST_SHORT);
    let blanks = words.take_while(|&&word| word == blank).count();
    if blanks == 0 {
        return Some(Reading::default());
    }
    let mut kinds = Kinds(Vec::new());
    format(pattern, &mut kinds);

    // The readings of the arguments so far, by how many strings are short.
    let mut readings = vec![None; blanks + 1];
    readings[0] = Some(Reading::default());
    let mut start = 0;
    for (position, &size) in sizes.iter().enumerate() {
        let kind = kinds.0.get(position).copied().unwrap_or(Kind::Numbers(1));
        for count in (0..=blanks).rev() {
            let Some(reading) = readings[count].take() else {
                continue;
            };
            let room = bytes.get(start - count * WORD..)?.get(..size)?;
            if let Some(next) = readings.get_mut(count + 1)
                && matches!(kind, Kind::String)
                && is_short_string(room, blank)
            {
                let mut shorter = reading.clone();
                shorter.short.push(position);
                shorter.has_rival |= next.is_some();
                *next = Some(shorter);
            }
            readings[count] = fills(kind, room, blank).then_some(reading);
        }
        start += size;
    }
    let mut fitting = readings.into_iter().flatten();
    let mut best = fitting.next_back()?;
    best.has_rival |= fitting.next().is_some();
    Some(best)
}

fn is_written(bytes: &[u8], blank: [u8; WORD]) -> bool {
    !bytes.as_chunks().0.contains(&blank)
}

fn is_short_string(room: &[u8], blank: [u8; WORD]) -> bool {
    let text = &room[..room.len().saturating_sub(WORD)];
    !text.is_empty() && !text.contains(&0) && is_written(text, blank)
}

/// Whether `room` holds an argument that takes all of it.
fn fills(kind: Kind, room: &[u8], blank: [u8; WORD]) -> bool {
    match kind {
        Kind::Numbers(count) => {
            // A vector of three takes the room of four, and leaves the fourth unwritten.
            let (used, padding) = room.split_at(room.len() / count.next_power_of_two() * count);
            is_written(used, blank) && padding.as_rchunks().1.iter().all(|&word| word == blank)
        }
        // The empty string is a zero and then other bytes.
        Kind::String if room.len() <= WORD => room.contains(&0),
        Kind::String => {
            let (text, padding) = room.split_at(until_nul(room).len());
            (1..WORD).contains(&padding.len())
                && padding.iter().all(|&byte| byte == 0)
                && is_written(text, blank)
        }
    }
}
