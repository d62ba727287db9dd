//! Streams and events.

use super::call::entry_points;
use super::handles::{Handle, Table};
use super::memory::trim_pools;
use crate::status::abort;
use crate::stream::{Position, Stream};
use std::sync::Mutex;

const NON_BLOCKING: u32 = 1;

pub(super) static STREAMS: Table<Stream> = Table::new();
pub(super) static EVENTS: Table<Mutex<Option<Position>>> = Table::new();

entry_points! { Context:
    fn cuStreamCreate(stream: &mut Handle, flags: u32) {
        if flags != NON_BLOCKING {
            abort("this stream would wait for other code's work on the default stream");
        }
        *stream = STREAMS.add(Stream::new());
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

    fn cuStreamIsCapturing(stream: Handle, status: &mut u32) {
        STREAMS.get(stream);
        *status = 0;
    }

    fn cuThreadExchangeStreamCaptureMode(mode: &mut u32) {
        *mode = 0;
    }

    fn cuStreamWaitEvent(stream: Handle, event: Handle, _flags: u32) {
        let position = *EVENTS.get(event).lock().unwrap();
        STREAMS.get(stream).push(move || position.map_or(Ok(()), Position::wait));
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

    fn cuEventSynchronize(event: Handle) {
        let position = *EVENTS.get(event).lock().unwrap();
        position.map_or(Ok(()), Position::wait)?;
    }
}
