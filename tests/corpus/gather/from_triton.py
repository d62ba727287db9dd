"""Launches of triton_kernels.py."""

from functools import partial

import torch
import triton
import triton_kernels as kernels
from record import Recorder
from tensors import Tensors
from triton.tools.tensor_descriptor import TensorDescriptor

SIZE = 2048
TILES = (SIZE // 128, SIZE // 128)


def everyday(recorder: Recorder) -> None:
    t = Tensors(recorder)
    x, y, out = (t.random(SIZE, SIZE) for _ in range(3))
    t.record("add", partial(kernels.add[(4096,)], x, y, out, SIZE * SIZE - 5, 1024))
    t.record("add-small", partial(kernels.add[(1,)], x, y, out, 100, 128))
    t.record("softmax", partial(kernels.softmax[(SIZE,)], x, out, SIZE, num_warps=8))
    t.record("softmax-small", partial(kernels.softmax[(1,)], x, out, 256))
    t.record("dropout", partial(kernels.dropout[(4096,)], x, out, 1024))
    t.record("sorted-sums", partial(kernels.sorted_sums[(8192,)], x, out, 512))
    t.record("histogram", partial(kernels.histogram[(4096,)], x, out, 1024))
    heads = [t.random(16, 1024, 64, dtype=torch.float16) for _ in "qkvo"]
    t.record("attention", partial(kernels.attention[(8, 16)], *heads, 1024, num_warps=8))


def matmuls(recorder: Recorder) -> None:
    """On Hopper, tiles of 64 rows or more use wgmma and smaller ones mma."""
    t = Tensors(recorder)
    out = t.random(SIZE, SIZE)
    for name, dtype, rows, columns, options in [
        ("wgmma-f16", torch.float16, 128, 128, {"num_warps": 4, "num_stages": 4}),
        ("wgmma-bf16-wide", torch.bfloat16, 128, 256, {"num_warps": 8, "num_stages": 3}),
        ("wgmma-unpipelined", torch.bfloat16, 64, 64, {"num_stages": 1}),
        ("wgmma-tf32", torch.float32, 128, 64, {"num_stages": 3}),
        ("wgmma-fp8", torch.float8_e4m3fn, 128, 128, {"num_warps": 8}),
        ("wgmma-cluster", torch.float16, 256, 128, {"num_ctas": 2}),
        ("mma", torch.float16, 32, 32, {"num_warps": 2}),
    ]:
        a, b = (t.random(SIZE, SIZE, dtype=dtype) for _ in "ab")
        launch = kernels.matmul[(SIZE // rows, SIZE // columns)]
        t.record(name, partial(launch, a, b, out, SIZE, rows, columns, **options))


def tensor_maps(recorder: Recorder) -> None:
    def allocate(size: int, alignment: int, stream: int | None) -> torch.Tensor:
        return torch.empty(size, dtype=torch.int8, device="cuda")

    t = Tensors(recorder)
    a, b, c = (t.random(SIZE, SIZE, dtype=torch.bfloat16) for _ in "abc")
    shapes = [(a, [128, 64]), (b, [128, 64]), (c, [128, 128])]
    maps = [TensorDescriptor.from_tensor(tensor, block) for tensor, block in shapes]
    mapped = partial(kernels.mapped_matmul[TILES], *maps, SIZE)
    t.record("tma", partial(mapped, False, num_stages=4))
    t.record("tma-8-warps", partial(mapped, False, num_warps=8, num_stages=2))
    triton.set_allocator(allocate)
    self_mapped = partial(kernels.self_mapped_matmul[TILES], a, b, c, SIZE)
    t.record("tma-made-on-device", partial(self_mapped, False))
    t.record("tma-specialized", partial(self_mapped, True))
