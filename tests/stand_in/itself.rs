//! The stand-in has the habits that the other tests rely on. These call it with no agent between.

use aql_cuda::driver::{Handle, output};
use aql_cuda::{Context, Current, Error};
use cuda_stand_in::test;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{ptr, thread};

/// Launches a test kernel of up to eight bytes a parameter, in blocks of 100 threads.
fn launch(
    driver: &Current,
    name: &str,
    blocks: u32,
    mut values: Vec<u64>,
) -> Result<Handle, Error> {
    let (module, stream) = (driver.load(aql_kernels::PTX)?, driver.stream()?);
    let pointers = values.iter_mut().map(|value| ptr::from_mut(value).cast());
    let mut pointers: Vec<*mut c_void> = pointers.collect();
    // SAFETY: the handles are live, and the stand-in checks every access of the kernel's.
    unsafe {
        let (function, each) = (driver.function(module, name)?, pointers.as_mut_ptr());
        driver.cuLaunchKernel(
            function,
            blocks,
            1,
            1,
            100,
            1,
            1,
            0,
            stream,
            each,
            ptr::null_mut(),
        )?;
    }
    Ok(stream)
}

fn code<T>(result: Result<T, Error>) -> i32 {
    match result {
        Ok(_) => 0,
        Err(Error::Driver { code, .. }) => code,
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn kernels_compute_and_an_access_past_the_end_is_a_lasting_fault() -> Result<(), Error> {
    test(|_| {
        let context = Context::new(0)?;
        let driver = context.enter()?;
        let mut words: Vec<u32> = (0..253).collect();
        let input = words.as_mut_ptr();
        // SAFETY: the words outlive the kernels, and are read only when those have ended.
        unsafe {
            driver.cuMemHostRegister_v2(input.cast(), 4 * 253, 0)?;
            let values = vec![input as u64, input.add(250) as u64, 250];
            driver.cuStreamSynchronize(launch(&driver, "reduce", 3, values)?)?;
            assert_eq!(words[250..], [4950, 14950, 11225]);
            let stream = launch(&driver, "fill", 3, vec![input as u64, 7, 254])?;
            assert_eq!(code(driver.cuStreamSynchronize(stream)), 700);
        }
        assert_eq!(code(driver.stream()), 700);
        Ok(())
    })
}

#[test]
fn freeing_waits_for_a_kernel_that_has_nothing_to_do_with_it() -> Result<(), Error> {
    static FLAG: AtomicU32 = AtomicU32::new(0);
    test(|control| {
        let context = Context::new(0)?;
        let driver = context.enter()?;
        // SAFETY: the flag is static, and nothing uses the allocation.
        unsafe {
            driver.cuMemHostRegister_v2(FLAG.as_ptr().cast(), 4, 0)?;
            launch(
                &driver,
                "spin_until",
                1,
                vec![FLAG.as_ptr() as u64, u64::MAX],
            )?;
            let before = control.held("device");
            let address = output(|address| driver.cuMemAlloc_v2(address, 1000))?;
            assert_eq!(control.held("device"), before + 1000);
            thread::spawn(|| {
                thread::sleep(Duration::from_millis(50));
                FLAG.store(1, Ordering::SeqCst);
            });
            driver.cuMemFree_v2(address)?;
        }
        assert_eq!(FLAG.load(Ordering::SeqCst), 1);
        Ok(())
    })
}

#[test]
fn a_planned_failure_strikes_once() -> Result<(), Error> {
    test(|control| {
        let context = Context::new(0)?;
        let driver = context.enter()?;
        control.fail("cuStreamCreate", 1, 2);
        assert_eq!([(); 3].map(|()| code(driver.stream())), [0, 2, 0]);
        assert_eq!(control.calls("cuStreamCreate"), 3);
        assert!(!control.stop_failing());
        Ok(())
    })
}
