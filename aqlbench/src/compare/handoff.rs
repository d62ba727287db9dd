//! Round trips between two host threads, without this library.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use anyhow::{Result, ensure};
use crossbeam_utils::CachePadded;
use nix::sys::eventfd::EventFd;

use super::contender::{Contender, fill_turn, spin, timed};
use crate::measure::Distribution;

/// Tells the other thread to stop. It is the most that an eventfd can hold.
const LAST: u64 = u64::MAX - 1;

/// Carries a number one way. Each is greater than the one before.
trait Link: Sync + Sized {
    fn new() -> Result<Self>;
    fn send(&self, number: u64) -> Result<()>;
    fn receive(&self, previous: u64) -> Result<u64>;
}

struct Word(CachePadded<AtomicU64>);

impl Link for Word {
    fn new() -> Result<Self> {
        Ok(Self(CachePadded::default()))
    }

    fn send(&self, number: u64) -> Result<()> {
        self.0.store(number, Ordering::Release);
        Ok(())
    }

    fn receive(&self, previous: u64) -> Result<u64> {
        Ok(spin(|| {
            Some(self.0.load(Ordering::Acquire)).filter(|&number| number != previous)
        }))
    }
}

/// Its messages are the size of a packet.
struct Channel(
    crossbeam_channel::Sender<[u64; 8]>,
    crossbeam_channel::Receiver<[u64; 8]>,
);

impl Link for Channel {
    fn new() -> Result<Self> {
        let (sender, receiver) = crossbeam_channel::bounded(1024);
        Ok(Self(sender, receiver))
    }

    fn send(&self, number: u64) -> Result<()> {
        Ok(self.0.send([number; 8])?)
    }

    fn receive(&self, _: u64) -> Result<u64> {
        Ok(self.1.recv()?[7])
    }
}

impl Link for EventFd {
    fn new() -> Result<Self> {
        Ok(Self::from_value(0)?)
    }

    fn send(&self, number: u64) -> Result<()> {
        Ok(self.write(number).map(drop)?)
    }

    fn receive(&self, _: u64) -> Result<u64> {
        Ok(self.read()?)
    }
}

fn ping_pong<L: Link>(times: &mut Distribution) -> Result<()> {
    let (there, back) = (L::new()?, L::new()?);
    thread::scope(|scope| {
        scope.spawn(|| -> Result<()> {
            let mut number = there.receive(0)?;
            while number != LAST {
                back.send(number)?;
                number = there.receive(number)?;
            }
            Ok(())
        });
        let mut number = 0;
        let result = fill_turn(times, 1, || {
            number += 1;
            timed(|| {
                there.send(number)?;
                ensure!(
                    back.receive(number - 1)? == number,
                    "message {number} came back changed"
                );
                Ok(())
            })
        });
        there.send(LAST).and(result)
    })
}

/// `floor` adds the one-word ping-pong, which nothing that crosses between two cores can beat.
pub(super) fn contenders<'a>(floor: bool) -> impl Iterator<Item = Contender<'a>> {
    let floor = floor.then(|| Contender::peer("roundtrip/floor", ping_pong::<Word>));
    floor.into_iter().chain([
        Contender::peer("roundtrip/channel", ping_pong::<Channel>),
        Contender::peer("roundtrip/syscall", ping_pong::<EventFd>),
    ])
}
