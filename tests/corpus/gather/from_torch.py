"""The kernels that torch.compile writes for parts of ordinary models."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from record import Recorder
from tensors import Tensors
from torch import Tensor
from torch._inductor import config
from torch.nn.attention.flex_attention import flex_attention

# One version of each kernel, compiled in this process.
config.compile_threads = 1
config.deterministic = True
config.triton.autotune_pointwise = False

ROWS, COLUMNS = 2048, 2048


def compiled(tensors: Tensors, name: str, function: Callable[..., object], *inputs: Tensor) -> None:
    fast = torch.compile(function, fullgraph=True, dynamic=False)
    tensors.record(name, lambda: fast(*inputs))


def rotary(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return x * angles.cos() + torch.cat((-second, first), dim=-1) * angles.sin()


def layers(recorder: Recorder) -> None:
    t = Tensors(recorder)
    x, y, gain = t.random(ROWS, COLUMNS), t.random(ROWS, COLUMNS), t.random(COLUMNS)
    half, image = t.random(ROWS, COLUMNS, dtype=torch.bfloat16), t.random(16, 64, 56, 56)
    compiled(t, "gelu", lambda x, bias: F.gelu(x + bias), x, gain)
    compiled(t, "swiglu", lambda x, y: F.silu(x) * y, half, y)
    compiled(t, "softmax", lambda x: x.softmax(-1), x)
    compiled(t, "layer-norm", lambda x, gain: F.layer_norm(x, (COLUMNS,), gain), x, gain)
    compiled(t, "rotary", rotary, x, gain)
    compiled(t, "transpose", lambda x, y: x + y.t(), x, y)
    compiled(t, "argmax", lambda x: x.argmax(-1), half)
    compiled(t, "cumsum", lambda x: x.view(-1, 256).cumsum(-1), x)
    compiled(t, "max-pool", lambda x: F.max_pool2d(x.relu(), 3, 2, 1), image)
    compiled(t, "upsample", lambda x: F.interpolate(x[:4], (96, 96), mode="bilinear"), image)


def adam(weights: Tensor, gradient: Tensor, mean: Tensor, square: Tensor) -> None:
    mean.lerp_(gradient, 0.1)
    square.lerp_(gradient * gradient, 0.001)
    weights.sub_(0.001 * mean / (square.abs().sqrt() + 1e-8))


def training(recorder: Recorder) -> None:
    t = Tensors(recorder)
    x, y = t.random(ROWS, COLUMNS), t.random(ROWS, COLUMNS)
    labels = torch.randint(COLUMNS, (ROWS,), device="cuda")
    compiled(t, "cross-entropy", lambda x, labels: F.cross_entropy(x, labels), x, labels)
    compiled(t, "embedding", lambda labels, table: F.embedding(labels, table) * 2, labels, x)
    compiled(t, "column-sums", lambda x, y: (x * y).sum(0), x, y)
    compiled(t, "gradient-norm", lambda x: x / x.norm().clamp(min=1), x)
    compiled(t, "softmax-gradient", lambda p, g: p * (g - (p * g).sum(-1, True)), x, y)
    compiled(t, "adam", adam, x, y, t.random(ROWS, COLUMNS), t.random(ROWS, COLUMNS))


def attention(recorder: Recorder) -> None:
    def causal(score: Tensor, batch: Tensor, head: Tensor, row: Tensor, column: Tensor) -> Tensor:
        return torch.where(row >= column, score, -float("inf"))

    t = Tensors(recorder)
    inputs = [t.random(2, 8, 1024, 64, dtype=torch.bfloat16) for _ in "qkv"]
    compiled(t, "flex", lambda q, k, v: flex_attention(q, k, v, score_mod=causal), *inputs)
