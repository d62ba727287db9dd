//! Raw packets through ROCr's HSA calls. Handles are the `u64` that hsa.h wraps in structs.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{self, null, null_mut};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, ensure};
use aql::packets::{Barrier, DeviceAddress, KernelDispatch, Packet};

use super::burst::{DispatchPath, Operands, Packets, SLOTS};
use super::foreign::{functions, open};

const AGENT_INFO_DRIVER_NODE_ID: u32 = 0xA004;
const REGION_INFO_GLOBAL_FLAGS: u32 = 1;
const REGION_GLOBAL_FLAG_KERNARG: u32 = 1;
const SYMBOL_INFO_KERNEL_OBJECT: u32 = 22;
const PROFILE_FULL: u32 = 1;
const CONDITION_EQ: u32 = 0;
const WAIT_STATE_BLOCKED: u32 = 0;

type Visit = extern "C" fn(u64, &mut Vec<u64>) -> u32;

/// `hsa_queue_t`, as far as it is needed.
#[repr(C)]
struct Queue {
    kind_and_features: [u32; 2],
    slots: *mut [u32; 16],
    doorbell: u64,
    size: u32,
}

functions! {
    Hsa:
    hsa_init();
    hsa_iterate_agents(visit: Visit, found: &mut Vec<u64>);
    hsa_agent_get_info(agent: u64, attribute: u32, value: &mut u32);
    hsa_agent_iterate_regions(agent: u64, visit: Visit, found: &mut Vec<u64>);
    hsa_region_get_info(region: u64, attribute: u32, value: &mut u32);
    hsa_memory_allocate(region: u64, bytes: usize, memory: &mut *mut Operands);
    hsa_code_object_reader_create_from_memory(code: *const u8, bytes: usize, reader: &mut u64);
    hsa_executable_create_alt(profile: u32, rounding: u32, options: *const c_char, executable: &mut u64);
    hsa_executable_load_agent_code_object(executable: u64, agent: u64, reader: u64, options: *const c_char, loaded: *mut u64);
    hsa_executable_freeze(executable: u64, options: *const c_char);
    hsa_executable_get_symbol_by_name(executable: u64, name: *const c_char, agent: &u64, symbol: &mut u64);
    hsa_executable_symbol_get_info(symbol: u64, attribute: u32, value: &mut u64);
    hsa_signal_create(value: i64, consumers: u32, agents: *const u64, signal: &mut u64);
    hsa_queue_create(agent: u64, slots: u32, kind: u32, on_error: *const c_void, data: *mut c_void, private: u32, group: u32, queue: &mut *const Queue);
}

extern "C" fn collect(handle: u64, found: &mut Vec<u64>) -> u32 {
    found.push(handle);
    0
}

/// `hsa_queue_type_t`, and with it the way to submit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Producers {
    /// The sequence in the HSA manual: add to the write index, read the read index, write, ring.
    Many = 0,
    /// The least that HSA allows one thread: it keeps both indices to itself.
    One = 1,
}

pub(super) struct Rocr {
    add_write_index: unsafe extern "C" fn(&Queue, u64) -> u64,
    store_write_index: unsafe extern "C" fn(&Queue, u64),
    load_read_index: unsafe extern "C" fn(&Queue) -> u64,
    store_signal: unsafe extern "C" fn(u64, i64),
    wait: unsafe extern "C" fn(u64, u32, i64, u64, u32) -> i64,
    producers: Producers,
    queue: &'static Queue,
    next: u64,
    limit: u64,
    drained: u64,
    operands: &'static Operands,
    packets: Packets,
}

