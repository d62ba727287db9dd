//! Random work from several threads on several queues gives what doing it one step at a time would.
//!
//! Each buffer is kept under a lock with a model of its elements. A thread locks two, submits work
//! on them without waiting, and applies that to the models. The order in which the locks were taken
//! is then the only thing that the library can have gone by.
//!
//! A seed fixes each thread's choices, though not how the threads interleave. `AQL_TEST_SEEDS` says
//! how many to try.

use crate::rig::{RING, Rig, over};
use aql::{Buffer, Completion, CopyQueue, Grid, Launch, Queue, QueueBuilder, Result};
use aql::{SharedQueue, Submit};
use fastrand::Rng;
use std::sync::Mutex;
use std::{env, thread};

const THREADS: u64 = 3;
const ACTIONS: usize = 150;
const BUFFERS: usize = 6;
const LEN: usize = 8;

/// A buffer, and what it is to hold once its work has finished.
struct Modelled {
    buffer: Buffer<u32>,
    model: [u32; LEN],
}

/// What the threads share.
struct World {
    rig: Rig,
    buffers: Vec<Mutex<Modelled>>,
    shared: SharedQueue,
    /// It stays 0, so a kernel that waits for it takes all the time that it is given.
    never: Buffer<u32>,
}

/// One thread, with the queues that only it submits to.
struct Actor<'w> {
    world: &'w World,
    random: Rng,
    queue: Queue,
    copies: CopyQueue,
    /// Some of its earlier work, perhaps on queues that are gone.
    kept: Vec<Completion>,
}

impl<'w> Actor<'w> {
    fn new(world: &'w World, mut random: Rng) -> Result<Self> {
        Ok(Self {
            queue: options(&world.rig, &mut random).build()?,
            copies: options(&world.rig, &mut random).build_copy()?,
            kept: Vec::new(),
            world,
            random,
        })
    }

    fn act(&mut self) -> Result<()> {
        let (world, random) = (self.world, &mut self.random);
        let low = random.usize(..BUFFERS - 1);
        let mut pair =
            [low, random.usize(low + 1..BUFFERS)].map(|at| world.buffers[at].lock().unwrap());
        random.shuffle(&mut pair);
        let [from, to] = pair.each_mut().map(|locked| &mut **locked);
        let done = match random.u32(..20) {
            0..6 => compute(world, random, &mut self.queue, from, to)?,
            6..11 => compute(world, random, &world.shared, from, to)?,
            11..14 => transfer(random, &mut self.copies, from, to)?,
            14 => {
                // The old buffer is dropped while the copy, and perhaps more, still uses it.
                let mut new = world.rig.agent.buffer(LEN)?;
                let copied = self.copies.copy(&mut new, &to.buffer)?;
                to.buffer = new;
                copied
            }
            15 => {
                let (at, value) = (random.usize(..LEN), random.u32(..));
                to.model[at] = value;
                return to.buffer.write(at, &[value]);
            }
            16 | 17 => return check(from),
            18 => return self.follow_or_wait(),
            _ => return self.replace_a_queue(),
        };
        self.kept.push(done);
        Ok(())
    }

    fn follow_or_wait(&mut self) -> Result<()> {
        let Some(&earlier) = self.random.choice(&self.kept) else {
            return Ok(());
        };
        if self.random.bool() {
            earlier.wait()?;
        } else {
            self.queue.after([earlier])?;
            self.queue.wait_idle()?;
        }
        assert!(earlier.poll()?);
        Ok(())
    }

    fn replace_a_queue(&mut self) -> Result<()> {
        let options = options(&self.world.rig, &mut self.random);
        if self.random.bool() {
            self.queue = options.build()?;
        } else {
            self.copies = options.build_copy()?;
        }
        Ok(())
    }
}

fn options(rig: &Rig, random: &mut Rng) -> QueueBuilder {
    rig.options().profiling(random.bool())
}

