//! What a failure of the driver's comes to.

use crate::resources::{OUT_OF_MEMORY, assert_nothing_held, use_everything};
use aql::{Agent, AgentKind, Error, FaultKind, Grid, MemoryKind, Result};
use cuda_stand_in::test;

const INVALID_PTX: i32 = 218;
const OUT_OF_RESOURCES: i32 = 701;

#[test]
fn whichever_call_fails_nothing_hangs_leaks_or_gives_a_wrong_answer() -> Result<()> {
    test(|control| {
        use_everything()?;
        for call in [
            "cuDevicePrimaryCtxRetain",
            "cuStreamCreate",
            "cuMemPoolSetAccess",
            "cuMemAllocFromPoolAsync",
            "cuMemsetD8Async",
            "cuMemcpyHtoDAsync_v2",
            "cuMemHostRegister_v2",
            "cuMemHostGetDevicePointer_v2",
            "cuModuleLoadDataEx",
            "cuModuleGetFunction",
            "cuModuleEnumerateFunctions",
            "cuModuleGetGlobal_v2",
            "cuFuncLoad",
            "cuFuncGetAttribute",
            "cuFuncSetAttribute",
            "cuFuncGetParamInfo",
            "cuEventCreate",
            "cuEventRecord",
            "cuLaunchKernel",
            "cuLaunchKernelEx",
            "cuMemcpyAsync",
            "cuGraphCreate",
            "cuGraphAddKernelNode",
            "cuGraphAddDependencies_v2",
            "cuGraphInstantiateWithFlags",
            "cuGraphExecKernelNodeSetParams",
            "cuGraphLaunch",
        ] {
            for skipped in 0.. {
                control.fail(call, skipped, OUT_OF_MEMORY);
                let outcome = use_everything();
                let has_failed = !control.stop_failing();
                assert_nothing_held(control);
                if !has_failed {
                    assert!(skipped > 0, "{call} is never called");
                    outcome?;
                    break;
                }
            }
        }
        Ok(())
    })
}

#[test]
fn an_allocation_that_cannot_be_waited_for_is_given_back() -> Result<()> {
    test(|control| {
        control.fail("cuStreamSynchronize", 0, OUT_OF_MEMORY);
        assert!(use_everything().is_err());
        assert_nothing_held(control);
        Ok(())
    })
}

#[test]
fn a_launch_that_the_driver_refuses_ends_only_its_queue() -> Result<()> {
    test(|control| {
        let agent = Agent::open(AgentKind::Cuda)?;
        let empty = agent.load(&aql_kernels::program())?.kernel("empty")?;
        // SAFETY: the kernel does nothing.
        let run = || unsafe { agent.queue()?.launch(&empty, Grid::SINGLE, ()) }?.wait();
        control.fail("cuLaunchKernelEx", 0, OUT_OF_RESOURCES);
        let error = run().unwrap_err();
        assert!(matches!(&error, Error::Fault(fault) if fault.kind() == FaultKind::Queue));
        assert!(error.to_string().contains("CUDA error 701"), "{error}");
        run()
    })
}

#[test]
fn a_fault_on_a_resident_queue_ends_every_wait_and_later_set_up() -> Result<()> {
    test(|_| {
        let agent = Agent::open(AgentKind::Cuda)?;
        let store = agent.load(&aql_kernels::program())?.kernel("store")?;
        let (mut other, mut queue) = (
            agent.queue()?,
            agent.queue_builder().resident(true).build()?,
        );
        queue.prepare(&store)?;
        // SAFETY: nothing is mapped there.
        let stored = unsafe { queue.launch(&store, Grid::SINGLE, (0x3000_u64, 1_u32)) }?;
        for result in [
            stored.wait(),
            other.wait_idle(),
            agent.buffer::<u8>(1).map(drop),
        ] {
            assert!(
                matches!(result, Err(Error::Fault(fault)) if fault.kind() == FaultKind::Memory)
            );
        }
        Ok(())
    })
}

#[test]
fn where_the_edit_does_not_compile_the_original_runs_whole_workgroups() -> Result<()> {
    test(|control| {
        let agent = Agent::open(AgentKind::Cuda)?;
        control.fail("cuModuleLoadDataEx", 0, INVALID_PTX);
        let module = agent.load(&aql_kernels::program())?;
        let (fill, mut queue, mut out) = (
            module.kernel("fill")?,
            agent.queue()?,
            agent.buffer::<u32>(8)?,
        );
        // SAFETY: the buffer has eight elements.
        let mut launch = |items| unsafe {
            queue.launch(&fill, Grid::linear(items, 4), (&mut out, 5_u32, 8_u32))
        };
        assert!(
            launch(7)
                .unwrap_err()
                .to_string()
                .contains("round the grid up")
        );
        launch(8)?;
        assert_eq!(out.to_vec()?, [5; 8]);
        assert!(
            module
                .kernel("hidden")
                .unwrap_err()
                .to_string()
                .contains("aql_grid_size")
        );
        Ok(())
    })
}

#[test]
fn a_kernel_that_does_not_compile_in_the_block_is_refused_and_the_queue_goes_on() -> Result<()> {
    test(|control| {
        let agent = Agent::open(AgentKind::Cuda)?;
        let module = agent.load(&aql_kernels::program())?;
        let (empty, trap) = (module.kernel("empty")?, module.kernel("trap")?);
        let mut queue = agent.queue_builder().resident(true).build()?;
        queue.prepare(&empty)?;
        control.fail("cuModuleLoadDataEx", 0, INVALID_PTX);
        queue.prepare(&trap)?;
        // SAFETY: neither kernel touches memory.
        let mut launch = |kernel| unsafe { queue.launch(kernel, Grid::SINGLE, ()) };
        let error = launch(&trap).unwrap_err();
        assert!(
            matches!(error, Error::Launch { .. }) && error.to_string().contains("does not compile")
        );
        launch(&empty)?.wait()
    })
}

#[test]
fn running_out_of_memory_says_which_and_how_much() -> Result<()> {
    test(|_| {
        let agent = Agent::open(AgentKind::Cuda)?;
        let error = agent.buffer::<u8>(5 << 30).unwrap_err();
        assert!(
            matches!(error, Error::OutOfMemory { kind: MemoryKind::Device, available, .. } if available > 3 << 30)
        );
        let error = agent.host_buffer::<u8>(17 << 30).unwrap_err();
        assert!(matches!(
            error,
            Error::OutOfMemory {
                kind: MemoryKind::Host,
                ..
            }
        ));
        agent.buffer::<u8>(1).map(drop)
    })
}
