//! Lesson 7: zero-copy import.
//!
//! Can the device use a vector that you already have? Often, yes. *Importing* memory asks the
//! driver to enter its pages in the device's page tables. That is a system call, made once; no byte
//! moves. A discrete GPU then reaches the memory over its bus, which suits data that is touched
//! once. What kernels read again and again is better copied, as in lesson 8.
//!
//! How do you know that it was not copied behind your back? Ask first. If the answer is no, `import`
//! fails and gives the vector back: any copy is one that you wrote.

use aql::{Agent, Feature, Grid, Support};

const N: u32 = 10_000;

pub(crate) fn main() -> Result<(), Box<dyn std::error::Error>> {
    let agent = Agent::best()?;
    println!("What {agent} can do:");
    for &feature in Feature::ALL {
        match agent.support(feature) {
            Support::Yes => println!("  {feature:23}yes"),
            Support::No(reason) => println!("  {feature:23}no: {reason}"),
        }
    }
    if let Support::No(reason) = agent.support(Feature::HostImport) {
        return Err(format!("this lesson needs host import: {reason}").into());
    }

    let scale_add = agent.load(&aql_kernels::program())?.kernel("scale_add")?;
    let mut queue = agent.queue()?;
    // Ordinary vectors, from the ordinary heap, at whatever alignment it gave.
    let (xs, ys): (Vec<u32>, _) = ((0..N).collect(), vec![0_u32; N as usize]);
    let original = ys.as_ptr();
    println!(
        "\nThe vector is at        {original:p} and begins {:?}",
        &ys[..4]
    );

    // Importing takes ownership. Otherwise a `push` could move the elements under a running kernel.
    let (x, mut y) = (agent.import(xs)?, agent.import(ys)?);
    println!("The device sees it at   {:#x}", y.address().get());
    let grid = Grid::linear(N as usize, 256);
    // SAFETY: the kernel reads `N` elements of `x` and writes as many of `y`.
    unsafe { queue.launch(&scale_add, grid, (&x, &mut y, 10_u32, 1_u32, N)) }?;

    // This waits for the kernel, takes the pages away from the device, and returns the same `Vec`.
    let ys = y.into_inner()?;
    println!(
        "It comes back at        {:p} and begins {:?}",
        ys.as_ptr(),
        &ys[..4]
    );
    assert_eq!(ys.as_ptr(), original);
    assert!(ys.into_iter().eq((0..N).map(|x| 10 * x + 1)));
    println!("\nThe kernel wrote all {N} results into the vector itself.");
    Ok(())
}
