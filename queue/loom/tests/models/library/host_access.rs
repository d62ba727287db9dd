//! A view racing a batch, which borrows nothing.

use super::agent::{Rig, submit, value};
use super::memory::shadow;
use crate::error::Error;
use crate::memory::HostBuffer;
use crate::{explore, race};

/// What a view shows, if one can be had now. Loom fails the model if a kernel writes meanwhile.
fn look(buffer: &HostBuffer<u64>) -> Option<u64> {
    match buffer.try_view() {
        Ok(_view) => Some(shadow(buffer.address()).read()),
        Err(error) => {
            assert!(matches!(error, Error::Busy));
            None
        }
    }
}

#[test]
fn a_view_sees_all_of_a_batch_or_none() {
    explore(3, || {
        let rig = Rig::new();
        let ((mut queue, device), mut sum) = (rig.queue(2), rig.buffer());
        let (batch, mut seen, mut ran) = (rig.batch(&mut sum, 2), None, false);
        race!(seen = look(&sum), {
            ran = submit(&mut queue, &batch).is_ok();
            device.run();
        });
        rig.finish();
        assert!(matches!(seen, None | Some(0 | 2)), "half a batch");
        assert_eq!(value(&sum), if ran { 2 } else { 0 });
        ran && seen == Some(2)
    });
}

/// The batch goes in parts, and the read waits for them all.
#[test]
fn a_read_sees_all_of_a_long_batch_or_none() {
    explore(2, || {
        let rig = Rig::new();
        let ((mut queue, device), mut sum) = (rig.queue(4), rig.buffer());
        let (batch, mut seen, mut ran) = (rig.batch(&mut sum, 5), 0, false);
        device.run_when_awaited();
        race!(seen = value(&sum), ran = submit(&mut queue, &batch).is_ok());
        rig.finish();
        assert!(matches!(seen, 0 | 5), "half a batch");
        assert_eq!(value(&sum), if ran { 5 } else { 0 });
        seen == 5
    });
}

#[test]
fn a_write_comes_before_a_batch_or_after_it() {
    explore(3, || {
        let rig = Rig::new();
        let ((queue, device), mut sum) = (rig.shared_queue(2), rig.buffer());
        let (batch, mut ran, mut wrote) = (rig.batch(&mut sum, 1), false, false);
        let address = sum.address();
        race!(
            if let Ok(_view) = sum.try_view_mut() {
                shadow(address).write(10);
                wrote = true;
            },
            {
                ran = submit(&queue, &batch).is_ok();
                device.run();
            },
        );
        rig.finish();
        let alone = u64::from(ran) + 10 * u64::from(wrote);
        assert!(value(&sum) == alone || wrote && value(&sum) == 10);
        value(&sum) == 11
    });
}
