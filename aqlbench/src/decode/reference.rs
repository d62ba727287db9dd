//! The model on the host, to check an agent's results.
//!
//! It is told the tokens, so it takes all positions through a layer at once. Each row of weights is
//! then made from its seed once and never stored.

use std::num::NonZero;
use std::thread;

use anyhow::{Result, bail, ensure};
use half::f16;

use super::model::FIRST_TOKEN;
use super::shape::{HEAD, Matrix, Shape};
use crate::measure::interrupt;
use crate::workload::noise;

/// How far a logit may be from the host's, as a share of their root mean square. Sums are taken in
/// other orders, and that can change how a key or a value is rounded to half precision.
const TOLERANCE: f32 = 0.003;

/// A vector for each position.
type Vectors = Vec<Vec<f32>>;

/// Checks the results of a turn. Gives the largest error, measured as [`TOLERANCE`] is.
pub(crate) fn check(shape: &Shape, results: &[Vec<u32>]) -> Result<f32> {
    let [found, chosen] = results else {
        bail!("the results are not logits and tokens");
    };
    if let Some(at) = (chosen.iter()).position(|&token| token as usize >= shape.vocabulary) {
        bail!("the result is wrong: no token was chosen at position {at}");
    }
    let (&last, earlier) = chosen.split_last().expect("there is a token");
    let wanted = logits(shape, &[&[FIRST_TOKEN], earlier].concat())?;
    let (found, size) = (bytemuck::cast_slice::<_, f32>(found), magnitude(&wanted));
    let mut largest = 0.0;
    for (index, (found, wanted)) in found.iter().zip(wanted).enumerate() {
        let error = (found - wanted).abs() / size;
        ensure!(
            error <= TOLERANCE,
            "logit {index} is wrong: it is {found}, and the host's is {wanted}"
        );
        largest = error.max(largest);
    }
    ensure!(
        found.iter().all(|&logit| logit <= found[last as usize]),
        "the last token is wrong: {last} has not the largest logit"
    );
    Ok(largest)
}

/// The logits that follow `tokens`.
fn logits(shape: &Shape, tokens: &[u32]) -> Result<Vec<f32>> {
    let embed = |&token: &u32| row(shape, shape.embedding(), token as usize);
    let mut x: Vectors = tokens.iter().map(embed).collect();
    for layer in 0..shape.layers {
        interrupt::check()?;
        let [query, key, value, output, gate, up, down] = shape.layer(layer);
        let normal = normalised(&x, 2 * layer);
        let [q, k, v] = [query, key, value].map(|matrix| multiply(shape, matrix, &normal));
        let mixed = attend(&rotated(q), &halved(rotated(k)), &halved(v));
        combine(&mut x, &multiply(shape, output, &mixed), |x, y| x + y);

        let normal = normalised(&x, 2 * layer + 1);
        let [mut gate, up] = [gate, up].map(|matrix| multiply(shape, matrix, &normal));
        combine(&mut gate, &up, |gate, up| gate / (1.0 + (-gate).exp()) * up);
        combine(&mut x, &multiply(shape, down, &gate), |x, y| x + y);
    }
    let last = normalised(&x[x.len() - 1..], 2 * shape.layers);
    Ok(multiply(shape, shape.embedding(), &last).remove(0))
}

fn row(shape: &Shape, matrix: Matrix, index: usize) -> Vec<f32> {
    let start = matrix.start + index * matrix.columns;
    let weights = (start..start + matrix.columns).map(|at| noise(at) * shape.scale);
    weights.collect()
}

/// Every length here is a multiple of 16. That many sums let the compiler use vectors.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = [0.0; 16];
    for (a, b) in a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0) {
        for lane in 0..16 {
            sums[lane] += a[lane] * b[lane];
        }
    }
    sums.iter().sum()
}

/// The root mean square.
fn magnitude(x: &[f32]) -> f32 {
    (dot(x, x) / x.len() as f32 + 1e-5).sqrt()
}

/// `make` of each index below `count`, on every CPU.
fn in_parallel(count: usize, make: impl Fn(usize) -> Vec<f32> + Sync) -> Vectors {
    let share = count.div_ceil(thread::available_parallelism().map_or(1, NonZero::get));
    let (mut made, make) = (vec![Vec::new(); count], &make);
    thread::scope(|scope| {
        for (start, part) in (0..).step_by(share).zip(made.chunks_mut(share)) {
            scope.spawn(move || (start..).zip(part).for_each(|(at, slot)| *slot = make(at)));
        }
    });
    made
}

