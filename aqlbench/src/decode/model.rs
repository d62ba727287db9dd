//! The launches that decode one token.

use super::shape::{HEAD, Matrix, Shape};
use crate::workload::Argument::{self, Read, Value, Write};
use crate::workload::{Step, Tensor, Workload, count};

pub(super) const FIRST_TOKEN: u32 = 1;
/// Not a number as one float or as two halves, and no token.
const POISON: u32 = u32::MAX;

/// A model's tensors. Weights and caches are halves, two to a word.
struct Model {
    shape: Shape,
    weights: Tensor,
    gains: Tensor,
    keys: Tensor,
    values: Tensor,
    /// The token and its position.
    state: Tensor,
    x: Tensor,
    /// What a norm or attention makes of `x`.
    hidden: Tensor,
    /// What is added to `x`.
    y: Tensor,
    qkv: [Tensor; 3],
    gate: Tensor,
    up: Tensor,
}

/// A pass is one token. The results are the last token's logits, and every token chosen.
pub(crate) fn workload(shape: Shape, is_fused: bool) -> Workload {
    let Shape {
        layers, dim, kv, ..
    } = shape;
    let mut work = Workload::default();
    let model = Model {
        shape,
        weights: work.on_device(shape.weights() / 2),
        gains: work.on_device((2 * layers + 1) * dim),
        keys: work.on_device(layers * shape.tokens * kv / 2),
        values: work.on_device(layers * shape.tokens * kv / 2),
        state: work.on_device(2),
        x: work.on_device(dim),
        hidden: work.on_device(dim),
        y: work.on_device(dim),
        qkv: [dim, kv, kv].map(|words| work.on_device(words)),
        gate: work.on_device(shape.ffn),
        up: work.on_device(shape.ffn),
    };
    let (logits, chosen) = (work.on_device(shape.vocabulary), work.on_host(shape.tokens));

    let weights = [Write(model.weights), Value(shape.scale.to_bits())];
    let set_up = vec![
        Step::for_each("seed_weights", shape.weights() / 8, &weights),
        Step::for_each("seed_gains", model.gains.words, &[Write(model.gains)]),
    ];
    let reset = [model.keys, model.values, logits, chosen]
        .map(|tensor| Step::fill(tensor, POISON))
        .into_iter()
        .chain([
            Step::fill(model.state.part(0, 1), FIRST_TOKEN),
            Step::fill(model.state.part(1, 1), 0),
        ]);

    let (table, state) = (model.matrix(shape.embedding()), model.state);
    let embed = [Write(model.x), Read(table), Read(state), count(dim)];
    let mut steps = vec![exactly("embed", dim, &embed)];
    for layer in 0..layers {
        match is_fused {
            true => steps.extend(model.fused_layer(layer)),
            false => steps.extend(model.layer(layer)),
        }
    }
    let choose = [
        Write(state),
        Write(chosen),
        Read(logits),
        count(logits.words),
    ];
    steps.extend([
        model.rmsnorm(2 * layers),
        model.matvec(logits, shape.embedding(), model.hidden),
        Step::new("argmax", 1, 1024, &choose),
    ]);
    Workload {
        set_up,
        reset: reset.collect(),
        steps,
        passes: shape.tokens,
        results: vec![logits, chosen],
        ..work
    }
}

/// A kernel that takes one workgroup of `items`, or several of 512.
fn exactly(kernel: &str, items: usize, arguments: &[Argument]) -> Step {
    let threads = if items <= 1024 { items } else { 512 };
    assert!(items.is_multiple_of(threads));
    Step::new(kernel, items / threads, threads, arguments)
}

