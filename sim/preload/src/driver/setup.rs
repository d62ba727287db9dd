//! The ioctls that bring a process and its GPUs up.

use super::{abi, old_driver};
use crate::files::{File, Kind};
use crate::host;
use crate::log::{CONFIG, Result};
use crate::process::Process;

/// The GPU addresses that a process may use (`kfd_init_apertures_v9`).
pub(super) const GPUVM: [u64; 2] = [0x1_0000, (1 << 47) - 1];

impl Process {
    pub(super) fn version(&mut self, args: &mut abi::Version) -> Result {
        *args = abi::Version {
            major: 1,
            minor: CONFIG.claimed_minor.unwrap_or(CONFIG.interface.minor()),
        };
        Ok(())
    }

    pub(super) fn apertures(&mut self, args: &mut abi::GetApertures) -> Result {
        if args.count == 0 {
            args.count = self.devices.len() as u32;
            return Ok(());
        }
        require!(
            args.count <= CONFIG.node_count,
            EINVAL,
            Arguments,
            "more apertures asked for than there are nodes"
        );
        args.count = args.count.min(self.devices.len() as u32);
        let size = size_of::<abi::Apertures>() as u64;
        let array = host::user(args.pointer, u64::from(args.count) * size)?;
        let aperture = |base: u64| [base, base | 0xffff_ffff];
        for (index, device) in (0..args.count.into()).zip(&self.devices) {
            let (lds, scratch, gpu_id) = (aperture(1 << 48), aperture(2 << 48), device.node.gpu_id);
            array.write(
                index * size,
                abi::Apertures {
                    lds,
                    scratch,
                    gpuvm: GPUVM,
                    gpu_id,
                    pad: 0,
                },
            );
        }
        Ok(())
    }

    pub(super) fn acquire_vm(&mut self, args: &mut abi::AcquireVm) -> Result {
        let gpu = self.device(args.gpu_id)?;
        let device = &mut self.devices[gpu];
        let Some(
            file @ File {
                kind: Kind::Render(render),
                ..
            },
        ) = File::of(args.drm_fd)
        else {
            return Err(refusal!(EINVAL, BringUp, "ACQUIRE_VM needs a render node"));
        };
        let ours = !self.owned && device.render_file.is_none_or(|owner| owner == file.id);
        require!(
            ours,
            EBUSY,
            Lifetime,
            "the VM was already acquired through another open file"
        );
        require!(
            !file.inherited(),
            EINVAL,
            Lifetime,
            "the render node was opened before fork"
        );
        let same_gpu = CONFIG.gpus[usize::from(render)].render_minor == device.node.render_minor;
        expect!(
            same_gpu,
            BringUp,
            "ACQUIRE_VM for GPU {} was given another GPU's render node",
            args.gpu_id
        );
        device.render_file = Some(file.id);
        Ok(())
    }

    pub(super) fn set_memory_policy(&mut self, args: &mut abi::MemoryPolicy) -> Result {
        require!(
            args.default <= 1 && args.alternate <= 1,
            EINVAL,
            Arguments,
            "unknown cache policy"
        );
        let gpu = self.bind(args.gpu_id, libc::ESRCH)?;
        self.devices[gpu].has_memory_policy = true;
        Ok(())
    }

    pub(super) fn runtime_enable(&mut self, args: &mut abi::RuntimeEnable) -> Result {
        let enabled = self.runtime_enabled || self.owned;
        if args.mode_mask & 1 == 0 {
            expect!(
                enabled,
                BringUp,
                "RUNTIME_ENABLE without bit 0 of mode_mask disables, and nothing was enabled"
            );
            self.runtime_enabled = false;
            return Ok(());
        }
        require!(!enabled, EBUSY, Lifetime, "the runtime is already enabled");
        require!(
            self.queues.is_empty(),
            EEXIST,
            BringUp,
            "RUNTIME_ENABLE after a queue exists"
        );
        let awake = self
            .devices
            .iter()
            .any(|device| device.render_file.is_some());
        expect!(
            awake,
            BringUp,
            "RUNTIME_ENABLE before ACQUIRE_VM talks to a GPU that may be suspended"
        );
        let held = (self.devices.iter()).all(|gpu| gpu.node.major() < 11 || gpu.has_memory_policy);
        expect!(
            held || !awake,
            BringUp,
            "RUNTIME_ENABLE, and later exit, talk to the scheduler of a GPU that nothing keeps awake"
        );
        self.runtime_enabled = true;
        Ok(())
    }

