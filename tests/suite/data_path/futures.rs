//! Completions as futures.

use crate::rig::{Gate, MOMENT, Rig};
use aql::{Agent, AgentKind, Completion, Error, FaultKind, Grid, Result};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use tokio::time::timeout;

/// An executor of one future, which polls only when it is woken. `meanwhile` runs once the future
/// is pending. Returns its output and how often it was polled.
pub(super) fn block_on(mut work: Completion, meanwhile: impl FnOnce()) -> (Result<()>, u32) {
    struct Notify(mpsc::Sender<()>);
    impl Wake for Notify {
        fn wake(self: Arc<Self>) {
            let _ = self.0.send(());
        }
    }
    let (sender, woken) = mpsc::channel();
    let waker = Waker::from(Arc::new(Notify(sender)));
    let mut poll = || Future::poll(Pin::new(&mut work), &mut Context::from_waker(&waker));
    assert!(poll().is_pending());
    meanwhile();
    let outputs = (2..).find_map(|polls| {
        woken.recv_timeout(MOMENT * 3000).expect("a wake-up");
        match poll() {
            Poll::Ready(output) => Some((output, polls)),
            Poll::Pending => None,
        }
    });
    outputs.unwrap()
}

#[test]
fn a_pending_future_is_woken_once_when_its_work_ends() {
    let rig = Rig::new();
    let (mut queue, mut counter) = (rig.small_queue(), rig.agent.host_buffer(1).unwrap());
    let gate = Gate::close(&mut queue);
    let (output, polls) = block_on(rig.count(&mut queue, &mut counter), || {
        std::thread::sleep(5 * MOMENT);
        gate.open();
    });
    assert!(
        matches!((&output, polls), (Ok(()), 2)),
        "{output:?} after {polls} polls"
    );
    assert_eq!(*counter.try_view().unwrap(), [1]);
}

#[tokio::test]
async fn kernels_and_copies_are_awaited_on_tokio() {
    let rig = Rig::new();
    let (mut queue, mut copies) = (rig.small_queue(), rig.agent.copy_queue().unwrap());
    let (mut counter, mut seen) = (
        rig.agent.buffer(1).unwrap(),
        rig.agent.host_buffer(1).unwrap(),
    );
    for round in 1..=100 {
        rig.count(&mut queue, &mut counter).await.unwrap();
        copies.copy(&mut seen, &counter).unwrap().await.unwrap();
        assert_eq!(*seen.try_view().unwrap(), [round]);
    }
}

#[tokio::test]
async fn cancelling_a_wait_cancels_nothing_else() {
    let rig = Rig::new();
    let (mut queue, mut counter) = (rig.small_queue(), rig.agent.host_buffer(1).unwrap());
    let gate = Gate::close(&mut queue);
    let done = rig.count(&mut queue, &mut counter);
    let (aborted, patient) = (tokio::spawn(done), tokio::spawn(done));
    timeout(MOMENT, done).await.unwrap_err();
    aborted.abort();
    assert!(aborted.await.unwrap_err().is_cancelled());
    assert!(matches!(counter.try_view(), Err(Error::Busy)));
    gate.open();
    patient.await.unwrap().unwrap();
    done.await.unwrap();
    assert_eq!(*counter.try_view().unwrap(), [1]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn ten_thousand_are_pending_at_once() {
    let mut queue = Rig::new()
        .agent
        .queue_builder()
        .capacity(16_384)
        .build()
        .unwrap();
    let (gate, (report, reports)) = (Gate::close(&mut queue), mpsc::channel());
    let tasks: Vec<_> = (0..10_000)
        .map(|_| {
            let (mut work, mut report) = (queue.barrier().unwrap(), Some(report.clone()));
            tokio::spawn(poll_fn(move |context| {
                let polled = Future::poll(Pin::new(&mut work), context);
                report.take().map(|first| first.send(polled.is_pending()));
                polled
            }))
        })
        .collect();
    assert!(reports.iter().take(tasks.len()).all(|pending| pending));
    gate.open();
    for task in tasks {
        task.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_hang_is_a_timeout() {
    let mut queue = Rig::new()
        .agent
        .queue_builder()
        .timeout(MOMENT)
        .build()
        .unwrap();
    let gate = Gate::close(&mut queue);
    let done = queue.barrier().unwrap();
    assert!(matches!(done.await, Err(Error::Timeout(MOMENT))));
    gate.open();
    done.wait_timeout(MOMENT * 3000).unwrap();
    done.await.unwrap();
}

/// On the CPU, where a trap stops one queue and not the device.
#[test]
fn a_fault_wakes_a_pending_future() {
    let rig = Rig::on(Agent::open(AgentKind::Cpu).unwrap());
    let mut queue = rig.small_queue();
    let gate = Gate::close(&mut queue);
    // SAFETY: the kernel touches nothing.
    unsafe { queue.launch(&rig.kernel("trap"), Grid::SINGLE, ()) }.unwrap();
    let (output, _) = block_on(queue.barrier().unwrap(), || gate.open());
    assert!(
        matches!(&output, Err(Error::Fault(fault)) if fault.kind() == FaultKind::Kernel),
        "{output:?}"
    );
}

#[test]
fn a_future_outlives_its_queue_and_agent() {
    let mut queue = Rig::new().small_queue();
    let gate = Gate::close(&mut queue);
    block_on(queue.barrier().unwrap(), || drop((gate, queue)))
        .0
        .unwrap();
}
