"""Random PyTorch tensors, and recording the work that is done on them."""

from collections.abc import Callable

import torch
from record import Recorder


class Tensors:
    """Makes the inputs of workloads, on a stream that becomes PyTorch's current one."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._stream = torch.cuda.Stream()
        self._random: list[torch.Tensor] = []
        torch.cuda.set_stream(self._stream)

    def random(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        self._random.append(torch.randn(shape, device="cuda").to(dtype))
        return self._random[-1]

    def record(self, name: str, work: Callable[[], object]) -> None:
        def new_inputs() -> None:
            for tensor in self._random:
                tensor.detach().copy_(torch.randn(tensor.shape, device="cuda"))

        self._recorder.record(name, self._stream.cuda_stream, work, new_inputs)
