//! Shared virtual memory without XNACK, after `kfd_svm.c`. Pages never really move.

use std::ops::Range;

use super::abi::{self, flag};
use crate::gpu::Mapping;
use crate::host::{self, PAGE, Protection, Span, overlap};
use crate::log::Result;
use crate::process::Process;

// `KFD_IOCTL_SVM_ATTR_*`
const PREFERRED_LOC: u32 = 0;
const PREFETCH_LOC: u32 = 1;
const ACCESS: u32 = 2;
const ACCESS_IN_PLACE: u32 = 3;
const NO_ACCESS: u32 = 4;
const SET_FLAGS: u32 = 5;
const CLR_FLAGS: u32 = 6;
const GRANULARITY: u32 = 7;
// `KFD_IOCTL_SVM_FLAG_*`
const HOST_ACCESS: u32 = 0x01;
const COHERENT: u32 = 0x02;
const GPU_RO: u32 = 0x08;
const GPU_EXEC: u32 = 0x10;
const GPU_ALWAYS_MAPPED: u32 = 0x40;
const UNDEFINED: u32 = u32::MAX;

#[derive(Clone)]
struct Part {
    range: Range<u64>,
    /// The `gpu_id` of each GPU with access.
    access: Vec<u32>,
    flags: u32,
    preferred: u32,
    prefetch: u32,
    granularity: u32,
}

/// The ranges that have attributes. They do not overlap.
#[derive(Default)]
pub(crate) struct Svm(Vec<Part>);

impl Svm {
    pub(super) fn overlaps(&self, range: &Range<u64>) -> bool {
        self.0.iter().any(|part| overlap(&part.range, range))
    }

    /// All of `range` in order, with the defaults where it has no attributes.
    fn parts(&self, range: &Range<u64>) -> Vec<Part> {
        let mut parts = Vec::new();
        let mut next = range.start;
        while next < range.end {
            let later = self
                .0
                .iter()
                .map(|part| part.range.start)
                .filter(|&start| start > next);
            let mut part = self
                .0
                .iter()
                .find(|part| part.range.contains(&next))
                .cloned()
                .unwrap_or_else(|| Part {
                    range: next..later.min().unwrap_or(range.end),
                    access: Vec::new(),
                    flags: HOST_ACCESS | COHERENT,
                    preferred: UNDEFINED,
                    prefetch: UNDEFINED,
                    granularity: 9,
                });
            part.range = next..part.range.end.min(range.end);
            next = part.range.end;
            parts.push(part);
        }
        parts
    }

    pub(super) fn remove(&mut self, gone: &Range<u64>) {
        for hit in self
            .0
            .extract_if(.., |part| overlap(&part.range, gone))
            .collect::<Vec<_>>()
        {
            let ends = [hit.range.start..gone.start, gone.end..hit.range.end];
            self.0.extend(
                ends.into_iter()
                    .filter(|end| !end.is_empty())
                    .map(|range| Part {
                        range,
                        ..hit.clone()
                    }),
            );
        }
    }

    /// `kfd_queue_buffer_svm_get`.
    pub(super) fn always_mapped(&self, range: &Range<u64>, gpu_id: u32) -> bool {
        self.parts(range)
            .iter()
            .all(|part| part.access.contains(&gpu_id) && part.flags & GPU_ALWAYS_MAPPED != 0)
    }
}

