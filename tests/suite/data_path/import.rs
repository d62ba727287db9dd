//! Ordinary memory, used by the device where it is.

use super::{pattern, series};
use crate::rig::{Gate, Rig, open};
use aql::{Error, Grid, MemoryKind, SliceMut};
use memmap2::MmapMut;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

#[test]
fn a_vec_is_written_in_place_and_given_back() {
    let (rig, original) = (Rig::new(), vec![0_u32; 3000]);
    let (mut queue, address) = (rig.small_queue(), original.as_ptr());
    let x = rig.agent.import(series(3000, |i| i)).unwrap();
    let mut y = rig.agent.import(original).unwrap();
    rig.scale_add(&mut queue, &x, &mut y, [3, 1]);
    assert_eq!(y.view().unwrap().as_ptr(), address);
    let returned = y.into_inner().unwrap();
    assert_eq!(returned.as_ptr(), address);
    assert_eq!(returned, series(3000, |i| 3 * i + 1));
}

#[test]
fn a_borrowed_slice_shows_the_kernels_writes_while_it_is_imported() {
    let (rig, mut words) = (Rig::new(), [7_u32; 40]);
    let (mut queue, lent) = (rig.small_queue(), &raw mut words[5..25]);
    let x = rig.agent.buffer_from(&series(20, |i| i)).unwrap();
    // SAFETY: the array outlives the buffer, and is read only after the work has finished.
    unsafe {
        let mut y = rig.agent.import_borrowed(lent).unwrap();
        rig.scale_add(&mut queue, &x, &mut y, [2, 0])
            .wait()
            .unwrap();
        assert_eq!(*lent, series(20, |i| 2 * i)[..]);
    }
    assert_eq!([&words[..5], &words[25..]].concat(), [7; 20]);
}

#[test]
fn a_mapped_file_is_read_and_written_in_place() {
    let rig = Rig::new();
    let mut file = match rig.agent.kind() {
        // NVIDIA's driver pins the pages, which Linux refuses for a file on disk.
        aql::AgentKind::Cuda => tempfile::tempfile_in("/dev/shm").unwrap(),
        _ => tempfile::tempfile().unwrap(),
    };
    file.write_all(bytemuck::cast_slice(&series(4000, |i| i)))
        .unwrap();
    // SAFETY: the file has no name, so nobody else changes it.
    let mut mapped = rig
        .agent
        .import(unsafe { MmapMut::map_mut(&file) }.unwrap())
        .unwrap();
    let (x, y) = SliceMut::from(&mut mapped)
        .cast()
        .unwrap()
        .split_at(2000)
        .unwrap();
    rig.scale_add(&mut rig.small_queue(), x.as_slice(), y, [5, 0])
        .wait()
        .unwrap();
    let mut on_disk = vec![0_u32; 2000];
    file.read_exact_at(bytemuck::cast_slice_mut(&mut on_disk), 8000)
        .unwrap();
    assert_eq!(on_disk, series(2000, |i| 5 * i));
}

#[test]
fn a_cast_needs_whole_aligned_elements() {
    let bytes = open().buffer::<u8>(16).unwrap();
    let words = |range| {
        bytes
            .slice(range)
            .unwrap()
            .cast::<u32>()
            .map(|words| words.len())
    };
    assert_eq!(words(4..16).unwrap(), 3);
    for range in [0..15, 1..5] {
        assert!(matches!(words(range), Err(Error::Invalid(_))));
    }
}

#[test]
fn any_alignment_and_length_will_do() {
    let agent = open();
    let (mut copies, source) = (
        agent.copy_queue().unwrap(),
        agent.buffer_from(&pattern(8200)).unwrap(),
    );
    for (start, len) in [
        (0, 1),
        (1, 1),
        (3, 4093),
        (4095, 2),
        (4096, 4096),
        (77, 8200),
        (9, 0),
    ] {
        let mut pages = MmapMut::map_anon(3 * 4096).unwrap();
        // SAFETY: the pages outlive the buffer, whose work is waited for.
        let mut lent =
            unsafe { agent.import_borrowed(&raw mut pages[start..start + len]) }.unwrap();
        copies
            .copy(&mut lent, source.slice(..len).unwrap())
            .unwrap()
            .wait()
            .unwrap();
        drop(lent);
        let mut expected = vec![0; pages.len()];
        expected[start..start + len].copy_from_slice(&pattern(len));
        assert!(*pages == *expected, "{len} bytes at {start}");
    }
}

#[test]
fn two_imports_share_a_page_and_either_outlives_the_other() {
    let rig = Rig::new();
    let mut queue = rig.small_queue();
    for survivor in [0, 1] {
        let mut page = MmapMut::map_anon(4096).unwrap();
        let words: &mut [u32] = bytemuck::cast_slice_mut(&mut page);
        // SAFETY: the page outlives the buffers, whose work is waited for.
        let lend = |half: &mut [u32]| unsafe { rig.agent.import_borrowed(half) }.unwrap();
        let mut halves: Vec<_> = words[..6].chunks_mut(3).map(lend).collect();
        for half in &mut halves {
            rig.count(&mut queue, half).wait().unwrap();
        }
        drop(halves.remove(1 - survivor));
        rig.count(&mut queue, &mut halves[0]).wait().unwrap();
        drop(halves);
        assert_eq!([words[3 * survivor], words[3 - 3 * survivor]], [2, 1]);
    }
}

#[test]
fn a_dropped_import_keeps_its_owner_until_its_work_has_finished() {
    struct Owner(
        [u32; 1],
        #[expect(dead_code, reason = "only counted")] Arc<()>,
    );
    impl AsMut<[u32]> for Owner {
        fn as_mut(&mut self) -> &mut [u32] {
            &mut self.0
        }
    }
    let (rig, owners) = (Rig::new(), Arc::new(()));
    let mut queue = rig.small_queue();
    let mut counter = rig.agent.import(Owner([0], owners.clone())).unwrap();
    let gate = Gate::close(&mut queue);
    rig.count(&mut queue, &mut counter);
    drop(counter);
    rig.agent.budget(MemoryKind::Host).unwrap();
    assert_eq!(Arc::strong_count(&owners), 2);
    gate.open();
    drop(queue);
    assert_eq!(Arc::strong_count(&owners), 1);
}

#[test]
fn an_import_that_a_batch_holds_is_not_given_back() {
    let rig = Rig::new();
    let (mut counter, mut batch) = (rig.agent.import(vec![4_u32]).unwrap(), rig.agent.batch());
    batch
        .push(&rig.kernel("count"), Grid::SINGLE, (&mut counter,))
        .unwrap();
    let refused = counter.into_inner().unwrap_err();
    assert!(matches!(refused.error(), Error::Busy));
    let mut queue = rig.small_queue();
    // SAFETY: the kernel writes one element.
    unsafe { queue.submit(&batch) }.unwrap();
    drop(batch);
    assert_eq!(refused.into_inner().into_inner().unwrap(), [5]);
}
