//! Each barrier bit and fence that a plan's dependencies need is taken out of the ring in turn, before
//! the GPU sees it. The simulator must then object, or the result must be wrong.

use aql::packets::Header;
use aql::{Buffer, Grid, Kernel, Launch, MemoryKind, Plan, Queue, Result, Scope};
use kfd_sim::{Gpu, Inside, Rule, Sim};

const ITEMS: usize = 64;
const GRID: Grid = Grid::linear(ITEMS, 64);
/// Of two steps that overlap, each finishes last about half the time.
const TRIES: u32 = 40;

/// The barrier bit is cleared, or a fence is made one scope narrower.
#[derive(Clone, Copy, Debug)]
enum Cut {
    Barrier,
    Acquire,
    /// That of the next packet too. The simulator starts the steps of a phase before it runs any, so
    /// either acquire serves both.
    BothAcquires,
    Release,
}
use Cut::{Acquire, Barrier, BothAcquires, Release};

impl Cut {
    fn apply(self, header: Header) -> Header {
        let narrower = |scope| match scope {
            Scope::System => Scope::Agent,
            _ => Scope::None,
        };
        match self {
            Barrier => header.with_barrier(false),
            Acquire | BothAcquires => header.with_acquire(narrower(header.acquire())),
            Release => header.with_release(narrower(header.release())),
        }
    }
}

/// The host writes buffer 0, and a launch before the plan writes buffer 1.
struct Shape {
    /// Each step adds its first two buffers into the third.
    steps: &'static [[usize; 3]],
    /// For each packet.
    needed: &'static [&'static [Cut]],
}

const ALL: &[Cut] = &[Barrier, Acquire, Release];
const SHAPES: [Shape; 3] = [
    // A chain.
    Shape {
        steps: &[[0, 1, 2], [2, 1, 3], [3, 2, 4]],
        needed: &[ALL, ALL, ALL],
    },
    // A fork and a join.
    Shape {
        steps: &[[0, 1, 2], [2, 0, 3], [2, 1, 4], [3, 4, 5]],
        needed: &[ALL, &[Barrier, BothAcquires, Release], &[Release], ALL],
    },
    // Two steps overwrite what the first has read, which takes only order. A barrier packet ends it.
    Shape {
        steps: &[[0, 1, 2], [3, 4, 0], [3, 5, 1]],
        needed: &[&[Barrier, Acquire], &[Barrier], &[], &[Barrier, Release]],
    },
];

struct Trial {
    sim: Inside,
    shape: &'static Shape,
    add: Kernel,
    fill: Kernel,
    buffers: [Buffer<f32>; 6],
    plan: Plan,
    queue: Queue,
    runs: u16,
}

impl Trial {
    fn new(sim: Inside, shape: &'static Shape) -> Result<Self> {
        let (agent, module) = crate::open();
        let (add, mut graph) = (module.kernel("vector_add")?, agent.graph());
        // The host reaches these with no packet, and so with no fence but those under test.
        let visible = |()| agent.buffer_in(MemoryKind::VisibleDevice, ITEMS).unwrap();
        let mut buffers = [(); 6].map(visible);
        for &step in shape.steps {
            let [a, b, sum] = buffers.get_disjoint_mut(step).unwrap();
            graph.launch(&add, GRID, (&*a, &*b, sum, ITEMS as u32))?;
        }
        Ok(Self {
            sim,
            shape,
            add,
            fill: module.kernel("fill")?,
            buffers,
            plan: graph.compile()?,
            queue: agent.queue()?,
            runs: 0,
        })
    }

    /// Runs the plan on new values, with any `cut` made in one packet, and says whether all was well.
    fn is_sound(&mut self, cut: Option<(usize, Cut)>) -> Result<bool> {
        self.runs += 1;
        let mut expected = [1., 2., 3., 4., 5., 6.].map(|it| it * f32::from(self.runs));
        let [first, second, third, ..] = &mut self.buffers;
        // SAFETY: both kernels keep to `ITEMS` elements. This leaves the first buffer in the cache.
        unsafe { (self.queue).launch(&self.add, GRID, (&*first, &*first, third, ITEMS as u32)) }?
            .wait()?;
        second.write(0, &[0.; ITEMS])?;
        for index in [0, 2, 3, 4, 5] {
            self.buffers[index].write(0, &[expected[index]; ITEMS])?;
        }
        let findings = self.sim.report().findings;

        self.sim.pause();
        let launch = Launch::new(GRID).fences(Scope::Agent);
        let arguments = (&mut self.buffers[1], expected[1], ITEMS as u32);
        // SAFETY: as above.
        unsafe { self.queue.launch(&self.fill, launch, arguments) }?;
        let start = self.queue.ring()?.write_index();
        // SAFETY: as above.
        let done = unsafe { self.queue.run(&self.plan) }?;
        let ring = self.queue.ring()?;
        assert_eq!(ring.write_index(), start.after(self.shape.needed.len()));
        let next = cut.and_then(|(at, cut)| matches!(cut, BothAcquires).then_some((at + 1, cut)));
        for (packet, cut) in cut.into_iter().chain(next) {
            let index = start.after(packet);
            let header = cut.apply(ring.header(index));
            assert_ne!(header, ring.header(index), "packet {packet} has no {cut:?}");
            // SAFETY: a slot starts with its header, and the paused GPU touches no memory.
            unsafe {
                ring.slots()
                    .add(ring.capacity().slot(index))
                    .cast()
                    .write(header.bits())
            };
        }
        self.sim.resume();
        done.wait()?;

        for &[a, b, sum] in self.shape.steps {
            expected[sum] = expected[a] + expected[b];
        }
        let found = self.buffers.iter().map(Buffer::to_vec);
        let is_right = found.collect::<Result<Vec<_>>>()? == expected.map(|it| [it; ITEMS]);
        self.queue.wait_idle()?;
        Ok(is_right && self.sim.report().findings == findings)
    }
}

#[test]
fn with_nothing_cut_every_run_is_right() {
    let outcome = Sim::new(Gpu::Gfx942).test(|sim| {
        for shape in &SHAPES {
            let mut trial = Trial::new(sim, shape).unwrap();
            assert!((0..TRIES).all(|_| trial.is_sound(None).unwrap()));
        }
    });
    outcome.assert_clean();
}

#[test]
fn every_cut_is_noticed() {
    let outcome = Sim::new(Gpu::Gfx942).waive(Rule::Fence).test(|sim| {
        for shape in &SHAPES {
            let mut trial = Trial::new(sim, shape).unwrap();
            for (packet, cuts) in shape.needed.iter().enumerate() {
                for &cut in *cuts {
                    let passes = (0..TRIES).all(|_| trial.is_sound(Some((packet, cut))).unwrap());
                    assert!(!passes, "{cut:?} of packet {packet} in {:?}", shape.steps);
                    assert!(trial.is_sound(None).unwrap());
                }
            }
        }
    });
    outcome.assert_clean();
}
