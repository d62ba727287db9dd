//! The `submit/` rows of this library.

use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use aql::packets::{Barrier, Packet};
use aql::{
    Agent, AgentKind, Batch, DeviceAddress, Grid, HostBuffer, Kernel, Module, Plan, Queue,
    SharedQueue, Signal, Submit,
};

use super::burst::{BURST, DispatchPath, Operands, Packets, SLOTS, burst};
use super::contender::{Contender, fill_turn};
use crate::options::Global;

/// [`Operands`] in a buffer. The host reaches it behind the buffer's back, so that checking a sum
/// does none of the bookkeeping that a launch should be timed for.
pub(super) struct OperandsBuffer {
    pub(super) buffer: HostBuffer<f32>,
    host: *const Operands,
}

impl OperandsBuffer {
    pub(super) fn new(agent: &Agent) -> Result<Self> {
        let mut buffer = agent.host_buffer::<f32>(size_of::<Operands>() / 4)?;
        let host = buffer
            .view_mut()?
            .as_mut_ptr()
            .cast_const()
            .cast::<Operands>();
        anyhow::ensure!(
            host.is_aligned() && buffer.address().get() % 64 == 0,
            "a buffer is misaligned"
        );
        Ok(Self { buffer, host })
    }

    pub(super) fn operands(&self) -> &Operands {
        // SAFETY: the buffer is zeroed, aligned and alive, and the host reaches it only as atomics.
        unsafe { &*self.host }
    }
}

/// `vector_add` with three buffers and a scalar.
pub(super) struct Add {
    pub(super) kernel: Kernel,
    a: HostBuffer<f32>,
    b: HostBuffer<f32>,
}

impl Add {
    pub(super) fn new(agent: &Agent, module: &Module) -> Result<Self> {
        let addend = || agent.host_buffer_from(&[Operands::ADDEND]);
        Ok(Self {
            kernel: module.kernel("vector_add")?,
            a: addend()?,
            b: addend()?,
        })
    }

    /// The arguments that write sum number `index`.
    #[inline(always)]
    pub(super) fn arguments<'a>(
        &'a self,
        to: &'a mut OperandsBuffer,
        index: usize,
    ) -> Result<impl aql::Arguments + 'a> {
        let at = Operands::SUMS + index;
        Ok((&self.a, &self.b, to.buffer.slice_mut(at..at + 1)?, 1u32))
    }
}

/// How the dispatches of a burst are submitted.
enum Path {
    Raw,
    Checked(Add),
    Replay(Batch),
    Graph(Plan),
}

/// The queue comes first, so that it has stopped before anything that its packets name is freed.
pub(super) struct Ours<Q> {
    queue: Q,
    path: Path,
    packets: Packets,
    memory: OperandsBuffer,
    drained: Signal,
    _module: Module,
}

impl Ours<Queue> {
    pub(super) fn exclusive(agent: &Agent, global: &Global) -> Result<Self> {
        let queue = global.queue(agent).capacity(SLOTS).build()?;
        Self::new(queue, Queue::prepare, |_, _| Ok(Path::Raw))
    }
}

impl<Q: Submit> Ours<Q> {
    fn new(
        mut queue: Q,
        prepare: fn(&mut Q, &Kernel) -> aql::Result<()>,
        path: impl FnOnce(&Module, &mut OperandsBuffer) -> Result<Path>,
    ) -> Result<Self> {
        let agent = &queue.agent().clone();
        let module = agent.load(&aql_kernels::program())?;
        let mut memory = OperandsBuffer::new(agent)?;
        let path = path(&module, &mut memory)?;
        let (add, spin_until) = (module.kernel("vector_add")?, module.kernel("spin_until")?);
        prepare(&mut queue, &add)?;
        prepare(&mut queue, &spin_until)?;
        // `Operands::packets` writes the real arguments.
        let (null, block) = (DeviceAddress::NULL, &mut [0; 64]);
        let packets = memory.operands().packets(
            memory.buffer.address().get(),
            add.packet(Grid::SINGLE, (null, null, null, 0u32), block)?,
            spin_until.packet(Grid::SINGLE, (null, 0u32), block)?,
        );
        Ok(Self {
            queue,
            path,
            packets,
            memory,
            drained: agent.signal(0)?,
            _module: module,
        })
    }

    fn push(&mut self, packet: Packet) -> Result<()> {
        // SAFETY: callers pass a barrier or one of a burst's packets.
        unsafe { self.queue.submit_packet(packet) }?;
        Ok(())
    }
}

