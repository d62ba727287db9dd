//! The compressed form of an offload bundle.

use std::io::Read;

use flate2::bufread::ZlibDecoder;
use ruzstd::decoding::errors::FrameDecoderError;
use ruzstd::decoding::{DEFAULT_MAX_WINDOW_SIZE, StreamingDecoder};

use crate::budget::Budget;
use crate::cursor::{take, take_size};
use crate::error::{Result, malformed, unsupported};

pub(crate) const MAGIC: &[u8] = b"CCOB";

const ZLIB: usize = 0;
const ZSTD: usize = 1;
const HASH_SIZE: usize = 8;
const WHAT: &str = "decompressing the bundle";

/// Takes one compressed bundle off the front of `input` and returns the plain bundle.
pub(crate) fn decompress(input: &mut &[u8], budget: &mut Budget) -> Result<Vec<u8>> {
    let available = input.len();
    take(input, MAGIC.len())?;
    let version = take_size::<2>(input)?;
    let method = take_size::<2>(input)?;
    let (total, size) = match version {
        1 => (None, take_size::<4>(input)?),
        2 => (Some(take_size::<4>(input)?), take_size::<4>(input)?),
        3 => (Some(take_size::<8>(input)?), take_size::<8>(input)?),
        _ => return Err(unsupported(format!("compressed bundle version {version}"))),
    };
    take(input, HASH_SIZE)?;

    // Version 1 does not say where it ends; the decoder finds out.
    let Some(total) = total else {
        return decode(method, input, size, budget);
    };
    let payload = total.checked_sub(available - input.len());
    let payload = payload.ok_or_else(|| malformed("a bundle is shorter than its header"))?;
    decode(method, &mut take(input, payload)?, size, budget)
}

fn decode(method: usize, input: &mut &[u8], size: usize, budget: &mut Budget) -> Result<Vec<u8>> {
    let plain = budget.vec(WHAT, size)?;
    match method {
        ZLIB => read_exactly(ZlibDecoder::new(input), plain, size),
        ZSTD => {
            // While the decoder doubles its window it holds up to three times the window's size.
            let window = DEFAULT_MAX_WINDOW_SIZE.max(size as u64);
            let window = window.min(budget.left() / 3);
            match StreamingDecoder::new_with_max_window_size(input, window) {
                Ok(decoder) => read_exactly(decoder, plain, size),
                Err(FrameDecoderError::WindowSizeTooBig { .. }) => Err(budget.exceeded(WHAT)),
                Err(error) => Err(malformed(format_args!("{WHAT}: {error}"))),
            }
        }
        _ => Err(unsupported(format!("compression method {method}"))),
    }
}

/// Fills `plain` as data arrives, so that a false `size` touches no memory.
fn read_exactly(mut decoder: impl Read, mut plain: Vec<u8>, size: usize) -> Result<Vec<u8>> {
    let filled = decoder.by_ref().take(size as u64).read_to_end(&mut plain);
    match filled.and_then(|_| decoder.read(&mut [0])) {
        Ok(0) if plain.len() == size => Ok(plain),
        Ok(_) => Err(malformed(format_args!(
            "the bundle does not decompress to the {size} bytes that its header states"
        ))),
        Err(error) => Err(malformed(format_args!("{WHAT}: {error}"))),
    }
}
