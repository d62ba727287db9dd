//! Kernels, against the host's results.

use crate::rig::Rig;
use aql::{Grid, Launch, Result};

/// Values whose sums and products depend on the order in which they are taken.
fn floats(count: usize, seed: usize) -> Vec<f32> {
    (0..count)
        .map(|i| ((i * 37 + seed) % 101) as f32 / 7.0 - 6.0)
        .collect()
}

#[test]
fn vector_add_with_a_partial_last_workgroup() -> Result<()> {
    let (rig, n) = (Rig::new(), 1000);
    let (xs, ys) = (floats(n, 1), floats(n, 2));
    let (a, b) = (
        rig.agent.host_buffer_from(&xs)?,
        rig.agent.buffer_from(&ys)?,
    );
    let mut sum = rig.agent.host_buffer::<f32>(1024)?;
    rig.run(
        "vector_add",
        Grid::linear(n, 256),
        (&a, &b, &mut sum, n as u32),
    )?;
    let mut expected: Vec<_> = xs.iter().zip(&ys).map(|(x, y)| x + y).collect();
    expected.resize(1024, 0.0);
    assert_eq!(sum.to_vec()?, expected);
    Ok(())
}

fn reduces(kernel: &str, group_bytes_per_item: u32) -> Result<()> {
    let rig = Rig::new();
    let values: Vec<u32> = (0..1500).map(|i| i * i % 9973).collect();
    let input = rig.agent.buffer_from(&values)?;
    for size in [64, 96, 256] {
        let expected: Vec<u32> = values.chunks(size).map(|part| part.iter().sum()).collect();
        let mut sums = rig.agent.buffer::<u32>(expected.len())?;
        let launch = Launch::new(Grid::linear(values.len(), size));
        let launch = launch.group_memory(group_bytes_per_item * size as u32);
        rig.run(kernel, launch, (&input, &mut sums, values.len() as u32))?;
        assert_eq!(sums.to_vec()?, expected, "workgroups of {size}");
    }
    Ok(())
}

#[test]
fn reduction_in_fixed_group_memory() -> Result<()> {
    reduces("reduce", 0)
}

#[test]
fn reduction_in_dynamic_group_memory() -> Result<()> {
    reduces("reduce_dynamic", 4)
}

#[test]
fn tiled_matrix_product() -> Result<()> {
    let (rig, m, n, k) = (Rig::new(), 21usize, 35usize, 19);
    let (xs, ys) = (floats(m * k, 3), floats(k * n, 4));
    let (a, b) = (rig.agent.buffer_from(&xs)?, rig.agent.buffer_from(&ys)?);
    let mut c = rig.agent.buffer::<f32>(m * n)?;
    let grid = Grid::new([256 * n.div_ceil(16), m.div_ceil(16)], [256, 1]);
    rig.run(
        "matmul",
        grid,
        (&a, &b, &mut c, m as u32, n as u32, k as u32),
    )?;
    let dot = |i: usize| (0..k).fold(0.0, |sum, j| sum + xs[i / n * k + j] * ys[j * n + i % n]);
    assert_eq!(c.to_vec()?, (0..m * n).map(dot).collect::<Vec<_>>());
    Ok(())
}

fn covers_a_3d_grid(workgroup: [usize; 3]) -> Result<()> {
    let (rig, [nx, ny, nz]) = (Rig::new(), [13u32, 6, 5]);
    let mut out = rig.agent.buffer::<u32>((nx * ny * nz) as usize)?;
    let grid = Grid::new([nx, ny, nz].map(|size| size as usize), workgroup);
    rig.run("grid3d", grid, (&mut out, nx, ny, nz))?;
    let point = |i: u32| (i % nx) | (i / nx % ny) << 10 | (i / nx / ny) << 20;
    assert_eq!(
        out.to_vec()?,
        (0..nx * ny * nz).map(point).collect::<Vec<u32>>()
    );
    Ok(())
}

#[test]
fn grid_3d_of_flat_workgroups() -> Result<()> {
    covers_a_3d_grid([8, 1, 1])
}

#[test]
fn grid_3d_with_y_and_z_work_item_ids() -> Result<()> {
    covers_a_3d_grid([8, 4, 2])
}

#[test]
fn partial_workgroups_run_no_extra_work_items() -> Result<()> {
    let rig = Rig::new();
    let mut counter = rig.agent.buffer::<u32>(1)?;
    rig.run("count", Grid::linear(1000, 256), (&mut counter,))?;
    assert_eq!(counter.to_vec()?, [1000]);
    rig.run("count", Grid::new([13, 6, 5], [8, 4, 2]), (&mut counter,))?;
    assert_eq!(counter.to_vec()?, [1000 + 13 * 6 * 5]);
    Ok(())
}

#[test]
fn scratch() -> Result<()> {
    let (rig, n) = (Rig::new(), 700);
    let mut out = rig.agent.buffer::<u32>(n as usize)?;
    rig.run("scratch", Grid::linear(n as usize, 128), (&mut out, n))?;
    let expected = (0..n).map(|i: u32| 2 * i + (i % 64).pow(2) + ((7 * i + 3) % 64).pow(2));
    assert_eq!(out.to_vec()?, expected.collect::<Vec<_>>());
    Ok(())
}

#[test]
fn hidden_arguments() -> Result<()> {
    let rig = Rig::new();
    let mut out = rig.agent.host_buffer::<u32>(10)?;
    rig.run("hidden", Grid::new([70, 9, 5], [16, 4, 2]), (&mut out,))?;
    assert_eq!(out.to_vec()?, [4, 2, 2, 16, 4, 2, 6, 1, 1, 3]);
    rig.run("hidden", Grid::linear(128, 64), (&mut out,))?;
    assert_eq!(out.to_vec()?, [2, 1, 1, 64, 1, 1, 0, 0, 0, 1]);
    Ok(())
}

#[test]
fn global_table_through_a_relocation() -> Result<()> {
    let rig = Rig::new();
    let mut out = rig.agent.buffer::<u32>(48)?;
    rig.run("table", Grid::linear(48, 64), (&mut out, 48u32))?;
    assert_eq!(out.to_vec()?, aql_kernels::TABLE.repeat(3));
    Ok(())
}

#[test]
fn dense_layer() -> Result<()> {
    let (rig, inputs, outputs) = (Rig::new(), 23, 70);
    let [ws, bs, xs] = [inputs * outputs, outputs, inputs].map(|count| floats(count, count));
    let [weights, bias, x] = [&ws, &bs, &xs].map(|data| rig.agent.buffer_from(data).unwrap());
    let mut y = rig.agent.buffer::<f32>(outputs)?;
    for (relu, floor) in [(0u32, f32::MIN), (1, 0.0)] {
        let arguments = (
            &weights,
            &bias,
            &x,
            &mut y,
            inputs as u32,
            outputs as u32,
            relu,
        );
        rig.run("dense", Grid::linear(outputs, 64), arguments)?;
        let row = |i: usize| (0..inputs).fold(bs[i], |sum, j| sum + ws[i * inputs + j] * xs[j]);
        let expected: Vec<_> = (0..outputs).map(|i| row(i).max(floor)).collect();
        assert_eq!(y.to_vec()?, expected);
    }
    Ok(())
}
