#!/usr/bin/env python3
"""Time training on batches of changing lengths, with all compiling, from cold caches.

The model is transformers' Llama with fused AdamW, in bf16 on a GPU. Each side runs in a
process of its own, and prints a line of JSON. Memory is what the allocator reserves.
"""

import argparse
import json
import multiprocessing
import os
import random
import tempfile
import time
from typing import Any

SIDES: dict[str, dict[str, Any] | None] = {
    "eager": None,
    "inductor": {"backend": "inductor"},
    "tsched": {"backend": "tsched"},
    "tsched-strict": {"backend": "tsched", "options": {"strict": True}},
}
VOCABULARY = 8192


def train(side: str, args: argparse.Namespace) -> None:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=args.width,
        intermediate_size=3 * args.width,
        num_attention_heads=args.width // 64,
        num_hidden_layers=args.layers,
        use_cache=False,
    )
    with torch.device(device):
        model = LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    compiling = SIDES[side]
    run = model if compiling is None else torch.compile(model, **compiling)
    lengths = [32 + 4 * (i % args.lengths) for i in range(args.batches)]
    random.Random(0).shuffle(lengths)

    seconds, reserved = [], []
    start = time.perf_counter()
    for done, length in enumerate(lengths, 1):
        ids = torch.randint(VOCABULARY, (args.batch, length), device=device)
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = run(input_ids=ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        if done * 10 % args.batches < 10:
            loss.item()
            seconds.append(round(time.perf_counter() - start, 1))
            reserved.append(torch.cuda.memory_reserved() >> 20)
    tenths = {"seconds_by_tenth": seconds, "mib_by_tenth": reserved}
    print(json.dumps({"side": side, "seconds": seconds[-1], **tenths}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--batches", type=int, default=2000)
    parser.add_argument("--lengths", type=int, default=100, help="from 32, by 4")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--width", type=int, default=512, help="a multiple of 64")
    args = parser.parse_args()
    for side in args.sides:
        with tempfile.TemporaryDirectory() as folder:
            for cache in ("TORCHINDUCTOR", "TRITON", "TSCHED"):
                os.environ[f"{cache}_CACHE_DIR"] = f"{folder}/{cache}"
            context = multiprocessing.get_context("spawn")
            process = context.Process(target=train, args=(side, args))
            process.start()
            process.join()
            if process.exitcode:
                raise SystemExit(f"{side} failed")


if __name__ == "__main__":
    main()