impl Rocr {
    /// Starts ROCr on the GPU that is topology node `node`, for the rest of the process.
    pub(super) fn start(node: u32, code: &'static [u8], producers: Producers) -> Result<Self> {
        let library = open(&["libhsa-runtime64.so.1"])?;
        let hsa = Hsa::load(library)?;
        // SAFETY: each call has the arguments that hsa.h asks for, and nothing is ever freed. The
        // operands are page-aligned, zeroed before use, and made of atomics.
        unsafe {
            let (mut agents, mut regions, mut value) = (Vec::new(), Vec::new(), 0);
            hsa.hsa_init()?;
            hsa.hsa_iterate_agents(collect, &mut agents)?;
            let is_ours = |&agent: &u64| {
                hsa.hsa_agent_get_info(agent, AGENT_INFO_DRIVER_NODE_ID, &mut value)
                    .is_ok()
                    && value == node
            };
            let agent = agents
                .into_iter()
                .find(is_ours)
                .context("ROCr does not list this GPU")?;
            hsa.hsa_agent_iterate_regions(agent, collect, &mut regions)?;
            let for_arguments = |&region: &u64| {
                hsa.hsa_region_get_info(region, REGION_INFO_GLOBAL_FLAGS, &mut value)
                    .is_ok()
                    && value & REGION_GLOBAL_FLAG_KERNARG != 0
            };
            let region = regions
                .into_iter()
                .find(for_arguments)
                .context("ROCr has no memory for arguments")?;
            let (mut operands, mut queue, mut drained) = (null_mut(), null(), 0);
            hsa.hsa_memory_allocate(region, size_of::<Operands>(), &mut operands)?;
            operands.write_bytes(0, 1);
            hsa.hsa_queue_create(
                agent,
                SLOTS,
                producers as u32,
                null(),
                null_mut(),
                u32::MAX,
                u32::MAX,
                &mut queue,
            )?;
            hsa.hsa_signal_create(0, 0, null(), &mut drained)?;

            let (mut reader, mut executable) = (0, 0);
            hsa.hsa_code_object_reader_create_from_memory(code.as_ptr(), code.len(), &mut reader)?;
            hsa.hsa_executable_create_alt(PROFILE_FULL, 0, null(), &mut executable)?;
            hsa.hsa_executable_load_agent_code_object(
                executable,
                agent,
                reader,
                null(),
                null_mut(),
            )?;
            hsa.hsa_executable_freeze(executable, null())?;
            let kernel = |name: &CStr| -> Result<_> {
                let (mut symbol, mut object) = (0, 0);
                hsa.hsa_executable_get_symbol_by_name(
                    executable,
                    name.as_ptr(),
                    &agent,
                    &mut symbol,
                )?;
                hsa.hsa_executable_symbol_get_info(symbol, SYMBOL_INFO_KERNEL_OBJECT, &mut object)?;
                Ok(KernelDispatch {
                    kernel_object: DeviceAddress::new(object),
                    ..KernelDispatch::default()
                })
            };

            Ok(Self {
                add_write_index: *library.get(b"hsa_queue_add_write_index_relaxed")?,
                store_write_index: *library.get(b"hsa_queue_store_write_index_relaxed")?,
                load_read_index: *library.get(b"hsa_queue_load_read_index_scacquire")?,
                store_signal: *library.get(b"hsa_signal_store_screlease")?,
                wait: *library.get(b"hsa_signal_wait_scacquire")?,
                producers,
                queue: &*queue,
                next: 0,
                limit: 0,
                drained,
                operands: &*operands,
                packets: (*operands).packets(
                    operands as u64,
                    kernel(c"vector_add.kd")?,
                    kernel(c"spin_until.kd")?,
                ),
            })
        }
    }

    #[inline(always)]
    fn push(&mut self, packet: Packet) -> Result<()> {
        let (queue, many) = (self.queue, self.producers == Producers::Many);
        let words: [u32; 16] = bytemuck::cast(packet);
        // SAFETY: the queue is live, and the slot is within it and free. The packets refer only to
        // the operands and to loaded kernels.
        unsafe {
            let index = if many {
                (self.add_write_index)(queue, 1)
            } else {
                self.next
            };
            if many || index == self.limit {
                self.limit = (self.load_read_index)(queue) + u64::from(queue.size);
            }
            ensure!(index < self.limit, "ROCr's ring is full");
            let slot = queue
                .slots
                .add(index as usize & (queue.size as usize - 1))
                .cast::<u32>();
            ptr::copy_nonoverlapping(words[1..].as_ptr(), slot.add(1), 15);
            AtomicU32::from_ptr(slot).store(words[0], Ordering::Release);
            if !many {
                self.next += 1;
                (self.store_write_index)(queue, self.next);
            }
            (self.store_signal)(queue.doorbell, index as i64);
        }
        Ok(())
    }
}

impl DispatchPath for Rocr {
    fn operands(&self) -> &Operands {
        self.operands
    }

    fn hold(&mut self) -> Result<()> {
        self.push(self.packets.hold)
    }

    fn submit(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|index| self.push(self.packets.adds[index]))
    }

    fn drain(&mut self) -> Result<()> {
        // SAFETY: the signal is live, and the last packet that named it has completed.
        unsafe { (self.store_signal)(self.drained, 1) };
        self.push(Packet::from(Barrier::DRAIN).with_completion(DeviceAddress::new(self.drained)))?;
        // SAFETY: the signal is live.
        while unsafe { (self.wait)(self.drained, CONDITION_EQ, 0, u64::MAX, WAIT_STATE_BLOCKED) }
            != 0
        {}
        Ok(())
    }
}
