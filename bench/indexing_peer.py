"""Times in PyTorch what tsched-indexing does. Its scatter_add uses atomics, so its bits vary from run to run."""

from functools import partial

import torch
from timing import Action, median_ms

WORDS = 50257
MANY = 1 << 22


def measure(name: str, action: Action) -> None:
    print(f"{name}\t{median_ms(action) * 1e3:.1f} us")


def main() -> None:
    torch.set_default_device("cuda")
    for rows in (1, 64):
        x = torch.randn(rows, WORDS)
        measure(f"top 50 of {rows} x {WORDS}", partial(x.topk, 50))
        measure(f"sort of {rows} x {WORDS}", partial(x.sort, stable=True))
        measure(f"cumsum of {rows} x {WORDS}", partial(x.cumsum, 1))
    values = torch.randn(MANY)
    measure("sort of 2^22", partial(values.sort, stable=True))
    for bins in (16, 1 << 20):
        add = partial(
            torch.randn(bins).scatter_add, 0, torch.randint(bins, (MANY,)), values
        )
        measure(f"scatter_add of 2^22 into {bins}", add)
    write = partial(
        torch.zeros(16384, 1024).index_copy_, 0, torch.tensor([7]), torch.randn(1, 1024)
    )
    measure("one row into a cache of 64 MiB", write)


if __name__ == "__main__":
    main()
