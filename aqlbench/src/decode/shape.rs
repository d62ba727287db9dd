//! The sizes of a model, and where each of its weights lies.

use clap::ValueEnum;

/// The elements of an attention head.
pub(super) const HEAD: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Size {
    /// Small enough for a simulator
    Tiny,
    /// The sizes of SmolLM2-135M
    #[value(name = "135m")]
    Small,
    /// The sizes of Llama 3.2 1B
    #[value(name = "1b")]
    Large,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(super) layers: usize,
    /// The kernels are compiled for each of these widths.
    pub(super) dim: usize,
    /// The width of the keys, and of the values.
    pub(super) kv: usize,
    /// The width within the feed-forward network.
    pub(super) ffn: usize,
    pub(super) vocabulary: usize,
    /// A weight is its noise times this power of two, so that half precision holds it exactly.
    pub(super) scale: f32,
    /// How many are decoded, from an empty cache.
    pub(super) tokens: usize,
}

impl Size {
    /// The one that suits an agent.
    pub(crate) fn usual(agent: &aql::Agent) -> Self {
        match agent.kind() {
            aql::AgentKind::Cpu => Self::Tiny,
            _ => Self::Small,
        }
    }

    pub(crate) fn name(self) -> String {
        let value = self.to_possible_value().expect("none is skipped");
        value.get_name().into()
    }

    pub(crate) fn shape(self) -> Shape {
        let (layers, dim, kv, ffn, vocabulary, divisor, tokens) = match self {
            Self::Tiny => (2, 128, 64, 272, 64, 1024.0, 3),
            Self::Small => (30, 576, 192, 1536, 49_152, 2048.0, 128),
            Self::Large => (16, 2048, 512, 8192, 128_256, 4096.0, 32),
        };
        Shape {
            layers,
            dim,
            kv,
            ffn,
            vocabulary,
            scale: 1.0 / divisor,
            tokens,
        }
    }
}

/// A row-major matrix among the weights.
#[derive(Clone, Copy, Debug)]
pub(super) struct Matrix {
    pub(super) start: usize,
    pub(super) rows: usize,
    pub(super) columns: usize,
}

impl Matrix {
    pub(super) fn end(self) -> usize {
        self.start + self.rows * self.columns
    }

    /// This one and those after it up to `last`, as one.
    pub(super) fn through(self, last: Self) -> Self {
        let rows = (last.end() - self.start) / self.columns;
        Self { rows, ..self }
    }
}

impl Shape {
    /// It comes first, and also gives the logits.
    pub(super) fn embedding(&self) -> Matrix {
        Matrix {
            start: 0,
            rows: self.vocabulary,
            columns: self.dim,
        }
    }

    /// A layer's matrices, end to end: query, key, value, output, gate, up and down.
    pub(super) fn layer(&self, index: usize) -> [Matrix; 7] {
        let Self { dim, kv, ffn, .. } = *self;
        let sizes = [
            [dim, dim],
            [kv, dim],
            [kv, dim],
            [dim, dim],
            [ffn, dim],
            [ffn, dim],
            [dim, ffn],
        ];
        let weights: usize = sizes.iter().map(|[rows, columns]| rows * columns).sum();
        let mut start = self.embedding().end() + index * weights;
        sizes.map(|[rows, columns]| {
            let matrix = Matrix {
                start,
                rows,
                columns,
            };
            start = matrix.end();
            matrix
        })
    }

    pub(super) fn weights(&self) -> usize {
        self.layer(self.layers)[0].start
    }
}
