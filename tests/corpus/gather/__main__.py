"""Gathers kernels that others wrote, each with its inputs and plain CUDA's output bytes.

    python3 tests/corpus/gather FOLDER [JOB...]

It needs a Hopper GPU, nvcc, NumPy, PyTorch, Triton and CuPy. Each job runs in a process of its own,
all at once, and fills a folder of its name. The exit code is 1 if any workload failed.
"""

import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from record import Recorder

# Each job is a function of a module beside this one.
JOBS: dict[str, tuple[str, str]] = {
    "triton": ("from_triton", "everyday"),
    "triton-matmul": ("from_triton", "matmuls"),
    "triton-tma": ("from_triton", "tensor_maps"),
    "torch-layers": ("from_torch", "layers"),
    "torch-training": ("from_torch", "training"),
    "torch-attention": ("from_torch", "attention"),
    "cub-reduce": ("from_nvcc", "reductions"),
    "cub-scan": ("from_nvcc", "scans"),
    "cub-sort": ("from_nvcc", "sorts"),
    "groups": ("from_nvcc", "groups"),
    "cupy-ptx": ("from_cupy", "as_ptx"),
    "cupy-cubin": ("from_cupy", "as_cubin"),
}
LONGEST_JOB_SECONDS = 300


def run_job(root: Path, job: str) -> bool:
    module, function = JOBS[job]
    with tempfile.TemporaryDirectory() as compiled:
        # Empty caches, in which the recorder finds the code of each kernel.
        os.environ.update(TRITON_CACHE_DIR=compiled, CUPY_CACHE_DIR=compiled)
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=f"{compiled}/inductor")
        recorder = Recorder(root / job, Path(compiled))
        getattr(importlib.import_module(module), function)(recorder)
    print(f"{job}: {recorder.cases} cases, {recorder.failures} workloads failed", flush=True)
    return recorder.cases > 0 and recorder.failures == 0


def run_jobs(root: Path, jobs: list[str]) -> bool:
    command = ["timeout", str(LONGEST_JOB_SECONDS), sys.executable, "-B", __file__, str(root)]
    processes = [subprocess.Popen([*command, job]) for job in jobs]
    return all([process.wait() == 0 for process in processes])


def main(arguments: list[str]) -> bool:
    if not arguments or not set(arguments[1:]) <= JOBS.keys():
        sys.exit(f"{__doc__}\nThe jobs: {', '.join(JOBS)}")
    root, jobs = Path(arguments[0]), arguments[1:] or list(JOBS)
    return run_job(root, jobs[0]) if len(jobs) == 1 else run_jobs(root, jobs)


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:]) else 1)
