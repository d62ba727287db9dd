"""The kernels that CuPy compiles for NumPy's and SciPy's operations."""

import os
from collections.abc import Callable
from pathlib import Path

from record import Code, Recorder

# CuPy's cache puts a digest in front of the code, and calls every file a cubin.
DIGEST_BYTES = 40


def as_ptx(recorder: Recorder) -> None:
    os.environ["CUPY_COMPILE_WITH_PTX"] = "1"
    operations(recorder, ".ptx")


def as_cubin(recorder: Recorder) -> None:
    operations(recorder, ".cubin")


def operations(recorder: Recorder, form: str) -> None:
    # With no accelerator, CuPy compiles its own reductions. It reads both settings when imported.
    os.environ["CUPY_ACCELERATORS"] = ""
    import cupy as cp
    import numpy as np
    from cupyx.scipy import ndimage, special

    def read_code(path: Path) -> Code:
        return Code(form, path.read_bytes()[DIGEST_BYTES:])

    recorder.read_code = read_code
    stream = cp.cuda.Stream(non_blocking=True)
    stream.use()
    random = np.random.default_rng()
    x, y = (cp.zeros((1024, 2048), cp.float32) for _ in "xy")
    whole, window = cp.zeros(1 << 21, cp.int32), cp.zeros((5, 5), cp.float32)
    edges = cp.asarray(np.linspace(-3, 3, 1000, dtype=np.float32))

    def new_inputs() -> None:
        for array in (x, y, window):
            array.set(random.standard_normal(array.shape, np.float32))
        whole.set(random.integers(0, x.size, whole.size, np.int32))

    workloads: dict[str, Callable[[], object]] = {
        "arithmetic": lambda: cp.tanh(x * y + 1),
        "double": lambda: cp.sin(x.astype(cp.float64)),
        "complex": lambda: cp.exp(x.view(cp.complex64)),
        "strided": lambda: x.T[::2] - y.T[1::2],
        "where": lambda: cp.where(x > y, x, 0),
        "sum": lambda: x.sum(),
        "column-maxima": lambda: x.max(axis=0),
        "argmin": lambda: x.argmin(axis=1),
        "variance": lambda: x.var(axis=1),
        "take": lambda: x.take(whole),
        "searchsorted": lambda: cp.searchsorted(edges, x),
        "gamma": lambda: special.gammaln(x),
        "correlate": lambda: ndimage.correlate(x, window),
        "clip": lambda: cp.clip(x, -1, 1).astype(cp.float16),
        "bits": lambda: (whole >> 3) ^ whole,
        "any": lambda: (x > 3).any(axis=1),
        "small": lambda: window + window,
    }
    new_inputs()
    for name, work in workloads.items():
        recorder.record(name, stream.ptr, work, new_inputs)
