//! A GPU's caches, which keep stale data and code for as long as the memory model allows.
//!
//! | Memory | A load is served from the cache until | A store reaches memory |
//! |---|---|---|
//! | COHERENT or UNCACHED | any acquire | at once |
//! | other | a system acquire | at a system release |
//!
//! A kernel that is served stale bytes, or reads what another wrote with no release and acquire in
//! between, fails the run. The CPU's reads cannot be watched, so it just gets the stale bytes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use kfd_sim_isa::{Caching, Memory};

use super::metadata::Metadata;
use super::packet::Scope;
use super::vm::{Access, PageFault, Vm};
use crate::driver::abi::flag;
use crate::host::{self, Span};

const LINE: u64 = 64;
const DATA_LINES: usize = 1 << 15;
const CODE_LINES: usize = 1 << 11;

/// Times are those of `Caches::now`; masks have a bit for each byte.
#[derive(Clone, Copy)]
struct Line {
    /// The host memory that it stands for.
    home: Option<Span>,
    bytes: [u8; LINE as usize],
    filled: u64,
    dirty: u64,
    /// The dispatch that last wrote here, when, and which bytes.
    writer: u64,
    written: u64,
    written_mask: u64,
}

#[derive(Clone, Copy)]
struct CodeLine {
    address: u64,
    words: [u32; 16],
    /// The last dispatch for which it was compared with memory.
    checked: u64,
}

const EMPTY: Line = Line {
    home: None,
    bytes: [0; 64],
    filled: 0,
    dirty: 0,
    writer: 0,
    written: 0,
    written_mask: 0,
};
const NO_CODE: CodeLine = CodeLine {
    address: 1,
    words: [0; 16],
    checked: 0,
};

#[derive(Default)]
pub(crate) struct Caches {
    /// Direct-mapped by host address; empty until a kernel touches memory.
    data: Vec<Line>,
    /// Where `data` may be dirty.
    dirty: Vec<usize>,
    /// Direct-mapped by GPU address, so it outlives mappings.
    code: Vec<CodeLine>,
    /// By `kernel_object`.
    pub(super) metadata: BTreeMap<u64, Option<Metadata>>,
    /// Advances at every fence.
    now: u64,
    acquired: u64,
    system_acquired: u64,
    released: u64,
    /// Writes from before this have been released, and acquired since.
    ordered: u64,
}

fn mask(offset: u64, len: usize) -> u64 {
    u64::MAX >> (64 - len) << offset
}

/// The runs of set bits in a mask.
fn runs(mut mask: u64) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let start = (mask != 0).then(|| mask.trailing_zeros())?;
        let end = start + (mask >> start).trailing_ones();
        mask &= u64::MAX.checked_shl(end).unwrap_or(0);
        Some(start as usize..end as usize)
    })
}

impl Line {
    fn write_back(&mut self) {
        if let Some(home) = self.home {
            runs(std::mem::take(&mut self.dirty))
                .for_each(|run| home.write_from(run.start as u64, &self.bytes[run]));
        }
    }

    fn is_in(&self, range: &Range<u64>) -> bool {
        self.home.is_some_and(|home| range.contains(&home.start()))
    }
}

impl Caches {
    pub(super) fn acquire(&mut self, scope: Scope) {
        self.now += 1;
        if scope >= Scope::Agent {
            (self.acquired, self.ordered) = (self.now, self.released);
        }
        if scope == Scope::System {
            self.system_acquired = self.now;
        }
    }

    pub(super) fn release(&mut self, scope: Scope) {
        self.now += 1;
        if scope >= Scope::Agent {
            self.released = self.now;
        }
        if scope == Scope::System {
            self.dirty
                .drain(..)
                .for_each(|index| self.data[index].write_back());
        }
    }

    pub(super) fn invalidate_code(&mut self) {
        self.code.clear();
        self.metadata.clear();
    }

    /// Lets go of host memory that is still there.
    pub(crate) fn evict(&mut self, range: &Range<u64>) {
        self.dirty.iter().for_each(|&index| {
            if self.data[index].is_in(range) {
                self.data[index].write_back();
            }
        });
        self.discard(range);
    }

    /// Lets go of host memory that has gone.
    pub(crate) fn discard(&mut self, range: &Range<u64>) {
        for address in range.clone().step_by(LINE as usize).take(DATA_LINES) {
            match self.data.get_mut(place(address)) {
                Some(line) if line.is_in(range) => *line = EMPTY,
                Some(_) => {}
                None => break,
            }
        }
        self.metadata.clear();
    }

    pub(super) fn view<'a>(&'a mut self, vm: &'a Vm, dispatch: u64) -> View<'a> {
        View {
            caches: self,
            vm,
            dispatch,
        }
    }

    /// The line for `home`, put in the place of any other.
    fn line(&mut self, home: Span) -> &mut Line {
        if self.data.is_empty() {
            self.data.resize(DATA_LINES, EMPTY);
        }
        let line = &mut self.data[place(home.start())];
        if line.home.map(Span::start) != Some(home.start()) {
            line.write_back();
            *line = Line {
                home: Some(home),
                ..EMPTY
            };
        }
        line
    }
}

fn place(host_address: u64) -> usize {
    (host_address / LINE) as usize % DATA_LINES
}

/// Memory as one dispatch sees it.
pub(super) struct View<'a> {
    caches: &'a mut Caches,
    vm: &'a Vm,
    dispatch: u64,
}

/// The part of an access that falls in one line.
struct Piece {
    home: Span,
    fine_grained: bool,
    /// Where it starts in the line.
    offset: u64,
    /// Where it lies in the access.
    part: Range<usize>,
}

