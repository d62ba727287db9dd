//! The manual's code, which must run, and misuses of the API, which must not compile.

#[doc = include_str!("../README.md")]
struct Readme;

#[doc = include_str!("../docs/kernels.md")]
struct Kernels;

#[doc = include_str!("../docs/data-path.md")]
struct DataPath;

/// ```
/// use aql::*;
/// fn shared<T: Send + Sync>() {}
/// shared::<(Agent, Module, Kernel, Program, Batch, Completion, Signal, Trace, Error)>();
/// shared::<(Queue, SharedQueue, CopyQueue, QueueBuilder, ArgumentList, Pool)>();
/// shared::<(Buffer<u8>, Buffer<u8, Imported<Vec<u8>>>, Slice<u8>, SliceMut<u8>)>();
/// shared::<(View<u8>, ViewMut<u8>)>();
/// ```
struct EverythingCrossesThreads;

/// Pins that `$wrong` does not compile where `$right` does, so that it fails for its own reason.
macro_rules! rejects {
    ($($name:ident: $right:literal, but $wrong:literal;)*) => {$(
        #[doc = concat!("```no_run\n", rejects!(@in $right), "\n```")]
        #[doc = concat!("```compile_fail\n", rejects!(@in $wrong), "\n```")]
        struct $name;
    )*};
    (@in $body:literal) => {
        concat!(
            "use aql::*; const G: Grid = Grid::SINGLE;
            fn f(agent: Agent, k: Kernel, mut q: Queue, mut c: CopyQueue, mut b: HostBuffer<u32>)
            -> Result<()> {", $body, "; Ok(()) }"
        )
    };
}

rejects! {
    LaunchFromSafeCode:
        "unsafe { q.launch(&k, G, ()) }?",
        but "q.launch(&k, G, ())?";
    WriteWhileViewed:
        "let v = b.view()?; unsafe { q.launch(&k, G, (&b,)) }?; drop(v)",
        but "let v = b.view()?; unsafe { q.launch(&k, G, (&mut b,)) }?; drop(v)";
    ReadWhileViewedMutably:
        "let v = b.view_mut()?; drop(v); unsafe { q.launch(&k, G, (&b,)) }?",
        but "let v = b.view_mut()?; unsafe { q.launch(&k, G, (&b,)) }?; drop(v)";
    SliceOutlivesItsView:
        "let v = b.view()?; let s: &[u32] = &v; s.len(); drop(v)",
        but "let v = b.view()?; let s: &[u32] = &v; drop(v); s.len()";
    OverlappingCopy:
        "let (x, y) = b.split_at_mut(2)?; c.copy(x, y.as_slice())?",
        but "c.copy(b.slice_mut(..2)?, b.slice(1..3)?)?";
    CopyIntoSharedBuffer:
        "c.fill(&mut b, 0)?",
        but "c.fill(&b, 0)?";
    HostReferenceAsArgument:
        "unsafe { q.launch(&k, G, (7u32,)) }?",
        but "unsafe { q.launch(&k, G, (&7u32,)) }?";
    ElementsWithInvalidValues:
        "agent.host_buffer::<u8>(1)?",
        but "agent.host_buffer::<bool>(1)?";
    ViewOfDeviceMemory:
        "agent.host_buffer::<u8>(1)?.view()?",
        but "agent.buffer::<u8>(1)?.view()?";
    SafeImportOfBorrowedMemory:
        "let v = vec![0u8]; agent.import::<u8, _>(v)?",
        but "let mut v = vec![0u8]; agent.import::<u8, _>(&mut v[..])?";
    ExclusiveQueueByReference:
        "let q = &agent.shared_queue()?; q.barrier()?",
        but "let q = &agent.queue()?; q.barrier()?";
    RingOutlivesItsQueue:
        "let r = q.ring()?; r.read_index(); drop(q)",
        but "let r = q.ring()?; drop(q); r.read_index()";
    ViewOutlivesItsBuffer:
        "let v = b.view()?; drop(v); drop(b)",
        but "let v = b.view()?; drop(b); drop(v)";
    WriteThroughSharedView:
        "b.view_mut()?[0] = 1",
        but "b.view()?[0] = 1";
    TwoWritersOfOneRange:
        "let s = b.slice(..)?; let _ = (s, s)",
        but "let s = b.slice_mut(..)?; let _ = (s, s)";
    OwnerTakenBackWhileViewed:
        "let i = agent.import(vec![0u8])?; let v = i.view()?; drop(v); i.into_inner()?",
        but "let i = agent.import(vec![0u8])?; let v = i.view()?; i.into_inner()?; drop(v)";
    ArgumentOfAForeignType:
        "struct Mine; unsafe impl Zeroable for Mine {}",
        but "struct Mine; impl Argument for Mine {}";
    DeviceMemoryDeclaredVisible:
        "struct Mine; impl Unpin for Mine {}",
        but "struct Mine; impl HostVisible for Mine {}";
    KernelPointerFromNothing:
        "<u64 as Zeroable>::zeroed()",
        but "<cpu::Global<u32> as Zeroable>::zeroed()";
    KernelPointerSentToAThread:
        "|p: cpu::Global<u32>| std::thread::spawn(|| 7).join().unwrap() + p.get(0)",
        but "|p: cpu::Global<u32>| std::thread::spawn(move || p.get(0)).join().unwrap()";
    GroupMemoryOutlivesItsWorkgroup:
        "cpu::Kernel::new(|g: &cpu::Workgroup| { let _: &mut [u8] = g.memory(1); })",
        but "cpu::Kernel::new(|g: &cpu::Workgroup| { let _: &'static mut [u8] = g.memory(1); })";
    ListOutlivesItsBuffer:
        "let mut l = ArgumentList::new(); l.buffer(&b); drop(l); drop(b)",
        but "let mut l = ArgumentList::new(); l.buffer(&b); drop(b); drop(l)";
}
