//! The interpreter against machine code: a few words written out, and what clang makes of C.

mod compiled;
mod waves;

use kfd_sim_isa::{Caching, Dispatch, Launch, Memory, Progress, Stop, Target, Workgroup};

// The test GPU's memory. Code is at the bottom.
const KERNARG: usize = 0x10_0000;
const INPUT: usize = 0x11_0000;
const OUTPUT: usize = 0x20_0000;
const SCRATCH: usize = 0x30_0000;
const END: usize = 0x80_0000;

/// Memory from address 0 to `END`. A fault is the address.
struct Gpu(Vec<u8>);

impl Gpu {
    fn new() -> Self {
        Self(vec![0; END])
    }

    fn bytes(&mut self, address: u64, size: usize) -> Result<&mut [u8], u64> {
        self.0
            .get_mut(address as usize..address as usize + size)
            .ok_or(address)
    }

    fn output(&self, count: usize) -> Vec<u32> {
        let words = self.0[OUTPUT..].as_chunks().0;
        words[..count]
            .iter()
            .copied()
            .map(u32::from_le_bytes)
            .collect()
    }

    /// Runs the whole grid, and gives what else happened on the way.
    fn run(&mut self, launch: &Launch) -> Result<Vec<Progress>, Stop<u64>> {
        let dispatch = Dispatch::new(self, launch)?;
        let (mut group, mut events) = (Workgroup::default(), Vec::new());
        for index in 0..dispatch.workgroups() {
            group.start(&dispatch, index);
            loop {
                match group.run(self, 10_000_000)? {
                    Progress::Done => break,
                    event @ Progress::Interrupt(_) => events.push(event),
                    event => return Ok([events, vec![event]].concat()),
                }
            }
        }
        Ok(events)
    }
}

impl Memory for Gpu {
    type Fault = u64;

    fn fetch(&mut self, address: u64) -> Result<u32, u64> {
        Ok(u32::from_le_bytes(
            self.bytes(address, 4)?.try_into().unwrap(),
        ))
    }

    fn load(&mut self, address: u64, into: &mut [u8], _: Caching) -> Result<(), u64> {
        self.bytes(address, into.len())
            .map(|from| into.copy_from_slice(from))
    }

    fn store(&mut self, address: u64, from: &[u8], _: Caching) -> Result<(), u64> {
        self.bytes(address, from.len())
            .map(|to| to.copy_from_slice(from))
    }

    fn atomic(
        &mut self,
        address: u64,
        size: usize,
        update: &dyn Fn(u64) -> u64,
    ) -> Result<u64, u64> {
        let (mut old, cell) = ([0; 8], self.bytes(address, size)?);
        old[..size].copy_from_slice(cell);
        cell.copy_from_slice(&update(u64::from_le_bytes(old)).to_le_bytes()[..size]);
        Ok(u64::from_le_bytes(old))
    }

    fn clock(&mut self) -> u64 {
        0
    }
}

fn put<const N: usize>(bytes: &mut [u8], offset: usize, words: [u32; N]) {
    bytes[offset..offset + 4 * N].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
}

/// A launch of the kernel whose descriptor is at `object`, with `INPUT` and `OUTPUT` for
/// arguments, on a queue with 32 scratch slots of 128 KiB.
fn launch(
    gpu: &mut Gpu,
    target: Target,
    object: usize,
    grid: [u32; 3],
    [x, y, z]: [u32; 3],
) -> Launch {
    put(&mut gpu.0, KERNARG, [INPUT as u32, 0, OUTPUT as u32, 0]);
    let (mut packet, mut queue) = ([0; 64], [0; 256]);
    put(&mut packet, 4, [x | y << 16, z]);
    put(&mut packet, 12, grid);
    packet[24..28].copy_from_slice(&gpu.0[object + 4..][..4]);
    packet[28..32].copy_from_slice(&gpu.0[object..][..4]);
    put(&mut packet, 32, [object as u32, 0, KERNARG as u32, 0]);
    let (base, bytes) = (SCRATCH as u32, 32 << 17);
    put(
        &mut queue,
        140,
        [32 | 128 << 12, base, 1 << 31, bytes, 0x00EA_4FAC, base],
    );
    Launch {
        target,
        packet,
        packet_address: 0,
        dispatch_id: 0,
        queue_address: 0,
        queue,
        dies: 1,
        resident_waves: 32,
        doorbell_id: 0x155,
        trap_handler: None,
    }
}