impl View<'_> {
    fn pieces(
        &mut self,
        address: u64,
        len: usize,
        access: Access,
        mut each: impl FnMut(&mut Caches, Piece),
    ) -> Result<(), PageFault> {
        let mut done = 0;
        while done < len {
            let at = address.wrapping_add(done as u64);
            let (lines, flags) =
                self.vm
                    .rest(at / LINE * LINE, access)
                    .map_err(|fault| PageFault {
                        address: at,
                        ..fault
                    })?;
            let mut offset = at % LINE;
            for start in (0..lines.len()).step_by(LINE as usize) {
                let part = done..len.min(done + (LINE - offset) as usize);
                done = part.end;
                each(
                    self.caches,
                    Piece {
                        home: lines.part(start, LINE),
                        fine_grained: flags & flag::FINE_GRAINED != 0,
                        offset,
                        part,
                    },
                );
                offset = 0;
                if done == len {
                    break;
                }
            }
        }
        Ok(())
    }
}

impl Memory for View<'_> {
    type Fault = PageFault;

    fn fetch(&mut self, address: u64) -> Result<u32, PageFault> {
        if self.caches.code.is_empty() {
            self.caches.code.resize(CODE_LINES, NO_CODE);
        }
        let start = address / LINE * LINE;
        let line = &mut self.caches.code[(address / LINE) as usize % CODE_LINES];
        if line.address != start || line.checked != self.dispatch {
            let words = self.vm.span(start, LINE, Access::Execute)?.read(0);
            if line.address == start {
                expect!(
                    line.words == words,
                    InstructionCache,
                    "stale code runs at {start:#x}: it changed, and the cache was not invalidated"
                );
            } else {
                (line.address, line.words) = (start, words);
            }
            line.checked = self.dispatch;
        }
        Ok(line.words[(address % LINE / 4) as usize])
    }

    fn load(&mut self, address: u64, into: &mut [u8], caching: Caching) -> Result<(), PageFault> {
        let dispatch = self.dispatch;
        self.pieces(address, into.len(), Access::Read, |caches, Piece { home, fine_grained, offset, part }| {
            let (now, ordered) = (caches.now + 1, caches.ordered);
            let acquired = if fine_grained { caches.acquired } else { caches.system_acquired };
            let (line, into) = (caches.line(home), &mut into[part]);
            let (wanted, here) = (mask(offset, into.len()), offset as usize..offset as usize + into.len());
            if caching == Caching::Coherent || line.filled <= acquired {
                runs(!line.dirty).for_each(|run| home.read_into(run.start as u64, &mut line.bytes[run]));
                line.filled = now;
            } else {
                let fresh = runs(wanted & !line.dirty).all(|run| home.part(run.start as u64, run.len() as u64).holds(&line.bytes[run]));
                expect!(fresh, Fence, "a kernel reads stale data at {address:#x}: it changed, with no acquire of wide enough scope since");
            }
            let racy = caching == Caching::Cached && line.writer != dispatch && line.written > ordered && line.written_mask & wanted != 0;
            expect!(!racy, Fence, "a kernel reads {address:#x}, which another wrote with no barrier, release and acquire between them");
            into.copy_from_slice(&line.bytes[here]);
        })
    }

    fn store(&mut self, address: u64, from: &[u8], caching: Caching) -> Result<(), PageFault> {
        let dispatch = self.dispatch;
        self.pieces(
            address,
            from.len(),
            Access::Write,
            |caches,
             Piece {
                 home,
                 fine_grained,
                 offset,
                 part,
             }| {
                let (now, ordered) = (caches.now + 1, caches.ordered);
                let (line, from) = (caches.line(home), &from[part]);
                let written = mask(offset, from.len());
                line.bytes[offset as usize..][..from.len()].copy_from_slice(from);
                if line.writer != dispatch || line.written <= ordered {
                    line.written_mask = 0;
                }
                if caching == Caching::Cached {
                    (line.writer, line.written, line.written_mask) =
                        (dispatch, now, line.written_mask | written);
                }
                if fine_grained || caching == Caching::Coherent {
                    home.write_from(offset, from);
                    line.dirty &= !written;
                    return;
                }
                let was_clean = line.dirty == 0;
                line.dirty |= written;
                if was_clean {
                    caches.dirty.push(place(home.start()));
                }
                if caches.dirty.len() > 2 * DATA_LINES {
                    caches.dirty = (0..DATA_LINES)
                        .filter(|&index| caches.data[index].dirty != 0)
                        .collect();
                }
            },
        )
    }

    fn atomic(
        &mut self,
        address: u64,
        size: usize,
        update: &dyn Fn(u64) -> u64,
    ) -> Result<u64, PageFault> {
        let mut old = 0;
        expect!(
            address.is_multiple_of(size as u64),
            Kernel,
            "a misaligned atomic at {address:#x}"
        );
        self.pieces(
            address / size as u64 * size as u64,
            size,
            Access::Write,
            |caches, Piece { home, offset, .. }| {
                let line = caches.line(home);
                line.write_back();
                line.filled = 0;
                old = match size {
                    4 => home
                        .word(offset)
                        .fetch_update(SeqCst, SeqCst, |old| Some(update(old.into()) as u32))
                        .unwrap_or_default()
                        .into(),
                    _ => home
                        .quad(offset)
                        .fetch_update(SeqCst, SeqCst, |old| Some(update(old)))
                        .unwrap_or_default(),
                };
            },
        )?;
        Ok(old)
    }

    fn write_back(&mut self) {
        self.caches.release(Scope::System);
    }

    /// An agent-scope release needs no instruction on gfx90a, so take it that there was one.
    fn invalidate(&mut self) {
        self.caches.release(Scope::Agent);
        self.caches.acquire(Scope::System);
    }

    fn clock(&mut self) -> u64 {
        host::gpu_ticks()
    }
}
