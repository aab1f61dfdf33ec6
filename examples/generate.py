#!/usr/bin/env python3
"""Ask SmolLM2 a question through the example `generate`, and print its answer."""

import argparse
import subprocess
import sys

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def reference_tokens(folder: str, prompt: list[int], count: int) -> list[int]:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = torch.tensor([prompt])
    answer = model.generate(
        tokens,
        attention_mask=torch.ones_like(tokens),
        max_new_tokens=count,
        do_sample=False,
    )
    return answer[0, len(prompt) :].tolist()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of the built example")
    parser.add_argument("question")
    parser.add_argument("--count", type=int, default=64, help="the most tokens")
    parser.add_argument(
        "--check", action="store_true", help="compare with transformers in f32"
    )
    args = parser.parse_args()

    folder = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
    tokenizer = AutoTokenizer.from_pretrained(folder)
    chat = [{"role": "user", "content": args.question}]
    prompt = tokenizer.apply_chat_template(
        chat, add_generation_prompt=True, return_dict=True
    )["input_ids"]
    command = [args.program, "text", folder, str(args.count), *map(str, prompt)]
    run = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if run.returncode != 0:
        return 1
    answer = [int(word) for word in run.stdout.split()]
    print(tokenizer.decode(answer, skip_special_tokens=True))
    if not args.check:
        return 0

    wanted = reference_tokens(folder, prompt, args.count)
    if answer != wanted:
        sys.exit(f"transformers answers otherwise: {tokenizer.decode(wanted)}")
    print(f"all {len(answer)} tokens are those of transformers")
    return 0


if __name__ == "__main__":
    sys.exit(main())
