//! Running one step in a process of its own, under a deadline.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result};
use nix::errno::Errno;
use serde::Serialize;
use serde_json::{Map, Value};

use super::message::{Message, Status};
use super::patient::Patient;
use crate::measure::interrupt;

/// How many lines of a trace, or of other output, are kept: the last ones.
const KEPT: usize = 60;
const TICK: Duration = Duration::from_millis(5);

/// Ioctls in a row with one name and one result.
#[derive(Debug, Serialize)]
struct Ioctls {
    name: String,
    /// `ok`, an errno's name, or `unfinished`.
    result: String,
    times: u32,
}

#[derive(Debug, Serialize)]
pub(super) struct Outcome {
    pub(super) name: &'static str,
    pub(super) status: Status,
    pub(super) detail: String,
    #[serde(skip)]
    pub(super) facts: Map<String, Value>,
    /// Kept only for a step that went wrong, like `output`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ioctls: Vec<Ioctls>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    output: Vec<String>,
}

impl Outcome {
    pub(super) fn skipped(name: &'static str, why: impl Into<String>) -> Self {
        Self {
            name,
            status: Status::Skipped,
            detail: why.into(),
            facts: Map::new(),
            ioctls: Vec::new(),
            output: Vec::new(),
        }
    }

    fn hear(&mut self, line: String) {
        match serde_json::from_str(&line) {
            Ok(Message::IoctlStarted(name)) => self.ioctls.push(Ioctls {
                name,
                result: "unfinished".into(),
                times: 1,
            }),
            Ok(Message::IoctlEnded(errno)) => self.end_ioctl(errno),
            Ok(Message::Fact(key, value)) => drop(self.facts.insert(key, value)),
            Ok(Message::Verdict(status, detail)) => (self.status, self.detail) = (status, detail),
            Err(_) => self.output.push(line),
        }
    }

    fn end_ioctl(&mut self, errno: i32) {
        let Some(mut ended) = self.ioctls.pop() else {
            return;
        };
        ended.result = match errno {
            0 => "ok".into(),
            _ => format!("{:?}", Errno::from_raw(errno)),
        };
        match self.ioctls.last_mut() {
            Some(last) if (&last.name, &last.result) == (&ended.name, &ended.result) => {
                last.times += 1;
            }
            _ => self.ioctls.push(ended),
        }
    }

    /// Judges the step by how its process ended, or by its not having ended.
    fn conclude(&mut self, exit: Option<ExitStatus>, deadline: Duration) {
        let trouble = match exit {
            Some(exit) if exit.success() => None,
            Some(exit) => Some((Status::Crashed, format!("its process ended with {exit}"))),
            None => Some((Status::Hung, format!("killed after {deadline:?}"))),
        };
        if let Some((status, detail)) = trouble {
            let said = Some(&*self.detail).filter(|said| !said.is_empty());
            let details: Vec<_> = said.into_iter().chain([&*detail]).collect();
            (self.status, self.detail) = (status, details.join("; then "));
        }
        let kept = if self.status.is_bad() { KEPT } else { 0 };
        self.ioctls.drain(..self.ioctls.len().saturating_sub(kept));
        self.output.drain(..self.output.len().saturating_sub(kept));
    }

    /// What a step that went wrong did and printed.
    pub(super) fn evidence(&self) -> String {
        let mut text = format!("`{}` {}: {}", self.name, self.status, self.detail);
        for Ioctls {
            name,
            result,
            times,
        } in &self.ioctls
        {
            text += &format!("\n  ioctl {name}: {result}");
            if *times > 1 {
                text += &format!(" ({times} times)");
            }
        }
        let printed = self.output.iter().map(|line| format!("\n  | {line}"));
        text.extend(printed);
        text
    }
}

pub(super) fn run(name: &'static str, patient: &Patient, deadline: Duration) -> Result<Outcome> {
    let timeout = humantime::format_duration(patient.timeout);
    let start = || -> io::Result<_> {
        let (reader, writer) = io::pipe()?;
        let child = Command::new(env::current_exe()?)
            .args(["doctor", "--step", name])
            .arg(format!("--agent={}", patient.selector))
            .args([
                format!("--patience={timeout}"),
                format!("--timeout={timeout}"),
            ])
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        Ok((child, BufReader::new(reader)))
    };
    let (mut child, reader) = start().context("cannot start a step's process")?;
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        let mut lines = reader.split(b'\n').map_while(Result::ok);
        lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
    });

    let (mut outcome, started) = (Outcome::skipped(name, ""), Instant::now());
    let mut exit = None;
    while exit.is_none() && started.elapsed() < deadline && !interrupt::requested() {
        match lines.recv_timeout(TICK) {
            Ok(line) => outcome.hear(line),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                thread::sleep(TICK / 5);
                exit = child.try_wait()?;
            }
        }
    }
    if exit.is_none() {
        abandon(child);
    }
    interrupt::check()?;
    lines.try_iter().for_each(|line| outcome.hear(line));
    outcome.conclude(exit, deadline);
    Ok(outcome)
}

/// A process that is stuck in the driver may never die, so nothing that matters waits for it.
fn abandon(mut child: Child) {
    let _ = child.kill();
    thread::spawn(move || child.wait());
}
