//! A plan in Graphviz's language.

use super::lowered::Place;
use super::node::{Alone, Node};
use super::planner::{self, Footprint, Wait};
use aql_queue::Access;
use std::fmt::{self, Display, Formatter, Write};

pub(super) struct Graphviz<'p> {
    pub(super) nodes: &'p [Node],
    pub(super) places: &'p [Place],
}

impl Display for Graphviz<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "digraph plan {{\n  node [shape=box]")?;
        let mut steps = Vec::from_iter(self.places.iter().map(|it| it.phase).zip(0..));
        steps.sort_unstable();
        for phase in steps.chunk_by(|a, b| a.0 == b.0) {
            writeln!(f, "  subgraph phase_{} {{\n    rank=same", phase[0].0)?;
            for &(_, step) in phase {
                let name = Escaped(self.nodes[step].kernel.name());
                writeln!(f, "    {step} [label=\"{step}: {name}\"]")?;
            }
            writeln!(f, "  }}")?;
        }
        // Arguments may have changed since it was planned, so the reasons are found afresh.
        let footprint = |(node, place): (&Node, &Place)| Footprint {
            is_alone: place.is_alone,
            ..node.footprint()
        };
        let footprints = Vec::from_iter(self.nodes.iter().zip(self.places).map(footprint));
        for (step, placement) in planner::plan(&footprints).iter().enumerate() {
            for &wait in &placement.waits {
                write!(f, "  {} -> {step} [label=\"", wait.step)?;
                self.write_reason(f, &footprints, step, wait)?;
                writeln!(f, "\"]")?;
            }
        }
        writeln!(f, "}}")
    }
}

impl Graphviz<'_> {
    fn write_reason(
        &self,
        f: &mut Formatter<'_>,
        footprints: &[Footprint],
        step: usize,
        wait: Wait,
    ) -> fmt::Result {
        if let Some([theirs, own]) = wait.touches {
            let verb = |step: usize, touch: usize, read, write| match footprints[step].touches
                [touch]
                .access
            {
                Access::Read => read,
                Access::Write => write,
            };
            let does = verb(step, own, "reads", "writes");
            let did = verb(wait.step, theirs, "read", "wrote");
            return write!(f, "argument {own} {does} what argument {theirs} {did}");
        }
        let alone = match footprints[step].is_alone {
            true => step,
            false => wait.step,
        };
        match self.nodes[alone].alone() {
            Some(Alone::Cooperative) => write!(f, "{alone} is cooperative"),
            Some(Alone::Globals) => write!(f, "{alone} may use its module's globals"),
            Some(Alone::BareAddress { parameter }) => {
                write!(f, "{alone} has a bare address in parameter {parameter}")
            }
            None => write!(f, "{alone} had a bare address when it was planned"),
        }
    }
}

/// Text as it must stand between quotes to be shown as it is.
struct Escaped<'t>(&'t str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '"' | '\\' => write!(f, "\\{character}"),
            '&' => f.write_str("&amp;"),
            _ if character.is_control() => f.write_char(char::REPLACEMENT_CHARACTER),
            _ => f.write_char(character),
        })
    }
}
