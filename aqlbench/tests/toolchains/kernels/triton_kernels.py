"""Compiles Triton kernels for an AMD GPU, which need not be present: triton_kernels.py TARGET FOLDER.

Each kernel becomes NAME.hsaco, and NAME.json with the sizes that its launch needs.
"""

import json
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def add(x: tl.tensor, y: tl.tensor, out: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    tl.store(out + at, tl.load(x + at, mask=inside) + tl.load(y + at, mask=inside), mask=inside)


@triton.jit
def softmax(x: tl.tensor, out: tl.tensor, columns: tl.tensor, BLOCK: tl.constexpr) -> None:
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * columns + column
    row = tl.load(x + at, mask=column < columns, other=float("-inf"))
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + at, weights / tl.sum(weights, axis=0), mask=column < columns)


@triton.jit
def matmul(
    a: tl.tensor, b: tl.tensor, out: tl.tensor, n: tl.tensor, k: tl.tensor, BLOCK: tl.constexpr
) -> None:
    rows = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, k, BLOCK):
        inner = start + tl.arange(0, BLOCK)
        left = tl.load(a + rows * k + inner[None, :])
        right = tl.load(b + inner[:, None] * n + columns)
        total = tl.dot(left, right, total)
    tl.store(out + rows * n + columns, total)


def build(kernel: triton.JITFunction, types: str, block: int, target: str, folder: Path) -> None:
    wave = 64 if target.startswith("gfx9") else 32
    signature = dict(zip(kernel.arg_names, [*types.split(), "constexpr"]))
    source = ASTSource(kernel, signature, {"BLOCK": block})
    for waves in (1, 4):
        built = triton.compile(source, GPUTarget("hip", target, wave), {"num_warps": waves})
        stem = folder / f"{built.name}-{waves}"
        stem.with_suffix(".hsaco").write_bytes(built.asm["hsaco"])
        sizes = {"workgroup": waves * wave, "group_memory": built.metadata.shared}
        stem.with_suffix(".json").write_text(json.dumps(sizes))


if __name__ == "__main__":
    target, folder = sys.argv[1], Path(sys.argv[2])
    build(add, "*fp32 *fp32 *fp32 i32", 256, target, folder)
    build(softmax, "*fp32 *fp32 i32", 512, target, folder)
    build(matmul, "*fp16 *fp16 *fp32 i32 i32", 32, target, folder)
