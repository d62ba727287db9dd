"""Triton kernels of the usual kinds. Sizes are multiples of their blocks unless there is a mask."""

import triton
import triton.language as tl

Descriptor = tl.tensor_descriptor


@triton.jit
def add(x: tl.tensor, y: tl.tensor, out: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


@triton.jit
def softmax(x: tl.tensor, out: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row = tl.load(x + at)
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, powers / tl.sum(powers, 0))


@triton.jit
def dropout(x: tl.tensor, out: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.where(tl.rand(7, at) > 0.5, 2 * tl.load(x + at), 0.0))


@triton.jit
def sorted_sums(x: tl.tensor, out: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.cumsum(tl.sort(tl.load(x + at)), 0))


@triton.jit
def histogram(x: tl.tensor, out: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    bins = (tl.abs(tl.load(x + at)) * 16).to(tl.int32) % 64
    tl.atomic_add(out.to(tl.pointer_type(tl.int32)) + tl.arange(0, 64), tl.histogram(bins, 64))


@triton.jit
def matmul(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, n: tl.tensor, M: tl.constexpr, N: tl.constexpr
) -> None:
    """c = a times b transposed, all n by n."""
    rows = tl.program_id(0) * M + tl.arange(0, M)
    columns = tl.program_id(1) * N + tl.arange(0, N)
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, n, 64):
        inner = start + tl.arange(0, 64)
        left = tl.load(a + rows[:, None] * n + inner[None, :])
        right = tl.load(b + columns[None, :] * n + inner[:, None])
        total = tl.dot(left, right, total)
    tl.store(c + rows[:, None] * n + columns[None, :], total)


@triton.jit
def attention(q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, n: tl.tensor) -> None:
    """Heads of n rows of 64, with the softmax taken a block of keys at a time."""
    head = tl.program_id(1) * n * 64 + tl.arange(0, 64)[None, :]
    rows = head + (tl.program_id(0) * 128 + tl.arange(0, 128))[:, None] * 64
    queries = tl.load(q + rows)
    most = tl.full((128,), -1e30, tl.float32)
    weight = tl.zeros((128,), tl.float32)
    total = tl.zeros((128, 64), tl.float32)
    for start in range(0, n, 64):
        keys = head + (start + tl.arange(0, 64))[:, None] * 64
        scores = tl.dot(queries, tl.trans(tl.load(k + keys))) * 0.125
        new_most = tl.maximum(most, tl.max(scores, 1))
        powers = tl.exp(scores - new_most[:, None])
        decay = tl.exp(most - new_most)
        weight = weight * decay + tl.sum(powers, 1)
        total = tl.dot(powers.to(queries.dtype), tl.load(v + keys), total * decay[:, None])
        most = new_most
    tl.store(out + rows, total / weight[:, None])


@triton.jit
def mapped_matmul(
    a: Descriptor, b: Descriptor, c: Descriptor, n: tl.tensor, SPECIALIZE: tl.constexpr
) -> None:
    """As `matmul` in tiles of 128, through tensor maps."""
    row = tl.program_id(0) * 128
    column = tl.program_id(1) * 128
    total = tl.zeros((128, 128), tl.float32)
    for step in tl.range(n // 64, warp_specialize=SPECIALIZE):
        total = tl.dot(a.load([row, step * 64]), b.load([column, step * 64]).T, total)
    c.store([row, column], total.to(tl.bfloat16))


@triton.jit
def self_mapped_matmul(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, n: tl.tensor, SPECIALIZE: tl.constexpr
) -> None:
    """The same, with maps that the kernel makes."""
    left = tl.make_tensor_descriptor(a, [n, n], [n, 1], [128, 64])
    right = tl.make_tensor_descriptor(b, [n, n], [n, 1], [128, 64])
    product = tl.make_tensor_descriptor(c, [n, n], [n, 1], [128, 128])
    mapped_matmul(left, right, product, n, SPECIALIZE)