fn multiply(shape: &Shape, matrix: Matrix, inputs: &Vectors) -> Vectors {
    let by_row = in_parallel(matrix.rows, |index| {
        let weights = row(shape, matrix, index);
        inputs.iter().map(|input| dot(&weights, input)).collect()
    });
    let at = |position: usize| by_row.iter().map(|row| row[position]).collect();
    (0..inputs.len()).map(at).collect()
}

fn combine(a: &mut Vectors, b: &Vectors, operation: impl Fn(f32, f32) -> f32) {
    let pairs = a.iter_mut().flatten().zip(b.iter().flatten());
    pairs.for_each(|(a, &b)| *a = operation(*a, b));
}

/// With the vector of gains that has this index.
fn normalised(vectors: &[Vec<f32>], gains: usize) -> Vectors {
    let normalise = |x: &Vec<f32>| {
        let size = magnitude(x);
        let scaled = |(at, x)| x / size * (1.0 + noise(at) / 1024.0);
        (gains * x.len()..).zip(x).map(scaled).collect()
    };
    vectors.iter().map(normalise).collect()
}

fn rotated(mut vectors: Vectors) -> Vectors {
    for (position, vector) in vectors.iter_mut().enumerate() {
        let turn = |pair| position as f64 * 1e5_f64.powf(-2.0 * pair as f64 / HEAD as f64);
        let turns = Vec::from_iter((0..HEAD / 2).map(|pair| (turn(pair) as f32).sin_cos()));
        for ([a, b], (sin, cos)) in (vector.as_chunks_mut().0.iter_mut()).zip(turns.iter().cycle())
        {
            (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
        }
    }
    vectors
}

/// As the caches hold them.
fn halved(mut vectors: Vectors) -> Vectors {
    (vectors.iter_mut().flatten()).for_each(|x| *x = f16::from_f32(*x).to_f32());
    vectors
}

fn attend(queries: &Vectors, keys: &Vectors, values: &Vectors) -> Vectors {
    let heads_per_key = queries[0].len() / keys[0].len();
    in_parallel(queries.len(), |position| {
        let mut mixed = Vec::new();
        for (head, query) in queries[position].chunks(HEAD).enumerate() {
            let start = head / heads_per_key * HEAD;
            let score = |key: &Vec<f32>| f64::from(dot(query, &key[start..][..HEAD]) / 8.0).exp();
            let scores = Vec::from_iter(keys[..=position].iter().map(score));
            let (total, mut sums) = (scores.iter().sum::<f64>(), [0.0; HEAD]);
            for (score, value) in scores.iter().zip(values) {
                let share = (score / total) as f32;
                (sums.iter_mut().zip(&value[start..])).for_each(|(sum, x)| *sum += share * x);
            }
            mixed.extend(sums);
        }
        mixed
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decode::{Size, workload};
    use crate::workload::{Ours, Runtime};

    #[test]
    fn the_check_needs_every_step() {
        let agent = aql::Agent::open(aql::AgentKind::Cpu).unwrap();
        let mut shape = Size::Tiny.shape();
        (shape.layers, shape.tokens) = (1, 2);
        for is_fused in [false, true] {
            let steps = workload(shape, is_fused).steps.len();
            for left_out in (0..steps).map(Some).chain([None]) {
                let mut work = workload(shape, is_fused);
                let step = left_out.map(|at| work.steps.remove(at));
                let mut runner = Ours::start(&agent, agent.queue_builder(), &work.into()).unwrap();
                let launches = runner.record(Ours::launches).unwrap();
                let results = runner.turn(&launches).unwrap().results;
                assert_eq!(check(&shape, &results).is_ok(), step.is_none(), "{step:?}");
            }
        }
    }

    #[test]
    fn one_wrong_logit_or_token_is_found() {
        let shape = Size::Tiny.shape();
        let right = logits(&shape, &[FIRST_TOKEN, 5, 9]).unwrap();
        let best = (0..right.len()).max_by(|&a, &b| right[a].total_cmp(&right[b]));
        let best = best.unwrap() as u32;
        let verdict = |change: f32, tokens: [u32; 3]| {
            let mut logits = right.clone();
            logits[7] += change * magnitude(&right);
            let results = [logits.iter().map(|x| x.to_bits()).collect(), tokens.into()];
            check(&shape, &results).map_err(|error| error.to_string())
        };
        assert_eq!(verdict(0.0, [5, 9, best]), Ok(0.0));
        for (change, tokens, cause) in [
            (0.02, [5, 9, best], "logit 7 is wrong"),
            (f32::NAN, [5, 9, best], "logit 7 is wrong"),
            (0.0, [6, 9, best], "logit"),
            (0.0, [5, 9, best ^ 1], "the last token is wrong"),
            (0.0, [5, u32::MAX, best], "at position 1"),
        ] {
            let message = verdict(change, tokens).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }
}