impl Process {
    pub(super) fn svm(&mut self, argument: Span) -> Result {
        let header = size_of::<abi::Svm>() as u64;
        require!(
            argument.len() >= header,
            EINVAL,
            Svm,
            "the request is too short"
        );
        let args: abi::Svm = argument.read(0);
        let places = (0..args.count.into()).map(|index: u64| header + 8 * index);
        let complete = argument.len() >= header + 8 * u64::from(args.count);
        require!(
            complete,
            EINVAL,
            Svm,
            "the request's size must include its attributes"
        );
        let aligned =
            args.start != 0 && args.size != 0 && (args.start | args.size).is_multiple_of(PAGE);
        require!(
            aligned && args.operation <= 1,
            EINVAL,
            Svm,
            "a range is whole pages, to set or to get"
        );
        require!(
            !self.secondary,
            EINVAL,
            Svm,
            "a secondary context has no SVM"
        );
        let range = args.start..args.start.saturating_add(args.size);
        let attributes: Vec<[u32; 2]> = places.clone().map(|place| argument.read(place)).collect();
        let setting = args.operation == 0;
        for &[kind, value] in &attributes {
            require!(kind <= GRANULARITY, EINVAL, Svm, "unknown attribute {kind}");
            let names_gpu = match kind {
                PREFERRED_LOC => setting && value != 0 && value != UNDEFINED,
                PREFETCH_LOC => setting && value != 0,
                kind => kind <= NO_ACCESS,
            };
            if names_gpu {
                self.bind(value, libc::EINVAL)?;
            }
        }
        let ordinary =
            host::protection(&range) > Protection::Unmapped && !self.cpu_mappings.overlaps(&range);
        require!(
            ordinary,
            EFAULT,
            Svm,
            "{:#x} is not all ordinary memory",
            range.start
        );
        let imported = self
            .buffers
            .values()
            .any(|buffer| buffer.pages.is_none() && overlap(&buffer.bytes.range(), &range));
        let mapped = self
            .devices
            .iter()
            .any(|device| device.vm.overlaps_buffer(&range));
        require!(
            !mapped,
            EADDRINUSE,
            Svm,
            "{:#x} overlaps a mapped buffer",
            range.start
        );

        let mut parts = self.svm.parts(&range);
        if !setting {
            places
                .zip(attributes)
                .for_each(|(place, attribute)| argument.write(place, get(&parts, attribute)));
            return Ok(());
        }
        for [kind, value] in attributes {
            if kind == PREFETCH_LOC && value != 0 {
                expect!(
                    !imported,
                    Svm,
                    "{:#x} is also a userptr, which pulls it back to the host",
                    range.start
                );
                self.totals.prefetched_bytes += args.size;
            }
            parts.iter_mut().for_each(|part| set(part, kind, value));
        }
        self.svm.remove(&range);
        self.svm.0.append(&mut parts);
        self.map_svm();
        Ok(())
    }

    /// Brings the GPUs' page tables into line with the attributes.
    pub(super) fn map_svm(&mut self) {
        for device in &mut self.devices {
            let parts = self
                .svm
                .0
                .iter()
                .filter(|part| part.access.contains(&device.node.gpu_id));
            let mapping = |part: &Part| {
                let flag_if =
                    |flags: u32, bit: u32, flag: u32| if flags & bit != 0 { flag } else { 0 };
                let flags = flag::USERPTR
                    | flag_if(!part.flags, GPU_RO, flag::WRITABLE)
                    | flag_if(part.flags, GPU_EXEC, flag::EXECUTABLE)
                    | flag_if(part.flags, COHERENT, flag::COHERENT);
                // SAFETY: mapped when it was registered, and `remap` removes it when it is not.
                let bytes =
                    unsafe { Span::new(part.range.start, part.range.end - part.range.start) };
                (
                    part.range.start,
                    Mapping {
                        bytes,
                        flags,
                        handle: None,
                        present: true,
                    },
                )
            };
            device.vm.svm = parts.map(mapping).collect();
        }
    }
}

fn set(part: &mut Part, kind: u32, value: u32) {
    match kind {
        PREFERRED_LOC => part.preferred = value,
        PREFETCH_LOC => part.prefetch = value,
        ACCESS | ACCESS_IN_PLACE if part.access.contains(&value) => {}
        ACCESS | ACCESS_IN_PLACE => part.access.push(value),
        NO_ACCESS => part.access.retain(|&gpu_id| gpu_id != value),
        SET_FLAGS => part.flags |= value,
        CLR_FLAGS => part.flags &= !value,
        _ => part.granularity = value.min(0x3f),
    }
}

/// What holds for all of `parts`.
fn get(parts: &[Part], [kind, value]: [u32; 2]) -> [u32; 2] {
    let fold = |field: fn(&Part) -> u32, merge: fn(u32, u32) -> u32| {
        [kind, parts.iter().map(field).reduce(merge).unwrap_or(0)]
    };
    let same = |a, b| if a == b { a } else { UNDEFINED };
    match kind {
        PREFERRED_LOC => fold(|part| part.preferred, same),
        PREFETCH_LOC => fold(|part| part.prefetch, same),
        SET_FLAGS => fold(|part| part.flags, |a, b| a & b),
        CLR_FLAGS => fold(|part| !part.flags, |a, b| a & b),
        GRANULARITY => fold(|part| part.granularity, u32::min),
        _ if parts.iter().all(|part| part.access.contains(&value)) => [ACCESS, value],
        _ => [NO_ACCESS, value],
    }
}
