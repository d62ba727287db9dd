//! Which recorded uses conflict.

use aql_queue::Access::{self, Read, Write};
use aql_queue::{Lane, Stamp, Uses};

fn conflicts(uses: &Uses, access: Access) -> Vec<(usize, u64)> {
    let plain = |(lane, stamp): (Lane, Stamp)| (lane.index(), stamp.get());
    uses.conflicts(access).map(plain).collect()
}

#[test]
fn reads_wait_for_writes_and_writes_for_everything() {
    for record in [Uses::record_exclusive, Uses::record_shared] {
        let uses = Uses::new();
        assert_eq!(conflicts(&uses, Write), []);
        for (lane, stamp, access) in [(0, 1, Write), (0, 2, Read), (63, 3, Read), (64, 4, Write)] {
            let lane = Lane::all().nth(lane).unwrap();
            record(&uses, lane, Stamp::new(stamp), access);
        }
        assert_eq!(conflicts(&uses, Read), [(0, 1), (64, 4)]);
        assert_eq!(conflicts(&uses, Write), [(0, 2), (63, 3), (64, 4)]);
    }
}

#[test]
fn late_record_of_an_earlier_shared_use_changes_nothing() {
    let (uses, lane) = (Uses::new(), Lane::all().next().unwrap());
    uses.record_shared(lane, Stamp::new(9), Write);
    uses.record_shared(lane, Stamp::new(8), Write);
    assert_eq!([Read, Write].map(|a| conflicts(&uses, a)), [[(0, 9)]; 2]);
}

#[test]
fn every_lane_is_told_from_every_other() {
    for user in Lane::all() {
        let uses = Uses::new();
        assert!(!uses.used_beyond(user));
        uses.record_exclusive(user, Stamp::new(1), Read);
        assert_eq!(conflicts(&uses, Write), [(user.index(), 1)]);
        assert!(Lane::all().all(|lane| uses.used_beyond(lane) == (lane != user)));
    }
}