    /// Only one context is simulated, so this works beside `Config::owned` or on a fresh process.
    pub(super) fn create_process(&mut self) -> Result {
        if self
            .devices
            .iter()
            .any(|device| device.render_file.is_some())
        {
            unmodelled!("CREATE_PROCESS beside a context that is in use");
        }
        (self.owned, self.secondary) = (false, true);
        Ok(())
    }

    pub(super) fn set_xnack_mode(&mut self, mode: &mut i32) -> Result {
        if *mode < 0 {
            *mode = self.xnack.into();
            return Ok(());
        }
        require!(
            self.queues.is_empty(),
            EBUSY,
            BringUp,
            "XNACK cannot change once a queue exists"
        );
        let supported = self
            .devices
            .iter()
            .all(|device| (90_010..100_000).contains(&device.node.target));
        require!(
            *mode == 0 || supported,
            EPERM,
            Arguments,
            "not every GPU supports XNACK"
        );
        if *mode != 0 {
            unmodelled!("recoverable page faults (XNACK on)");
        }
        Ok(())
    }

    /// Only images are tiled, and the simulator has none.
    pub(super) fn tile_config(&mut self, args: &mut abi::TileConfig) -> Result {
        self.device(args.gpu_id)?;
        (args.counts, args.layout) = Default::default();
        Ok(())
    }

    pub(super) fn set_trap_handler(&mut self, args: &mut abi::TrapHandler) -> Result {
        let gpu = self.bind(args.gpu_id, libc::ESRCH)?;
        let handler = kfd_sim_isa::TrapHandler {
            code: args.code,
            data: args.data,
        };
        self.devices[gpu].trap_handler = (args.code != 0).then_some(handler);
        Ok(())
    }

    pub(super) fn set_scratch_backing(&mut self, args: &mut abi::GpuValue) -> Result {
        self.bind(args.gpu_id, libc::ENODEV).map(drop)
    }

    pub(super) fn clock_counters(&mut self, args: &mut abi::ClockCounters) -> Result {
        let known = self
            .devices
            .iter()
            .any(|device| device.node.gpu_id == args.gpu_id);
        args.gpu = if known { host::gpu_ticks() } else { 0 };
        args.cpu = host::nanoseconds(libc::CLOCK_MONOTONIC_RAW);
        args.system = host::nanoseconds(libc::CLOCK_BOOTTIME);
        args.system_frequency = 1_000_000_000;
        Ok(())
    }

    /// After an eviction, Linux 6.1's `restore_process_queues_cpsch` reads the VM of every GPU.
    pub(super) fn check_every_vm(&self) {
        let all = self.devices.iter().all(|gpu| gpu.render_file.is_some());
        expect!(
            all || !old_driver(),
            BringUp,
            "without ACQUIRE_VM on every GPU, an eviction would crash this kernel"
        );
    }

    /// Linux 6.1 sets SH_MEM_CONFIG unasked; 6.12 leaves it to SET_MEMORY_POLICY on gfx10 and up.
    pub(super) fn check_memory_policy(&self, gpu: usize) {
        let device = &self.devices[gpu];
        let configured = device.has_memory_policy || device.node.major() < 10 || old_driver();
        expect!(
            configured,
            BringUp,
            "a compute queue before SET_MEMORY_POLICY has no apertures and no unaligned access"
        );
    }
}
