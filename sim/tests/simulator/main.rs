//! The simulator's tests. They drive it through a raw client that shares no code with it or with
//! the library, and that makes a mistake when it is told to.

mod behaviour;
mod client;
mod code;
mod launcher;
mod machine;
mod memory;
mod mistakes;
mod queue;
mod sdma;

use kfd_sim::{Gpu, Inside, Rule, Severity, Sim};

const EINVAL: Severity = Severity::Refused(libc::EINVAL);

fn gfx942() -> Sim {
    Sim::new(Gpu::Gfx942)
}

/// Whether the client has been told to make this mistake.
fn making(mistake: &str) -> bool {
    static MISTAKE: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| std::env::var("MISTAKE").unwrap_or_default());
    *MISTAKE == mistake
}

/// `right`, unless the client has been told to make this mistake.
fn unless<T>(mistake: &str, wrong: T, right: T) -> T {
    if making(mistake) { wrong } else { right }
}

/// `body` breaks no rule at all; and making each mistake, it breaks that mistake's rule.
#[track_caller]
fn catches(sim: Sim, body: fn(Inside), mistakes: &[(&str, Rule, Severity)]) {
    let right = sim.test(body);
    assert!(
        right
            .assert_clean()
            .findings
            .iter()
            .all(|finding| finding.rule == Rule::Injected),
        "{right}"
    );
    for &(mistake, rule, severity) in mistakes {
        let wrong = sim
            .clone()
            .env("MISTAKE", mistake)
            .env("RUST_BACKTRACE", "0")
            .test(body);
        assert!(
            wrong.found(rule, severity) && !wrong.passed(),
            "missed {mistake:?}: {wrong}"
        );
        assert!(wrong.stderr.contains(&format!("[{rule:?}]")), "{wrong}");
    }
}
