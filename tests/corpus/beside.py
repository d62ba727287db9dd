"""For each line `SIZE SECONDS`, prints the mean time of a bf16 matrix product and its wait."""

import sys
import time

import torch


def seconds_each(size: int, spell: float) -> float:
    factor = torch.randn(size, size, device="cuda", dtype=torch.bfloat16)
    torch.cuda.synchronize()
    start, products = time.perf_counter(), 0
    while time.perf_counter() - start < spell:
        torch.mm(factor, factor)
        torch.cuda.synchronize()
        products += 1
    return (time.perf_counter() - start) / products


for line in sys.stdin:
    size, spell = line.split()
    print(seconds_each(int(size), float(spell)), flush=True)
