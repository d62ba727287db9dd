//! HIP's `printf` and `assert`: messages that a work-item sends in pieces, one for each hostcall.
//!
//! The first word of a piece is its descriptor. A whole message is a word that names the stream, the
//! format, and the arguments.

use super::assertions::Assertions;
use super::format::{self, CUT, MAX_TEXT, Words};
use super::output::{Output, Stream};
use std::collections::HashMap;

// The descriptor.
const BEGINS: u64 = 1;
const ENDS: u64 = 2;
const LENGTH_SHIFT: u32 = 5;
const ID_SHIFT: u32 = 8;

/// What `printf` returns after an error.
const FAILED: u64 = -1i64 as u64;

/// The most that unfinished messages may take together. Every work-item on the largest GPU can
/// have one of 600 bytes.
const MAX_PENDING: usize = 512 << 20;
/// About what an entry of the table takes.
const OVERHEAD: usize = 96;

/// The messages that have begun and not ended.
#[derive(Default)]
pub(super) struct Messages {
    open: HashMap<u64, Message>,
    last_id: u64,
    pending_bytes: usize,
}

#[derive(Default)]
struct Message {
    bytes: Vec<u8>,
    is_cut: bool,
}

impl Messages {
    /// Takes a piece. The answer is the next piece's descriptor, or at the end `printf`'s result.
    pub(super) fn receive(
        &mut self,
        piece: [u64; 8],
        output: &Output,
        assertions: &Assertions,
    ) -> u64 {
        let [mut descriptor, ref words @ ..] = piece;
        if descriptor & BEGINS != 0 {
            self.last_id += 1;
            descriptor = self.last_id << ID_SHIFT | descriptor & 0xFF & !BEGINS;
            if self.pending_bytes < MAX_PENDING {
                self.open.insert(self.last_id, Message::default());
                self.pending_bytes += OVERHEAD;
            }
        }
        let id = descriptor >> ID_SHIFT;
        if let Some(message) = self.open.get_mut(&id) {
            let length = (descriptor >> LENGTH_SHIFT & 7) as usize;
            message.is_cut |= message.bytes.len() >= MAX_TEXT || self.pending_bytes >= MAX_PENDING;
            if !message.is_cut {
                message.bytes.extend(bytemuck::cast_slice(&words[..length]));
                self.pending_bytes += 8 * length;
            }
        }
        if descriptor & ENDS == 0 {
            return descriptor;
        }
        let Some(message) = self.open.remove(&id) else {
            output
                .notice("a printf was lost: its message never began, or too many were unfinished");
            return FAILED;
        };
        self.pending_bytes -= OVERHEAD + message.bytes.len();
        message.print(output, assertions).unwrap_or(FAILED)
    }
}

impl Message {
    fn print(&self, output: &Output, assertions: &Assertions) -> Option<u64> {
        let (control, rest) = self.bytes.split_first_chunk()?;
        let (stream, mut words) = (Stream::of(u64::from_le_bytes(*control)), Words(rest));
        let mut text = format::format(words.take_string()?, &mut words);
        if self.is_cut && !text.ends_with(CUT) {
            text.extend(CUT);
        }
        // The messages of HIP's and Triton's failed assertions both contain this word.
        let is_assertion =
            stream == Stream::Error && text.windows(9).any(|word| word == b"assertion");
        let is_repeat = is_assertion && !assertions.record(&text);
        (is_repeat || output.write(stream, &text)).then_some(text.len() as u64)
    }
}
