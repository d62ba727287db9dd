//! Creating, changing and destroying queues.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use kfd_sim_protocol::{Interface, QueueArgs, Trace};

use super::abi::{self, DOORBELL_BYTES, offset};
use super::old_driver;
use crate::gpu::{self, Compute, Ring, SILENT, Sdma};
use crate::host::overlap;
use crate::log::{self, CONFIG, Result};
use crate::process::Process;

// `KFD_IOC_QUEUE_TYPE_*`
const COMPUTE: u32 = 0;
pub(super) const COMPUTE_AQL: u32 = 2;
const SDMA_XGMI: u32 = 3;
const SDMA_BY_ENG_ID: u32 = 4;
/// The driver's choice of doorbell is its own; starting here keeps it apart from the queue id.
const FIRST_DOORBELL: u64 = 0x1f8;

pub(crate) enum Engine {
    Compute(Box<Compute>),
    Sdma(Sdma),
}

pub(crate) struct Queue {
    pub(crate) gpu: usize,
    pub(crate) ring: Ring,
    pub(crate) engine: Engine,
    /// Empty for SDMA.
    pub(crate) save_area: Range<u64>,
    /// Its percentage is not 0.
    pub(crate) scheduled: bool,
    /// It met an error, and will run nothing more.
    pub(crate) halted: bool,
    eop: u64,
    xgmi: bool,
}

impl Queue {
    /// Whether any of its buffers lies in `range`.
    pub(super) fn uses(&self, range: &Range<u64>) -> bool {
        let addresses = [
            self.ring.base,
            self.ring.read_pointer,
            self.ring.write_pointer,
            self.eop,
        ];
        addresses.iter().any(|address| range.contains(address)) || overlap(&self.save_area, range)
    }
}

/// `set_queue_properties_from_user`; gives the ring size that the driver will use.
fn check_properties(percentage: u32, priority: u32, ring_size: u32) -> Result<u32> {
    require!(
        percentage & 0xff <= 100,
        EINVAL,
        Arguments,
        "queue_percentage is at most 100"
    );
    require!(
        priority <= 15,
        EINVAL,
        Arguments,
        "queue_priority is at most 15"
    );
    require!(
        ring_size.count_ones() <= 1,
        EINVAL,
        QueueBuffers,
        "ring_size {ring_size} is not a power of two"
    );
    Ok(ring_size.max(1024))
}

impl Process {
    pub(super) fn create_queue(&mut self, args: &mut abi::CreateQueue) -> Result {
        let size = check_properties(args.queue_percentage, args.queue_priority, args.ring_size)?;
        expect!(
            size == args.ring_size,
            QueueBuffers,
            "the driver raises ring_size {} to {size} bytes",
            args.ring_size
        );
        args.ring_size = size;
        let last_type = if old_driver() {
            SDMA_XGMI
        } else {
            SDMA_BY_ENG_ID
        };
        if args.queue_type == COMPUTE || args.queue_type > last_type {
            unmodelled!("queue type {}", args.queue_type);
        }
        if CONFIG.interface == Interface::Current && args.metadata_ring_size != 0 {
            unmodelled!("a metadata ring");
        }
        let gpu = self.bind(args.gpu_id, libc::ESRCH)?;
        let save_area = self.check_queue_buffers(gpu, args)?;
        let xgmi = self.check_room(gpu, args)?;

        let id = (0..)
            .find(|id| !self.queues.contains_key(id))
            .expect("ids outnumber queues");
        let free = |doorbell: &u64| !self.owns_doorbell(gpu, *doorbell);
        let doorbell = (FIRST_DOORBELL..)
            .find(free)
            .expect("doorbells outnumber queues");
        let ring = Ring::new(id, args, self.doorbell_page(gpu)?, doorbell);
        let (engine, descriptor, save_area_headers) = if args.queue_type == COMPUTE_AQL {
            self.check_memory_policy(gpu);
            self.check_every_vm();
            let compute = Compute::new(&self.devices[gpu], &ring);
            let descriptor = compute.descriptor.to_vec();
            (
                Engine::Compute(Box::new(compute)),
                descriptor,
                self.check_save_area_headers(gpu, args, &save_area),
            )
        } else {
            (Engine::Sdma(Sdma::default()), Vec::new(), Vec::new())
        };
        log::trace(|| Trace::CreateQueue {
            queue: id,
            args: traced(args),
            descriptor,
            save_area_headers,
        });
        self.remap_queues(gpu);
        let (scheduled, eop) = (args.queue_percentage & 0xff != 0, args.eop_buffer_address);
        self.queues.insert(
            id,
            Queue {
                gpu,
                ring,
                engine,
                save_area,
                scheduled,
                halted: false,
                eop,
                xgmi,
            },
        );
        args.queue_id = id;
        args.doorbell_offset =
            offset::DOORBELL | u64::from(args.gpu_id) << offset::GPU_ID_SHIFT | (doorbell * 8);
        self.gpu_thread.get_or_insert_with(gpu::thread).unpark();
        Ok(())
    }

