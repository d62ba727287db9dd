"""CUB's algorithms and kernels that use cooperative groups, each as PTX, cubin and fatbin."""

import ctypes
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import driver
import numpy as np
from driver import Allocation, Bytes
from record import FORMS, Recorder

# As in workload.h.
WORDS = 1 << 22


def build(source: str, define: str, compiled: Path) -> ctypes.CDLL:
    """Compiles a library, and leaves its device code in `compiled`."""
    path = Path(__file__).with_name(source)
    with tempfile.TemporaryDirectory() as work:
        options = "-std=c++17 -arch=sm_90 -shared -Xcompiler -fPIC --keep -o workloads.so"
        subprocess.run(["nvcc", *options.split(), f"-D{define}", path], cwd=work, check=True)
        for kept in Path(work).glob(f"{path.stem}.*"):
            if kept.suffix in FORMS:
                shutil.copy(kept, compiled)
        return ctypes.CDLL(f"{work}/workloads.so")


def record(recorder: Recorder, library: ctypes.CDLL, names: str, repeatable: bool = True) -> None:
    def noise() -> Bytes:
        return np.random.default_rng().integers(0, 1 << 32, WORDS, np.uint32).view(np.uint8)

    def new_inputs() -> None:
        for buffer in buffers:
            buffer.write(noise())

    def run(name: str) -> None:
        arguments = [stream, *(buffer.address for buffer in buffers)]
        if status := getattr(library, name)(*map(ctypes.c_void_p, arguments)):
            raise driver.DriverError(f"{name} failed with status {status}")

    stream = driver.new_stream()
    buffers = [Allocation.holding(noise()) for _ in ("in", "out", "scratch")]
    for name in names.split():
        recorder.record(name, stream, partial(run, name), new_inputs, repeatable)


def reductions(recorder: Recorder) -> None:
    library = build("cub.cu", "REDUCTIONS", recorder.compiled)
    record(recorder, library, "sum histogram differences")


def scans(recorder: Recorder) -> None:
    library = build("cub.cu", "SCANS", recorder.compiled)
    record(recorder, library, "prefix_sums select_odd")


def sorts(recorder: Recorder) -> None:
    library = build("cub.cu", "SORTS", recorder.compiled)
    # The radix sort's blocks take their tiles from a counter, which a second run would overshoot.
    record(recorder, library, "radix_sort merge_sort", repeatable=False)


def groups(recorder: Recorder) -> None:
    library = build("groups.cu", "GROUPS", recorder.compiled)
    record(recorder, library, "tiles coalesced staged clusters whole_grid")
