//! The buffer that OpenCL's `printf` appends to, and that the host empties when a wait ends.
//!
//! A work-item takes room by a compare-and-swap on the first word, which counts the bytes in use, and
//! then writes its record. Nothing says when it has finished, and later launches may be running while
//! the host reads. So the host fills the buffer with a random word, and a record that still shows
//! that word is not yet whole.

use super::output::Output;
use super::records::{Formats, Printed};
use super::{lock, shared_words};
use aql_doorbell::Pace;
use aql_kfd::{self as kfd, Gpu, Memory, MemoryKind};
use aql_packets::DeviceAddress;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

/// The buffer starts over when it is half full, so at least half is free after each wait.
const SIZE: usize = 8 << 20;
/// The bytes in use, and the size of the whole buffer.
const HEADER_WORDS: usize = 2;

/// How long a record may stay unfinished before its wave is taken to be dead.
const RECORD_TIMEOUT: Duration = Duration::from_secs(1);
/// By this time after taking room, a running wave has written all that it will.
const SETTLING: Duration = Duration::from_millis(5);
const PACE: Pace = Pace {
    poll_time: Duration::from_micros(100),
    nap_divisor: 4,
    shortest_nap: Duration::from_micros(100),
    longest_nap: Duration::from_millis(10),
};

/// The buffer of one code object, since each numbers its own formats.
pub(super) struct PrintBuffer {
    memory: Memory,
    formats: Formats,
    blank: u32,
    output: Arc<Output>,
    /// How many words of records have been printed.
    printed: Mutex<usize>,
}

impl PrintBuffer {
    pub(super) fn new(
        gpu: &'static Gpu,
        formats: Formats,
        output: Arc<Output>,
    ) -> kfd::Result<Self> {
        let buffer = Self {
            memory: gpu.allocate(MemoryKind::Host, SIZE)?,
            formats,
            // With no zero byte, it does not look like the end of a string.
            blank: RandomState::new().hash_one(()) as u32 | 0x8080_8080,
            output,
            printed: Mutex::new(0),
        };
        buffer.words()[1].store(SIZE as u32, Ordering::Relaxed);
        buffer.erase(buffer.records().len());
        Ok(buffer)
    }

    pub(super) fn address(&self) -> DeviceAddress {
        self.memory.address()
    }

    fn words(&self) -> &[AtomicU32] {
        shared_words(&self.memory)
    }

    fn records(&self) -> &[AtomicU32] {
        &self.words()[HEADER_WORDS..]
    }

    fn erase(&self, words: usize) {
        for word in &self.records()[..words] {
            word.store(self.blank, Ordering::Relaxed);
        }
    }

    /// Prints every record that has been begun. With none, it makes no syscall.
    pub(super) fn deliver(&self) {
        let (used, printed) = (&self.words()[0], &mut *lock(&self.printed));
        loop {
            let bytes = used.load(Ordering::Acquire);
            let end = (bytes as usize / 4).min(self.records().len());
            if end == *printed {
                return;
            }
            self.print(&self.records()[(*printed).min(end)..end]);
            *printed = end;
            if bytes as usize <= SIZE / 2 {
                return;
            }
            self.erase(end);
            // This fails if a kernel has added a record meanwhile.
            if (used.compare_exchange(bytes, 0, Ordering::Release, Ordering::Relaxed)).is_ok() {
                *printed = 0;
                if 4 * (self.records().len() - end) < self.formats.largest_record() {
                    self.output.notice("the printf buffer of 8 MiB was full, so the output was cut; wait more often, or print less");
                }
                return;
            }
        }
    }

    fn print(&self, mut rest: &[AtomicU32]) {
        let (mut has_skipped, begun) = (false, Instant::now());
        while !rest.is_empty() {
            let timeout = if has_skipped {
                Duration::ZERO
            } else {
                RECORD_TIMEOUT
            };
            match self.await_record(rest, begun, timeout) {
                Some((words, printed)) => {
                    self.output.write(printed.stream, &printed.text);
                    if printed.is_doubtful {
                        self.output.notice("that printf may be wrong: the compiler did not mark where a string ends; give the string a printf of its own");
                    }
                    rest = &rest[words..];
                }
                None => {
                    if !has_skipped {
                        self.output.notice("a printf was left unfinished or was overwritten, so some output is missing");
                    }
                    has_skipped = true;
                    rest = &rest[self.record_words(rest).unwrap_or(1)..];
                }
            }
        }
    }

    /// The length of the record that `words` start with, if there is one and it fits in them.
    fn record_words(&self, words: &[AtomicU32]) -> Option<usize> {
        let size = self.formats.record_size(words[0].load(Ordering::Acquire))?;
        Some(size / 4).filter(|&length| length <= words.len())
    }

    /// The length and the text of the record that `words` start with, once it is whole. Its room was
    /// taken before `begun`.
    fn await_record(
        &self,
        words: &[AtomicU32],
        begun: Instant,
        timeout: Duration,
    ) -> Option<(usize, Printed)> {
        let read = || {
            let is_settled = begun.elapsed() >= SETTLING;
            let record = words[..self.record_words(words)?].iter();
            let record: Vec<_> = record.map(|word| word.load(Ordering::Acquire)).collect();
            let printed = self.formats.print(&record, self.blank, is_settled)?;
            printed.is_whole.then_some((record.len(), printed))
        };
        let mut found = read();
        if found.is_none() && !timeout.is_zero() {
            let start = Instant::now();
            let ready = || {
                found = read();
                found.is_some()
            };
            let pause = |waited, nap: Option<_>, _: &mut dyn FnMut() -> bool| {
                nap.into_iter().for_each(thread::sleep);
                if waited < timeout { Ok(()) } else { Err(()) }
            };
            PACE.wait_until(ready, || start.elapsed(), pause).ok()?;
        }
        found
    }
}

impl Drop for PrintBuffer {
    fn drop(&mut self) {
        self.deliver();
    }
}
