//! The texts of failed assertions, kept until the trap that follows each is reported.
//!
//! A hostcall does not say which queue it comes from. So a text goes to the next queue that is seen
//! to have trapped, which is told that it may not be its own unless there is no other queue.

use super::lock;
use std::sync::Mutex;

/// Work-items usually fail the same few assertions.
const MOST: usize = 4;

#[derive(Default)]
pub(super) struct Assertions(Mutex<State>);

#[derive(Default)]
struct State {
    /// How many have failed so far.
    count: u64,
    /// Each text once, with the count at its latest failure. The latest is last.
    texts: Vec<(u64, String)>,
    /// The count when a trap was last reported.
    reported: u64,
}

impl Assertions {
    /// How many have failed. A queue made now has no part in those.
    pub(super) fn count(&self) -> u64 {
        lock(&self.0).count
    }

    /// Keeps `text`, and says whether it is news: each work-item that fails sends its own copy.
    pub(super) fn record(&self, text: &[u8]) -> bool {
        let text = String::from_utf8_lossy(text).trim_end().to_owned();
        let state = &mut *lock(&self.0);
        let known = state.texts.iter().position(|(_, known)| *known == text);
        let last_time = known.map_or(0, |place| state.texts.remove(place).0);
        if state.texts.len() == MOST {
            state.texts.remove(0);
        }
        state.count += 1;
        state.texts.push((state.count, text));
        last_time <= state.reported
    }

    /// Notes that a queue has stopped. Any text so far may have been its own.
    pub(super) fn doubt_all(&self) {
        let state = &mut *lock(&self.0);
        state.reported = state.count;
    }

    /// What to add to the trap of a queue that was made at count `since`, and may be the only one.
    pub(super) fn explain(&self, since: u64, is_alone: bool) -> Option<String> {
        let state = &mut *lock(&self.0);
        let after = |count| {
            let texts = state.texts.iter().filter(|(at, _)| *at > count);
            let texts: Vec<_> = texts.map(|(_, text)| text.as_str()).collect();
            (!texts.is_empty()).then(|| texts.join("; "))
        };
        let doubtful = |texts| format!("this failed, perhaps on another queue: {texts}");
        let certain = after(since.max(state.reported)).filter(|_| is_alone);
        let explanation = certain.or_else(|| after(since).map(doubtful));
        state.reported = state.count;
        explanation
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_goes_to_the_next_trap_and_is_doubtful_after_that() {
        let assertions = Assertions::default();
        assert_eq!(assertions.explain(0, true), None);
        let news = [b"a\n", b"b\n", b"a\n"].map(|text| assertions.record(text));
        assert_eq!(news, [true, true, false]);
        assert_eq!(assertions.explain(0, true).unwrap(), "b; a");
        assert!(
            assertions
                .explain(0, true)
                .unwrap()
                .ends_with("another queue: b; a")
        );
        assert_eq!(assertions.explain(assertions.count(), true), None);
        assert!(assertions.record(b"a"));
        assert_eq!(assertions.explain(0, true).unwrap(), "a");
    }
}
