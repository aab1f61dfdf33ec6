#!/usr/bin/env python3
"""Time a greedy token in transformers, as `generate time` does for tsched.

The model has seeded bf16 weights and a static cache, and its step runs as a CUDA graph
from torch.compile. Each token is read back, as it must be to know when to stop.
"""

import argparse
import statistics
import time

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, LlamaConfig, StaticCache

FIELDS = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
SHAPES = {
    "135m": (49152, 576, 1536, 30, 9, 3),
    "1b": (128256, 2048, 8192, 16, 32, 8),
}
CACHE_LENGTH = 256
WARM_UP = 5
TIMED = 101


@torch.no_grad()
def median_ms(config: LlamaConfig, device: str) -> float:
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    cache = StaticCache(config=config, max_cache_len=CACHE_LENGTH)

    def step(token: Tensor, position: Tensor) -> Tensor:
        return model(
            token,
            past_key_values=cache,
            position_ids=position[None],
            cache_position=position,
        ).logits.argmax(-1)

    position = torch.zeros(1, dtype=torch.long, device=device)
    # The first call allocates the cache, which must not happen in a CUDA graph.
    token = step(torch.zeros_like(position[None]), position)
    compiled = torch.compile(step, mode="reduce-overhead", fullgraph=True)
    times = []
    for _ in range(WARM_UP + TIMED):
        start = time.perf_counter()
        token = compiled(token, position.add_(1)).clone()
        token.item()
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times[WARM_UP:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=SHAPES)
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("timing needs a GPU")
    torch.manual_seed(0)
    shapes = dict(zip(FIELDS, SHAPES[args.model], strict=True))
    config = LlamaConfig(**shapes, rms_norm_eps=1e-5, tie_word_embeddings=True)
    print(f"{median_ms(config, 'cuda'):.3f} ms a token")


if __name__ == "__main__":
    main()