/// Submits a launch, several that overlap, a delay or a batch.
fn compute(
    world: &World,
    random: &mut Rng,
    mut queue: impl Submit,
    from: &mut Modelled,
    to: &mut Modelled,
) -> Result<Completion> {
    let (rig, factor) = (&world.rig, random.u32(..) | 1);
    let scaled =
        |from: [u32; LEN], addend: u32| from.map(|x| x.wrapping_mul(factor).wrapping_add(addend));
    let (scale_add, len) = (rig.kernel("scale_add"), LEN as u32);
    // SAFETY: each kernel keeps to the elements that it is told of, and only `count`, which is
    // atomic, overlaps anything that uses its buffer.
    unsafe {
        match random.u32(..8) {
            0..4 => {
                to.model = scaled(from.model, 1);
                let arguments = (&from.buffer, &mut to.buffer, factor, 1u32, len);
                queue.launch(&scale_add, over(LEN), arguments)
            }
            4 => {
                let launches = random.u32(1..12);
                to.model[0] = to.model[0].wrapping_add(launches);
                for turn in 0..launches {
                    let launch = Launch::new(Grid::SINGLE).barrier(turn == 0);
                    queue.launch(&rig.kernel("count"), launch, (&mut to.buffer,))?;
                }
                queue.barrier()
            }
            5 => queue.launch(
                &rig.kernel("spin_until"),
                Grid::SINGLE,
                (&world.never, 2000u32),
            ),
            _ => {
                let (mut batch, mut from, mut to) = (rig.agent.batch(), from, to);
                let longest = if random.u32(..4) == 0 { 2 * RING } else { 6 };
                for addend in 0..random.u32(..longest) {
                    let arguments = (&from.buffer, &mut to.buffer, factor, addend, len);
                    let step = batch.push(&scale_add, over(LEN), arguments)?;
                    if random.bool() {
                        (from, to) = (to, from);
                        batch.set_arguments(
                            step,
                            (&from.buffer, &mut to.buffer, factor, addend, len),
                        )?;
                    }
                    to.model = scaled(from.model, addend);
                    (from, to) = (to, from);
                }
                queue.submit(&batch)
            }
        }
    }
}

/// Copies or fills a range.
fn transfer(
    random: &mut Rng,
    copies: &mut CopyQueue,
    from: &Modelled,
    to: &mut Modelled,
) -> Result<Completion> {
    let range = if random.bool() {
        0..LEN
    } else {
        random.usize(..LEN / 2)..random.usize(LEN / 2..LEN)
    };
    let (model, slice) = (
        &mut to.model[range.clone()],
        to.buffer.slice_mut(range.clone())?,
    );
    if random.u32(..4) == 0 {
        let value = random.u32(..);
        model.fill(value);
        copies.fill(slice, value)
    } else {
        model.copy_from_slice(&from.model[range.clone()]);
        copies.copy(slice, from.buffer.slice(range)?)
    }
}

fn check(modelled: &Modelled) -> Result<()> {
    assert_eq!(modelled.buffer.to_vec()?, modelled.model);
    Ok(())
}

fn run(seed: u64) -> Result<()> {
    let (rig, mut random) = (Rig::new(), Rng::with_seed(seed));
    let buffers = (0..BUFFERS).map(|_| {
        let model = [(); LEN].map(|()| random.u32(..));
        let buffer = rig.agent.buffer_from(&model)?;
        Ok(Mutex::new(Modelled { buffer, model }))
    });
    let world = &World {
        buffers: buffers.collect::<Result<_>>()?,
        shared: options(&rig, &mut random).build_shared()?,
        never: rig.agent.buffer(1)?,
        rig,
    };
    thread::scope(|scope| {
        let actors = Vec::from_iter((0..THREADS).map(|_| {
            let random = random.fork();
            scope.spawn(move || {
                let mut actor = Actor::new(world, random)?;
                (0..ACTIONS).try_for_each(|_| actor.act())
            })
        }));
        actors
            .into_iter()
            .try_for_each(|actor| actor.join().unwrap())
    })?;
    (world.buffers.iter()).try_for_each(|modelled| check(&modelled.lock().unwrap()))
}

#[test]
fn random_work_gives_the_sequential_result() -> Result<()> {
    let seeds = env::var("AQL_TEST_SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    (0..seeds).try_for_each(|seed| {
        println!("seed {seed}");
        run(seed)
    })
}