impl Model {
    fn layer(&self, layer: usize) -> [Step; 14] {
        let Shape { dim, kv, ffn, .. } = self.shape;
        let [query, key, value, output, gate, up, down] = self.shape.layer(layer);
        let ([q, k, v], [keys, values]) = (self.qkv, self.caches(layer));
        let rope = [
            Write(q),
            Read(k),
            Read(v),
            Write(keys),
            Write(values),
            Read(self.state),
            count(dim),
            count(kv),
        ];
        let add = || Step::for_each("add", dim, &[Write(self.x), Read(self.y)]);
        [
            self.rmsnorm(2 * layer),
            self.matvec(q, query, self.hidden),
            self.matvec(k, key, self.hidden),
            self.matvec(v, value, self.hidden),
            exactly("rope", dim / 2 + kv, &rope),
            self.attention(layer),
            self.matvec(self.y, output, self.hidden),
            add(),
            self.rmsnorm(2 * layer + 1),
            self.matvec(self.gate, gate, self.hidden),
            self.matvec(self.up, up, self.hidden),
            Step::for_each("silu_mul", ffn, &[Write(self.gate), Read(self.up)]),
            self.matvec(self.y, down, self.gate),
            add(),
        ]
    }

    fn fused_layer(&self, layer: usize) -> [Step; 5] {
        let Shape { dim, kv, ffn, .. } = self.shape;
        let [query, _, value, output, gate, up, down] = self.shape.layer(layer);
        let ([keys, values], qkv) = (self.caches(layer), query.through(value));
        let project = [
            Write(self.qkv[0]),
            Write(keys),
            Write(values),
            Read(self.matrix(qkv)),
            Read(self.x),
            Read(self.gain(2 * layer)),
            Read(self.state),
            count(kv),
        ];
        let glu = [
            Write(self.gate),
            Read(self.matrix(gate.through(up))),
            Read(self.x),
            Read(self.gain(2 * layer + 1)),
            count(ffn),
        ];
        [
            Step::new(&format!("norm_qkv_rope_{dim}"), qkv.rows / 8, 128, &project),
            self.attention(layer),
            self.product("matvec_add", 8, self.x, output, self.hidden),
            Step::new(&format!("norm_glu_{dim}"), ffn.div_ceil(12), 384, &glu),
            self.product("matvec_add", 8, self.x, down, self.gate),
        ]
    }

    fn rmsnorm(&self, gain: usize) -> Step {
        let (gain, n) = (self.gain(gain), count(self.shape.dim));
        let arguments = [Write(self.hidden), Read(self.x), Read(gain), n];
        Step::new("rmsnorm", 1, 256, &arguments)
    }

    fn matvec(&self, to: Tensor, matrix: Matrix, from: Tensor) -> Step {
        self.product("matvec", 4, to, matrix, from)
    }

    /// A kernel with a warp for each row, and this many `warps` in a workgroup.
    fn product(
        &self,
        kernel: &str,
        warps: usize,
        to: Tensor,
        matrix: Matrix,
        from: Tensor,
    ) -> Step {
        let (n, rows) = (count(matrix.columns), count(matrix.rows));
        let arguments = [Write(to), Read(self.matrix(matrix)), Read(from), n, rows];
        Step::new(kernel, matrix.rows.div_ceil(warps), 32 * warps, &arguments)
    }

    fn attention(&self, layer: usize) -> Step {
        let (Shape { dim, kv, .. }, [keys, values]) = (self.shape, self.caches(layer));
        let arguments = [
            Write(self.hidden),
            Read(self.qkv[0]),
            Read(keys),
            Read(values),
            Read(self.state),
            count(kv),
            count(dim / kv),
        ];
        Step {
            group_memory: 4 * self.shape.tokens as u32,
            ..Step::new("attention", dim / HEAD, 256, &arguments)
        }
    }

    fn matrix(&self, matrix: Matrix) -> Tensor {
        (self.weights).part(matrix.start / 2, matrix.rows * matrix.columns / 2)
    }

    fn gain(&self, index: usize) -> Tensor {
        self.gains.part(index * self.shape.dim, self.shape.dim)
    }

    fn caches(&self, layer: usize) -> [Tensor; 2] {
        let words = self.keys.words / self.shape.layers;
        [self.keys, self.values].map(|cache| cache.part(layer * words, words))
    }
}