impl<Q: Submit> DispatchPath for Ours<Q> {
    fn operands(&self) -> &Operands {
        self.memory.operands()
    }

    fn hold(&mut self) -> Result<()> {
        self.push(self.packets.hold)
    }

    fn submit(&mut self, count: usize) -> Result<()> {
        let (queue, packets) = (&mut self.queue, &self.packets.adds[..count]);
        // SAFETY: each dispatch reads two addends and writes one sum, all of which outlive the queue.
        unsafe {
            match &mut self.path {
                Path::Raw => packets
                    .iter()
                    .try_for_each(|&packet| queue.submit_packet(packet).map(drop))?,
                Path::Checked(add) => {
                    for index in 0..count {
                        queue.launch(
                            &add.kernel,
                            Grid::SINGLE,
                            add.arguments(&mut self.memory, index)?,
                        )?;
                    }
                }
                Path::Replay(batch) => queue.submit(batch).map(drop)?,
                Path::Graph(plan) => queue.run(plan).map(drop)?,
            }
        }
        Ok(())
    }

    /// Waits on a raw barrier, which leaves the reclaiming of finished launches to the next ones.
    fn drain(&mut self) -> Result<()> {
        self.drained.set(1)?;
        self.push(Packet::from(Barrier::DRAIN).with_completion(self.drained.address()))?;
        Ok(self.queue.wait_for(&self.drained)?)
    }
}

/// Times only what no runtime can avoid: taking the cache line of each slot back from the packet
/// processor, which wrote it last. The packets follow afterwards, so that it does so again.
struct Floor(Ours<Queue>);

impl DispatchPath for Floor {
    fn operands(&self) -> &Operands {
        self.0.operands()
    }

    fn hold(&mut self) -> Result<()> {
        self.0.hold()
    }

    fn submit(&mut self, count: usize) -> Result<()> {
        let ring = self.0.queue.ring()?;
        let (first, invalid) = (ring.write_index(), Packet::INVALID.words()[0] as u32);
        for ahead in 0..count {
            let slot = ring.capacity().slot(first.after(ahead));
            // SAFETY: the slot is within the ring, and begins with an atomic header. A burst finds
            // it free, so the store changes nothing.
            let header = unsafe { ring.slots().add(slot).cast::<AtomicU32>().as_ref() };
            header.store(invalid, Ordering::Relaxed);
        }
        Ok(())
    }

    fn drain(&mut self) -> Result<()> {
        self.0.submit(BURST)?;
        self.0.drain()
    }
}

pub(super) fn contenders<'a>(agent: &Agent, global: &Global) -> Result<Vec<Contender<'a>>> {
    let options = global.queue(agent).capacity(SLOTS);
    let shared = Ours::new(options.build_shared()?, SharedQueue::prepare, |_, _| {
        Ok(Path::Raw)
    })?;
    let checked = Ours::new(options.build()?, Queue::prepare, |module, _| {
        Ok(Path::Checked(Add::new(agent, module)?))
    })?;
    let replay = Ours::new(options.build()?, Queue::prepare, |module, memory| {
        let (add, mut batch) = (Add::new(agent, module)?, agent.batch());
        for index in 0..BURST {
            batch.push(&add.kernel, Grid::SINGLE, add.arguments(memory, index)?)?;
        }
        Ok(Path::Replay(batch))
    })?;
    let mut floor = Floor(Ours::exclusive(agent, global)?);
    let mut rows = vec![
        contender("submit/exclusive", Ours::exclusive(agent, global)?),
        contender("submit/shared", shared),
        contender("submit/checked", checked),
        contender("submit/replay", replay),
    ];
    // On NVIDIA these queues may be resident, and those run no graph.
    if agent.kind() != AgentKind::Cuda {
        let graph = Ours::new(options.build()?, Queue::prepare, |module, memory| {
            let (add, mut graph) = (Add::new(agent, module)?, agent.graph());
            for index in 0..BURST {
                graph.launch(&add.kernel, Grid::SINGLE, add.arguments(memory, index)?)?;
            }
            Ok(Path::Graph(graph.compile()?))
        })?;
        rows.push(contender("submit/graph", graph));
    }
    rows.push(Contender::peer("submit/floor", move |times| {
        fill_turn(times, BURST as u64, || burst(&mut floor, BURST))
    }));
    Ok(rows)
}

fn contender<'a>(name: &'static str, mut ours: Ours<impl Submit + 'a>) -> Contender<'a> {
    Contender::ours(name, move |times| {
        fill_turn(times, BURST as u64, || burst(&mut ours, BURST))
    })
}