    /// The limits of `pqm_create_queue` and `allocate_sdma_queue`; says if it is an XGMI queue.
    fn check_room(&self, gpu: usize, args: &abi::CreateQueue) -> Result<bool> {
        let node = self.devices[gpu].node;
        let others = || self.queues.values().filter(|queue| queue.gpu == gpu);
        let most = CONFIG
            .queue_limit
            .unwrap_or(if (90_400..100_000).contains(&node.target) {
                255
            } else {
                127
            })
            .min(255);
        require!(
            others().count() < most,
            ENOSPC,
            Limit,
            "the process already has {most} queues on this GPU"
        );
        if args.queue_type == COMPUTE_AQL {
            return Ok(false);
        }
        let chosen = (args.queue_type == SDMA_BY_ENG_ID).then_some(args.sdma_engine_id);
        let exists = chosen.is_none_or(|engine| engine < node.sdma_engines + node.xgmi_engines);
        require!(
            exists,
            EINVAL,
            Arguments,
            "there is no SDMA engine {}",
            args.sdma_engine_id
        );
        let xgmi = args.queue_type == SDMA_XGMI
            || chosen.is_some_and(|engine| engine >= node.sdma_engines);
        let most = if xgmi {
            node.xgmi_engines
        } else {
            node.sdma_engines
        } * node.sdma_queues_per_engine;
        let taken =
            others().filter(|queue| matches!(queue.engine, Engine::Sdma(_)) && queue.xgmi == xgmi);
        require!(
            taken.count() < most as usize,
            ENOMEM,
            Limit,
            "all {most} SDMA queues of this kind are in use"
        );
        Ok(xgmi)
    }

    /// Any change to the run list maps every queue again, which re-reads its write index.
    fn remap_queues(&mut self, gpu: usize) {
        for queue in self.queues.values_mut().filter(|queue| queue.gpu == gpu) {
            queue.ring.remapped = true;
        }
    }

    pub(super) fn update_queue(&mut self, args: &mut abi::UpdateQueue) -> Result {
        let size = check_properties(args.percentage, args.priority, args.ring_size)?;
        let id = args.queue_id;
        let Some(queue) = self.queues.get_mut(&id) else {
            return Err(refusal!(EFAULT, Arguments, "no queue has id {id}"));
        };
        let (gpu, base) = (queue.gpu, args.ring_base_address);
        if base != 0 {
            let whole = old_driver() || self.devices[gpu].vm.is_whole_buffer(base, size.into());
            require!(
                whole,
                EFAULT,
                QueueBuffers,
                "the ring at {base:#x} is not a whole buffer of {size} bytes"
            );
            if (base, u64::from(size)) != (queue.ring.base, queue.ring.size) {
                unmodelled!("UPDATE_QUEUE to another ring");
            }
        }
        queue.scheduled = base != 0 && args.percentage & 0xff != 0;
        if let Engine::Compute(compute) = &mut queue.engine {
            compute.cache_descriptor(&self.devices[gpu].vm, &queue.ring);
        }
        self.remap_queues(gpu);
        Ok(())
    }

    pub(super) fn set_cu_mask(&mut self, args: &mut abi::CuMask) -> Result {
        require!(
            args.bits != 0 && args.bits.is_multiple_of(32),
            EINVAL,
            Arguments,
            "a CU mask is whole words"
        );
        require!(
            self.queues.contains_key(&args.queue_id),
            EFAULT,
            Arguments,
            "no queue has id {}",
            args.queue_id
        );
        Ok(())
    }

    /// Work in flight is abandoned, not drained.
    pub(super) fn destroy_queue(&mut self, args: &mut abi::Id) -> Result {
        self.check_doorbell_pages();
        let Some(queue) = self.queues.remove(&args.id) else {
            return Err(refusal!(EINVAL, Arguments, "no queue has id {}", args.id));
        };
        queue.ring.silence();
        Ok(())
    }

    fn owns_doorbell(&self, gpu: usize, doorbell: u64) -> bool {
        self.queues
            .values()
            .any(|queue| queue.gpu == gpu && queue.ring.doorbell == doorbell)
    }

    /// Looks for doorbells that were rung and belong to no queue.
    pub(crate) fn check_doorbell_pages(&self) {
        for (gpu, device) in self.devices.iter().enumerate() {
            let Some(page) = device.doorbells.as_ref().map(|page| page.span()) else {
                continue;
            };
            for place in (0..DOORBELL_BYTES).step_by(8) {
                if page.quad(place).load(SeqCst) != SILENT && !self.owns_doorbell(gpu, place / 8) {
                    page.quad(place).store(SILENT, SeqCst);
                    violation!(
                        Doorbell,
                        "the doorbell at offset {place:#x} was rung, and belongs to no queue"
                    );
                }
            }
        }
    }
}

fn traced(args: &abi::CreateQueue) -> QueueArgs {
    macro_rules! copy {
        ($($field:ident)+) => { QueueArgs { $($field: args.$field),+ } };
    }
    copy!(ring_base_address write_pointer_address read_pointer_address ring_size gpu_id queue_type
        queue_percentage queue_priority eop_buffer_address eop_buffer_size ctx_save_restore_address
        ctx_save_restore_size ctl_stack_size)
}
