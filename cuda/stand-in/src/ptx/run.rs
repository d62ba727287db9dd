//! Runs a launch: its blocks one after another, and a block's threads by turns.

use super::code::{Direction, Exchange, Kernel};
use super::thread::{Block, State, Thread, elements};
use crate::status::{Result, abort};
use crate::stream;
use std::thread;

const WARP: usize = 32;
const BARRIERS: usize = 16;

/// A launch's sizes, laid out as in the driver's structures.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Shape {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub(crate) shared: u32,
}

impl Shape {
    pub(crate) fn threads(self) -> u32 {
        self.block.iter().product()
    }

    pub(crate) fn blocks(self) -> u64 {
        self.grid.into_iter().map(u64::from).product()
    }
}

pub(crate) fn run(kernel: &Kernel, shape: Shape, parameters: &[u8]) -> Result {
    let [width, height, _] = shape.grid.map(u64::from);
    for n in 0..shape.blocks() {
        let mut block = Block {
            kernel,
            index: [n % width, n / width % height, n / width / height].map(|at| at as u32),
            grid: shape.grid,
            size: shape.block,
            parameters: parameters.to_vec(),
            shared: vec![0xCD; (kernel.shared_bytes + shape.shared) as usize],
            regions: Vec::new(),
        };
        let threads = (0..shape.threads()).map(|rank| Thread::new(kernel, rank));
        run_block(&mut block, &mut threads.collect::<Vec<_>>())?;
    }
    Ok(())
}

#[derive(Clone, Copy, Default)]
struct Barrier {
    arrived: usize,
    /// How many it is for, if not all that are still running.
    count: Option<usize>,
}

fn run_block(block: &mut Block<'_>, threads: &mut [Thread]) -> Result {
    let (mut barriers, mut running) = ([Barrier::default(); BARRIERS], threads.len());
    for round in 1_u64.. {
        let mut moved = false;
        for rank in 0..threads.len() {
            let thread = &mut threads[rank];
            if thread.state != State::Ready {
                continue;
            }
            moved = true;
            thread.take_turn(block)?;
            match thread.state {
                State::Exited => running -= 1,
                State::Arriving {
                    barrier,
                    count,
                    waits,
                } => {
                    barriers[barrier].arrived += 1;
                    barriers[barrier].count = count;
                    thread.state = if waits {
                        State::Waiting { barrier }
                    } else {
                        State::Ready
                    };
                }
                _ => continue,
            }
            open(block, &mut barriers, running, threads);
        }
        for warp in threads.chunks_mut(WARP) {
            moved |= meet(block, warp);
        }
        if running == 0 {
            break;
        }
        if !moved {
            abort(format!(
                "the threads of {} all wait for each other",
                block.kernel.name
            ));
        }
        // It may be polling for something that another of the host's threads must do.
        if round % 64 == 0 {
            stream::health()?;
            thread::yield_now();
        }
    }
    Ok(())
}

/// Lets threads through each barrier that is full.
fn open(block: &Block<'_>, barriers: &mut [Barrier], running: usize, threads: &mut [Thread]) {
    for (index, barrier) in barriers.iter_mut().enumerate() {
        if barrier.arrived > 0 && barrier.arrived >= barrier.count.unwrap_or(running) {
            barrier.arrived = 0;
            let waiting = State::Waiting { barrier: index };
            let all = !(threads.iter())
                .any(|thread| thread.state == waiting && thread.vote == Some(false));
            for thread in threads.iter_mut().filter(|thread| thread.state == waiting) {
                thread.state = State::Ready;
                if thread.vote.take().is_some() {
                    thread.set(&thread.operands(block)[0], all.into());
                }
            }
        }
    }
}

/// Carries out each exchange that all its lanes have come to, and says whether there was one.
fn meet(block: &Block<'_>, warp: &mut [Thread]) -> bool {
    let mut met = false;
    for first in 0..warp.len() {
        let state @ State::Meeting { exchange, lanes } = warp[first].state else {
            continue;
        };
        let is_member = |&lane: &usize| lanes >> lane & 1 != 0 && warp[lane].state != State::Exited;
        let members: Vec<_> = (0..warp.len()).filter(is_member).collect();
        if members.iter().any(|&lane| warp[lane].state != state) {
            continue;
        }
        let operand = |thread: &Thread, index: usize| {
            let operand = thread.operands(block).get(index);
            operand.map_or(0, |operand| thread.get(block, operand) as u32)
        };
        let mut offered = [0; WARP];
        members
            .iter()
            .for_each(|&lane| offered[lane] = operand(&warp[lane], 1));
        let ballot: u32 = (0..WARP).map(|lane| (offered[lane] & 1) << lane).sum();
        for &lane in &members {
            let thread = &mut warp[lane];
            (thread.state, met) = (State::Ready, true);
            let results = match exchange {
                Exchange::Nothing => continue,
                Exchange::Ballot => [ballot, 0],
                Exchange::Any => [(ballot != 0).into(), 0],
                Exchange::All => [(ballot.count_ones() as usize == members.len()).into(), 0],
                Exchange::Shuffle(direction) => {
                    let from = source_lane(
                        direction,
                        lane as i32,
                        operand(thread, 2),
                        operand(thread, 3),
                    );
                    [offered[from.unwrap_or(lane)], from.is_some().into()]
                }
            };
            for (target, result) in elements(&thread.operands(block)[0]).iter().zip(results) {
                thread.set(target, result.into());
            }
        }
    }
    met
}

/// The lane that `shfl` reads, unless that is outside the reader's segment of the warp.
fn source_lane(direction: Direction, lane: i32, by: u32, control: u32) -> Option<usize> {
    let [by, clamp, segment] = [by, control, control >> 8].map(|field| field as i32 & 31);
    let bound = lane & segment | clamp & !segment;
    let source = match direction {
        Direction::Up => return (lane - by >= bound).then_some((lane - by) as usize),
        Direction::Down => lane + by,
        Direction::Butterfly => lane ^ by,
        Direction::Index => lane & segment | by & !segment,
    };
    (source <= bound).then_some(source as usize)
}
