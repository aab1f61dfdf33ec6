#!/usr/bin/env python3
"""Tokenize sentences for `fine-tune-text`, or compare its results with transformers'."""

import argparse
import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import Tensor

TOLERANCE = 1e-4

# Some labels go against the model, so that it has something to learn.
SAMPLE = """\
1\tA delight.
0\tIt drags, and then it ends.
0\tFine, I suppose.
1\tNobody should have to sit through this twice.
1\tThe cast is warm and the jokes land, even when the plot forgets where it is going.
0\tA handsome film.
1\tI expected far less.
0\tTwo hours of weather and long faces, with a score that tells you what to feel.
1\tSlow, strange and stubborn, it asks for more patience than most will give it, and \
it repays only some of that, but its last scene has stayed with me for weeks.
0\tNot bad.
"""


def tokenize(model: str, text: str, size: int) -> dict[str, Tensor]:
    """Each batch is padded to a multiple of 8 tokens, so few plans serve them all."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    rows = [line.split("\t", 1) for line in text.splitlines() if line.strip()]
    data = {}
    for i, start in enumerate(range(0, len(rows), size)):
        labels, sentences = zip(*rows[start : start + size], strict=True)
        encoded = tokenizer(
            list(sentences),
            padding=True,
            pad_to_multiple_of=8,
            truncation=True,
            return_tensors="pt",
        )
        data[f"tokens.{i}"] = encoded["input_ids"].int()
        data[f"lengths.{i}"] = encoded["attention_mask"].sum(1).int()
        data[f"labels.{i}"] = torch.tensor([int(label) for label in labels]).int()
    return data


def reference(folder: str, data: dict[str, Tensor], steps: int) -> dict[str, Tensor]:
    """The example's recipe in transformers. Evaluation mode turns dropout off."""
    classifier = transformers.AutoModelForSequenceClassification
    model = classifier.from_pretrained(folder).eval()
    batches = [
        {
            "input_ids": data[f"tokens.{i}"].long(),
            "attention_mask": torch.arange(data[f"tokens.{i}"].shape[1])
            < data[f"lengths.{i}"][:, None],
            "labels": data[f"labels.{i}"].long(),
        }
        for i in range(len(data) // 3)
    ]
    matrices = [p for p in model.parameters() if p.dim() > 1]
    vectors = [p for p in model.parameters() if p.dim() == 1]
    optimizer = torch.optim.AdamW(
        [{"params": matrices}, {"params": vectors, "weight_decay": 0}],
        lr=2e-5,
        weight_decay=0.01,
    )
    schedule = transformers.get_linear_schedule_with_warmup(
        optimizer, steps // 10, steps
    )
    results = {}

    def test(when: str) -> None:
        for i, batch in enumerate(batches):
            results[f"{when}.logits.{i}"] = model(**batch).logits.detach()

    test("before")
    for i in range(steps):
        loss = model(**batches[i % len(batches)]).loss
        results[f"loss.{i}"] = loss.detach()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    test("after")
    return results


def compare(folder: str, data: dict[str, Tensor], given: dict[str, Tensor]) -> bool:
    wanted = reference(folder, data, sum(name.startswith("loss.") for name in given))
    agree = True
    for kind in ("before.logits", "loss", "after.logits"):
        errors = [given[n] - wanted[n] for n in wanted if n.startswith(kind)]
        worst = float(torch.cat([error.flatten() for error in errors]).abs().max())
        print(f"{kind}: largest difference {worst:.2g}")
        agree &= worst <= TOLERANCE
    return agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the model's folder")
    parser.add_argument("batches", help="the file to write, or to compare on")
    parser.add_argument("--text", type=Path, help="lines of 0 or 1, a tab, a sentence")
    parser.add_argument("--batch", type=int, default=4, help="sentences in a batch")
    parser.add_argument("--compare", metavar="RESULTS", help="of a --no-dropout run")
    arguments = parser.parse_args()

    if arguments.compare:
        data, given = load_file(arguments.batches), load_file(arguments.compare)
        return 0 if compare(arguments.model, data, given) else 1
    text = arguments.text.read_text() if arguments.text else SAMPLE
    save_file(tokenize(arguments.model, text, arguments.batch), arguments.batches)
    return 0


if __name__ == "__main__":
    sys.exit(main())
