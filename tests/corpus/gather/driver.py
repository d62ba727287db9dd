"""The calls of NVIDIA's driver that recording needs, in the first GPU's primary context."""

import ctypes
from collections.abc import Callable, Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

# From cuda.h.
STREAM_NON_BLOCKING = 1
CAPTURE_RELAXED = 2
KERNEL_NODE = 0
ATTRIBUTE_COOPERATIVE = 2
MAX_DYNAMIC_SHARED = 8

LIBRARY = ctypes.CDLL("libcuda.so.1")


class DriverError(Exception):
    """A call that returned something other than success."""


def call(name: str, *arguments: object) -> None:
    if status := getattr(LIBRARY, name)(*arguments):
        raise DriverError(f"{name} failed with status {status}")


def handle(name: str, *arguments: object) -> c_void_p:
    """The handle that a call writes through its first argument."""
    made = c_void_p()
    call(name, byref(made), *arguments)
    return made


def start() -> None:
    call("cuInit", 0)
    call("cuCtxSetCurrent", handle("cuDevicePrimaryCtxRetain", 0))


def synchronize() -> None:
    call("cuCtxSynchronize")


def new_stream() -> int:
    return handle("cuStreamCreate", STREAM_NON_BLOCKING).value or 0


@dataclass(frozen=True)
class Allocation:
    """Device memory, as the driver handed it out."""

    address: int
    size: int

    @staticmethod
    def holding(contents: Bytes) -> "Allocation":
        address = handle("cuMemAlloc_v2", c_size_t(contents.size)).value or 0
        made = Allocation(address, contents.size)
        made.write(contents)
        return made

    @staticmethod
    def around(address: int) -> "Allocation | None":
        base, size = c_uint64(), c_size_t()
        failed = LIBRARY.cuMemGetAddressRange_v2(byref(base), byref(size), c_uint64(address))
        return None if failed or not base.value else Allocation(base.value, size.value)

    def read(self) -> Bytes:
        contents = np.empty(self.size, np.uint8)
        host = c_void_p(contents.ctypes.data)
        call("cuMemcpyDtoH_v2", host, c_uint64(self.address), c_size_t(self.size))
        return contents

    def write(self, contents: Bytes) -> None:
        host = c_void_p(contents.ctypes.data)
        call("cuMemcpyHtoD_v2", c_uint64(self.address), host, c_size_t(contents.size))
        synchronize()

    def free(self) -> None:
        call("cuMemFree_v2", c_uint64(self.address))


@dataclass(frozen=True)
class Launch:
    """A kernel's launch. Clusters are left to the kernel's own code to ask for."""

    kernel: str
    blocks: list[int]
    threads: list[int]
    shared: int
    cooperative: bool
    parameters: list[bytes]

    def run(self, function: c_void_p) -> None:
        values = [ctypes.create_string_buffer(value) for value in self.parameters]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        shape = [*self.blocks, *self.threads, self.shared]
        call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED, self.shared)
        if self.cooperative:
            call("cuLaunchCooperativeKernel", function, *shape, None, pointers)
        else:
            call("cuLaunchKernel", function, *shape, None, pointers, None)
        synchronize()


class KernelNodeParameters(ctypes.Structure):
    """`CUDA_KERNEL_NODE_PARAMS_v2`."""

    _fields_ = [
        ("function", c_void_p),
        ("blocks", c_uint * 3),
        ("threads", c_uint * 3),
        ("shared", c_uint),
        ("parameters", ctypes.POINTER(c_void_p)),
        ("extra", c_void_p),
        ("kernel", c_void_p),
        ("context", c_void_p),
    ]


def parameter_sizes(function: c_void_p) -> list[int]:
    sizes: list[int] = []
    offset, size = c_size_t(), c_size_t()
    while not LIBRARY.cuFuncGetParamInfo(
        function, c_size_t(len(sizes)), byref(offset), byref(size)
    ):
        sizes.append(size.value)
    return sizes


def launch_of(node: c_void_p) -> Launch | None:
    """What a graph's node launches, unless it is a copy or a fill."""
    kind, found, name = c_int(), KernelNodeParameters(), c_char_p()
    call("cuGraphNodeGetType", node, byref(kind))
    if kind.value != KERNEL_NODE:
        return None
    call("cuGraphKernelNodeGetParams_v2", node, byref(found))
    function = c_void_p(found.function)
    if not function:
        function = handle("cuKernelGetFunction", c_void_p(found.kernel))
    call("cuFuncGetName", byref(name), function)
    cooperative = (c_uint64 * 8)()
    call("cuGraphKernelNodeGetAttribute", node, ATTRIBUTE_COOPERATIVE, cooperative)
    sizes = enumerate(parameter_sizes(function))
    return Launch(
        kernel=(name.value or b"").decode(),
        blocks=list(found.blocks),
        threads=list(found.threads),
        shared=found.shared,
        cooperative=cooperative[0] & 0xFFFFFFFF != 0,
        parameters=[ctypes.string_at(found.parameters[index], size) for index, size in sizes],
    )


def steps(
    stream: int, work: Callable[[], object]
) -> Iterator[tuple[Launch | None, Callable[[], None]]]:
    """Captures what `work` puts on `stream`. Gives each step, and a function that runs it alone."""
    graph, count = c_void_p(), c_size_t()
    call("cuStreamBeginCapture_v2", c_void_p(stream), CAPTURE_RELAXED)
    try:
        work()
    finally:
        call("cuStreamEndCapture", c_void_p(stream), byref(graph))
    call("cuGraphGetNodes", graph, None, byref(count))
    found = (c_void_p * count.value)()
    call("cuGraphGetNodes", graph, found, byref(count))
    nodes = [c_void_p(node) for node in found]

    def run_alone(node: c_void_p) -> None:
        clone = handle("cuGraphClone", graph)
        others = [handle("cuGraphNodeFindInClone", n, clone) for n in nodes if n is not node]
        for other in others:
            call("cuGraphDestroyNode", other)
        executable = handle("cuGraphInstantiateWithFlags", clone, c_uint64(0))
        call("cuGraphLaunch", executable, c_void_p(stream))
        synchronize()

    for node in nodes:
        yield launch_of(node), partial(run_alone, node)
