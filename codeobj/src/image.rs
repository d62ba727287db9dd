//! Where the parts of a code object lie in GPU memory.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{PF_W, PF_X, PT_LOAD};
use object::read::elf::ProgramHeader;

use crate::budget::Budget;
use crate::elf;
use crate::error::{Error, Result, malformed};

const PAGE: u64 = 4096;
pub(crate) const MAX_SIZE: u64 = 2 << 30;

const TOO_LARGE: Error = Error::TooLarge {
    what: "the code object's image",
    limit: MAX_SIZE,
};

/// A run of the image: bytes from the file, then zeros.
#[derive(Clone)]
pub(crate) struct Segment {
    pub(crate) image: Range<u64>,
    file: Range<usize>,
    pub(crate) writable: bool,
    pub(crate) executable: bool,
}

/// The loadable segments in ascending order. An offset in the image is an ELF virtual address.
#[derive(Clone)]
pub(crate) struct Layout {
    segments: Vec<Segment>,
    pub(crate) size: u64,
    pub(crate) align: u64,
}

impl Layout {
    pub(crate) fn parse(
        headers: &[elf::Segment],
        file: &[u8],
        budget: &mut Budget,
    ) -> Result<Self> {
        let mut segments = Vec::new();
        let (mut end, mut align) = (0, PAGE);
        for header in headers.iter().filter(|header| header.p_type(LE) == PT_LOAD) {
            let (start, size) = (header.p_vaddr(LE), header.p_memsz(LE));
            let data = header.data(LE, file);
            let data = data.map_err(|()| malformed("a segment lies outside the file"))?;
            if start < end || size < data.len() as u64 {
                return Err(malformed("a segment overlaps another or overflows itself"));
            }
            end = start.saturating_add(size);
            align = align.max(header.p_align(LE));
            if end.max(align) > MAX_SIZE - PAGE {
                return Err(TOO_LARGE);
            }
            // A segment with no data may have any file offset.
            let offset = header.p_offset(LE).min(file.len() as u64) as usize;
            let segment = Segment {
                image: start..end,
                file: offset..offset + data.len(),
                writable: header.p_flags(LE) & PF_W != 0,
                executable: header.p_flags(LE) & PF_X != 0,
            };
            budget.push("the segments", &mut segments, segment)?;
        }
        if segments.is_empty() || !align.is_power_of_two() {
            return Err(malformed("no loadable segment, or an impossible alignment"));
        }
        Ok(Self {
            segments,
            // The GPU prefetches instructions beyond the last one, and must not fault there.
            size: end.next_multiple_of(PAGE) + PAGE,
            align,
        })
    }

    /// The segment that holds all `size` bytes at `offset`.
    pub(crate) fn segment(&self, offset: u64, size: u64) -> Option<&Segment> {
        let after = self.segments.partition_point(|s| s.image.start <= offset);
        let segment = self.segments[..after].last()?;
        (offset.checked_add(size)? <= segment.image.end).then_some(segment)
    }

    /// The bytes of `file` that are loaded at `range`.
    pub(crate) fn contents<'a>(&self, file: &'a [u8], range: Range<u64>) -> Option<&'a [u8]> {
        let size = range.end.checked_sub(range.start)?;
        let segment = self.segment(range.start, size)?;
        let start = (range.start - segment.image.start) as usize;
        file[segment.file.clone()].get(start..start + size as usize)
    }

    /// The `N` bytes of `file` that are loaded at `offset`.
    pub(crate) fn read<'a, const N: usize>(
        &self,
        file: &'a [u8],
        offset: u64,
    ) -> Option<&'a [u8; N]> {
        let range = offset..offset.checked_add(N as u64)?;
        self.contents(file, range)?.first_chunk()
    }

    /// The image before relocation.
    pub(crate) fn load(&self, file: &[u8]) -> Result<Vec<u8>> {
        let size = self.size as usize;
        let mut image = Vec::new();
        image.try_reserve_exact(size).map_err(|_| TOO_LARGE)?;
        for segment in &self.segments {
            image.resize(segment.image.start as usize, 0);
            image.extend_from_slice(&file[segment.file.clone()]);
        }
        image.resize(size, 0);
        Ok(image)
    }
}
