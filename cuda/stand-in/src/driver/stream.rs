//! Streams and events.

use super::call::entry_points;
use super::handles::{Handle, Table};
use super::memory::trim_pools;
use crate::memory;
use crate::status::{Status, abort};
use crate::stream::{Position, Stream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

const NON_BLOCKING: u32 = 1;

pub(super) static STREAMS: Table<Stream> = Table::new();
pub(super) static EVENTS: Table<Mutex<Option<Position>>> = Table::new();

fn create(flags: u32) -> Handle {
    if flags != NON_BLOCKING {
        abort("this stream would wait for other code's work on the default stream");
    }
    STREAMS.add(Stream::new())
}

entry_points! { Context:
    fn cuStreamCreate(stream: &mut Handle, flags: u32) {
        *stream = create(flags);
    }

    fn cuStreamCreateWithPriority(stream: &mut Handle, flags: u32, _priority: i32) {
        *stream = create(flags);
    }

    fn cuStreamDestroy_v2(stream: Handle) {
        STREAMS.remove(stream);
    }

    fn cuStreamQuery(stream: Handle) {
        STREAMS.get(stream).end().query()?;
    }

    fn cuStreamSynchronize(stream: Handle) {
        STREAMS.get(stream).end().wait()?;
        trim_pools();
    }

    fn cuStreamWriteValue64_v2(stream: Handle, address: u64, value: u64, _flags: u32) {
        let is_word = address.is_multiple_of(8) && memory::find(address, 8).is_some();
        Status::INVALID_VALUE.unless(is_word)?;
        STREAMS.get(stream).push(move || {
            memory::with(address, 8, |word| {
                // SAFETY: the word is mapped and aligned.
                unsafe { AtomicU64::from_ptr(word.cast()) }.store(value, Ordering::Release);
            })
        });
    }

    fn cuEventCreate(event: &mut Handle, _flags: u32) {
        *event = EVENTS.add(Mutex::new(None));
    }

    fn cuEventDestroy_v2(event: Handle) {
        EVENTS.remove(event);
    }

    fn cuEventRecord(event: Handle, stream: Handle) {
        *EVENTS.get(event).lock().unwrap() = Some(STREAMS.get(stream).end());
    }

    fn cuEventQuery(event: Handle) {
        EVENTS.get(event).lock().unwrap().map_or(Ok(()), Position::query)?;
    }
}
