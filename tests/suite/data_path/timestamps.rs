//! The device's times for each launch and copy.

use crate::rig::{Gate, MOMENT, Rig};
use aql::{Error, Grid, Span, Trace};
use serde_json::Value;
use std::time::{Duration, Instant};

/// Allows for the time that it takes to read two clocks.
const SKEW: Duration = Duration::from_millis(10);

fn names(trace: &Trace) -> Vec<&str> {
    trace.spans().iter().map(|span| &*span.name).collect()
}

/// A fill and a copy on one queue, and between them two kernels on another, held back for a while.
/// Returns the host's times just before they were let go and just after they had finished.
fn traced_job() -> (Trace, Instant, Instant) {
    let rig = Rig::new();
    let options = rig.agent.queue_builder().profiling(true);
    let (mut queue, mut copies) = (options.build().unwrap(), options.build_copy().unwrap());
    let [mut x, mut y] = [(); 2].map(|()| rig.agent.buffer(256).unwrap());
    let gate = Gate::close(&mut queue);
    copies.after([queue.barrier().unwrap()]).unwrap();
    copies.fill(&mut x, 1).unwrap();
    rig.scale_add(&mut queue, &x, &mut y, [2, 0]);
    let computed = rig.count(&mut queue, &mut y);
    let copied = copies.copy(&mut x, &y).unwrap();
    std::thread::sleep(2 * MOMENT);
    let opened = Instant::now();
    gate.open();
    copied.wait().unwrap();
    let finished = Instant::now();
    // Times must be those of the work, not those of collecting them.
    std::thread::sleep(2 * MOMENT);
    let mut trace = Trace::new();
    for last in [computed, copied, copied] {
        trace.collect(last).unwrap();
    }
    (trace, opened, finished)
}

#[test]
fn spans_are_in_host_time_and_in_order() {
    let (trace, opened, finished) = traced_job();
    assert_eq!(names(&trace), ["scale_add", "count", "fill", "copy"]);
    for Span {
        name, start, end, ..
    } in trace.spans()
    {
        let times = [opened - SKEW, *start, *end, finished + SKEW];
        assert!(times.is_sorted(), "{name}: {times:?}");
    }
    for queue in trace.spans().chunks(2) {
        assert_eq!(queue[0].queue, queue[1].queue);
        assert!(
            queue[0].end <= queue[1].start && queue[0].start < queue[1].end,
            "{queue:?}"
        );
    }
}

#[test]
fn the_chrome_trace_parses_and_holds_every_span() {
    let events = |trace: &Trace| {
        let mut json = Vec::new();
        trace.write_chrome_json(&mut json).unwrap();
        let document: Value = serde_json::from_slice(&json).unwrap();
        document["traceEvents"].as_array().unwrap().clone()
    };
    assert!(events(&Trace::new()).is_empty());
    let (trace, ..) = traced_job();
    let (spans, rows): (Vec<_>, Vec<_>) = events(&trace)
        .into_iter()
        .partition(|event| event["ph"] == "X");
    assert_eq!((spans.len(), rows.len()), (4, 2));
    let origin = trace.spans().iter().map(|span| span.start).min().unwrap();
    for (event, span) in spans.iter().zip(trace.spans()) {
        assert_eq!(
            (&event["name"], &event["tid"]),
            (&Value::from(&*span.name), &rows[span.queue]["tid"])
        );
        for (field, time) in [("ts", span.start - origin), ("dur", span.end - span.start)] {
            assert_eq!(
                (event[field].as_f64().unwrap() * 1e3).round() as u128,
                time.as_nanos()
            );
        }
    }
}

#[test]
fn each_step_of_a_batch_is_timed_and_late_ones_are_counted_as_lost() {
    let rig = Rig::new();
    let mut queue = rig
        .agent
        .queue_builder()
        .capacity(64)
        .profiling(true)
        .build()
        .unwrap();
    let (mut batch, mut counter) = (rig.agent.batch(), rig.agent.buffer::<u32>(1).unwrap());
    queue.prepare(&rig.kernel("count")).unwrap();
    let mut trace = Trace::new();
    trace.collect(queue.barrier().unwrap()).unwrap();
    for _ in 0..100 {
        let step = batch.push(&rig.kernel("count"), Grid::SINGLE, (&mut counter,));
        step.unwrap();
    }
    // SAFETY: the kernel writes one element, atomically.
    trace
        .collect(unsafe { queue.submit(&batch) }.unwrap())
        .unwrap();
    assert_eq!((names(&trace), trace.lost()), (vec!["count"; 64], 36));
}

#[test]
fn a_queue_that_is_not_profiling_says_so() {
    let mut queue = Rig::new().small_queue();
    let error = Trace::new().collect(queue.barrier().unwrap()).unwrap_err();
    assert!(matches!(error, Error::Invalid(text) if text.contains("profiling(true)")));
}
