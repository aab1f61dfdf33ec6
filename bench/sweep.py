#!/usr/bin/env python3
"""Train other people's models for one step in tsched and in PyTorch, and count those that agree.

It takes the smallest model of each of timm's families, and each type of causal or masked language model in
transformers, cut to two narrow layers. Weights are random, dropout is off, and nothing is downloaded.
Each outcome is kept in FOLDER, so a second run goes on where the first stopped.

    bench/sweep.py FOLDER --jobs 16 --command 'build/bench/tsched-step --device host'
    bench/sweep.py FOLDER --only 'hf/.*bert' --again --command ...
"""

import argparse
import collections
import contextlib
import io
import json
import multiprocessing
import multiprocessing.connection
import re
import resource
import shlex
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import timm
import torch
import torch._dynamo  # the workers are forked, and share what is imported here
import transformers
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from transformers.models.auto import modeling_auto

# In order. A model's outcome is the first that it does not pass.
STAGES = ["build", "export", "compile", "match", "done"]
BATCH, LENGTH, VOCABULARY, SIDE = 3, 24, 211, 96
SMALL_NAMES = [
    "^(?!.*(large|huge|giant|gigantic|enormous|so400m|xl))",
    "test_|atto|femto|pico|nano|tiny|small|xxs|10t|_002",
    "test_",
]
MOST_PARAMETERS = 400_000_000
SETTINGS = {
    r"vocab_size(_per_layer_input)?": VOCABULARY,
    r"(num_hidden|num|num_decoder|encoder|decoder)_layers|n_layers?": 2,
    r"(num|encoder|decoder)_attention_heads|num_key_value_heads|n_heads?": 4,
    r"hidden_size|embedding_size|word_embed_proj_dim|d_model|n_embd": 128,
    r"head_dim|d_kv": 32,
    r".*intermediate_size|.*ffn_dim|.*ffn_hidden_size|d_ff|hidden_dim": 96,
    r"sliding_window|rotary_dim": 16,
    r"qk_rope_head_dim": 32,
    r"num_(local_)?experts|n_routed_experts": 16,
    r"num_experts_per_tok(en)?": 2,
    r"n_group|topk_group": 1,
    r"pad_token_id": 0,
    r"(bos|eos|cls|sep|decoder_start)_token_id": 1,
    r"depth": 2,
    r"n_shared_experts": 1,
    r"mamba_(d_state|chunk_size)|ssm_state_size": 16,
    r"mamba_(n|num)_heads": 8,
    r"mamba_(d_head|head_dim)": 32,
    r"mamba_d_ssm": 256,
}
OWN_SETTINGS: dict[str, dict[str, Any]] = {
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 8, "n_groups": 2, "state_size": 16, "chunk_size": 16},
}

State = dict[str, Tensor]


def shrunk(usual: transformers.PreTrainedConfig) -> dict[str, Any]:
    """The settings that make a model small, with those of its parts, and turn dropout off."""
    settings: dict[str, Any] = {}
    values = usual.to_dict()
    for key in {*values, *usual.attribute_map}:
        for pattern, size in SETTINGS.items():
            if re.fullmatch(pattern, key):
                settings[key] = size
        if "drop" in key and isinstance(values.get(key), float):
            settings[key] = 0.0
    for key in usual.sub_configs:
        if part := getattr(usual, key, None):
            settings[key] = shrunk(part) | {"model_type": part.model_type}
    return settings | OWN_SETTINGS.get(usual.model_type, {})


class LanguageModel(nn.Module):
    def __init__(self, kind: str) -> None:
        super().__init__()
        settings = shrunk(transformers.AutoConfig.for_model(kind))
        config = transformers.AutoConfig.for_model(kind, use_cache=False, **settings)
        config.get_text_config().use_cache = False
        is_masked = kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        maker = (
            transformers.AutoModelForMaskedLM
            if is_masked
            else transformers.AutoModelForCausalLM
        )
        with torch.device("meta"):
            require_small(maker.from_config(config))
        self.model = maker.from_config(config)

    def forward(self, ids: Tensor) -> Tensor:
        more = (
            {"decoder_input_ids": ids} if self.model.config.is_encoder_decoder else {}
        )
        logits: Tensor = self.model(
            input_ids=ids, attention_mask=ids.ne(0).long(), **more
        ).logits
        return logits.flatten(0, 1)


def size_of(model: nn.Module) -> int:
    return sum(each.numel() for each in model.parameters())


def require_small(model: nn.Module) -> None:
    if size_of(model) > MOST_PARAMETERS:
        raise ValueError(f"it has {size_of(model):,} parameters")


def size_by_name(name: str) -> float:
    try:
        with torch.device("meta"):
            return size_of(timm.create_model(name))
    except RuntimeError:  # it computes its own tables
        return torch.inf


def smallest_of(family: str) -> str:
    """Building a model is slow even with no weights, so names narrow the choice."""
    names: list[str] = timm.list_models(module=family)
    for pattern in SMALL_NAMES:
        names = [name for name in names if re.search(pattern, name)] or names
    return min(names, key=size_by_name)


def image_model(name: str) -> tuple[nn.Module, Tensor]:
    """With a batch of small images, or of the model's usual ones if it refuses those."""
    usual = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    with contextlib.suppress(Exception):
        size = {"img_size": SIDE} if usual.fixed_input_size else {}
        model = timm.create_model(name, num_classes=10, **size)
        images = torch.randn(BATCH, usual.input_size[0], SIDE, SIDE)
        with torch.no_grad():
            model(images[:2])
        return model, images
    return timm.create_model(name, num_classes=10), torch.randn(
        BATCH, *usual.input_size
    )


def workload(name: str) -> tuple[nn.Module, Tensor, Tensor]:
    source, kind = name.split("/")
    if source == "hf":
        ids, labels = torch.randint(2, VOCABULARY, (2, BATCH, LENGTH))
        ids[0, -7:] = ids[1, :5] = 0
        return LanguageModel(kind), ids, labels.masked_fill(ids == 0, -100).flatten()
    model, images = image_model(
        smallest_of(kind) if kind in timm.list_modules() else kind
    )
    require_small(model)
    for module in model.modules():
        for rate in vars(module).keys() & {
            "p" if isinstance(module, nn.Dropout) else "drop_prob",
            "drop_rate",
        }:
            setattr(module, rate, 0.0)
    return model, images, torch.randint(10, (BATCH,))


def exported(model: nn.Module, x: Tensor) -> torch.export.ExportedProgram:
    free_batch = ({0: torch.export.Dim.DYNAMIC},)
    try:
        return torch.export.export(model, (x,), dynamic_shapes=free_batch)
    except GuardOnDataDependentSymNode:
        # Many language models draw which layers to drop in Python. With no dropout, evaluation computes the same.
        if not isinstance(model, LanguageModel):
            raise
        return torch.export.export(model.eval(), (x,), dynamic_shapes=free_batch)


def stepped(
    model: nn.Module, start: State, x: Tensor, y: Tensor, jitter: float = 0
) -> State:
    """The state after a step of SGD at rate 1, as tsched-step takes it, and the loss."""
    model.load_state_dict(start)
    model.zero_grad()
    for parameter in model.parameters():
        parameter.data *= 1 + jitter * torch.randn_like(parameter)
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    torch.optim.SGD(model.parameters(), 1, weight_decay=1e-4).step()
    return {"loss": loss.detach().reshape(1)} | {
        key: each.clone() for key, each in model.state_dict().items()
    }


def distance(a: Tensor, b: Tensor | int) -> float:
    """The root mean square. Equal infinities, as in a mask, are no distance apart."""
    return float(torch.where(a == b, 0, a - b).square().mean().sqrt())


def disagreements(
    ours: State, theirs: State, start: State, peers: list[State]
) -> list[str]:
    """Tensors whose change is off by over 1%, and thrice as far as in any peer."""
    keys = [key for key, x in theirs.items() if x.is_floating_point() and x.numel()]
    changes = {key: distance(theirs[key], start.get(key, 0)) for key in keys}
    # Some gradients are zero but for rounding, such as that of a bias before a norm.
    least = sorted(changes.values())[len(keys) // 2] / 100
    found = []
    for key in keys:
        share = max(changes[key], least) / (1000 if key == "loss" else 100)
        bound = max([share, *(3 * distance(each[key], theirs[key]) for each in peers)])
        error = distance(ours[key], theirs[key]) if key in ours else torch.inf
        if not error <= bound:
            found.append(f"{key} is off by {error:.1e} in {changes[key]:.1e}")
    return found


def under_all_names(saved: State, model: nn.Module) -> State:
    """A tied tensor may be saved under just one."""
    places = {key: x.data_ptr() for key, x in model.state_dict().items()}
    tied = {places[key]: x for key, x in saved.items() if key in places}
    return {key: tied[at] for key, at in places.items() if at in tied} | saved


class Trial:
    """One model, in a process of its own. Its record is written before each stage, in case that ends the process."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.name, self.options = name, options
        self.path: Path = options.folder / f"{name.replace('/', '-')}.json"
        self.stage = STAGES[0]

    def outcome(self) -> dict[str, str] | None:
        return json.loads(self.path.read_text()) if self.path.exists() else None

    def record(self, stage: str, why: str = "it ran out of time or memory") -> None:
        self.stage = stage
        self.path.write_text(
            json.dumps({"stage": stage, "why": " ".join(why.split())[:600]})
        )

    def run(self) -> None:
        # A failed export prints its whole graph.
        sys.stderr = io.StringIO()
        signal.alarm(self.options.seconds)
        resource.setrlimit(resource.RLIMIT_DATA, (self.options.gigabytes << 30,) * 2)
        torch.manual_seed(0)
        try:
            with tempfile.TemporaryDirectory() as folder:
                self.compare(Path(folder), time.monotonic() + self.options.seconds - 1)
        except Exception as error:  # noqa: BLE001, as any error is an outcome
            self.record(self.stage, f"{type(error).__name__}: {error}")

    def compare(self, folder: Path, deadline: float) -> None:
        self.record("build")
        model, x, y = workload(self.name)
        model.train()
        # A scale or a head of zeros would hide the gradients behind it.
        for parameter in model.parameters():
            if parameter.numel() and parameter.min() == parameter.max():
                parameter.data.uniform_(
                    *((0.3, 0.7) if parameter.squeeze().dim() < 2 else (-0.05, 0.05))
                )
        start = {
            key: each.clone(memory_format=torch.contiguous_format)
            for key, each in model.state_dict().items()
        }
        theirs = stepped(model, start, x, y)
        if not theirs["loss"].isfinite():
            raise ValueError("PyTorch's own loss is not finite")

        self.record("export")
        model.load_state_dict(start)
        archive = (self.options.keep or folder) / self.path.with_suffix(".pt2").name
        if not archive.exists():
            torch.export.save(exported(model, x[:2]), archive)

        self.record("compile")
        given, saved = folder / "given.safetensors", folder / "saved.safetensors"
        save_file(start | {"input.x": x, "input.y": y}, given)
        flags = [
            "--batch",
            BATCH,
            "--dtype",
            "f32",
            "--steps",
            1,
            "--sgd",
            1,
            "--load",
            given,
            "--save",
            saved,
        ]
        command = [*shlex.split(self.options.command), str(archive), *map(str, flags)]
        ran = subprocess.run(
            command,
            capture_output=True,
            text=True,
            timeout=deadline - time.monotonic(),
            check=False,
        )
        if ran.returncode:
            raise RuntimeError(ran.stderr or f"status {ran.returncode}")

        self.record("match")
        ours = under_all_names(load_file(saved), model)
        # Rounding decides which side of a ReLU's kink an element falls on.
        peers: list[State] = []
        while (wrong := disagreements(ours, theirs, start, peers)) and len(peers) < 3:
            peers.append(stepped(model, start, x, y, jitter=1e-6))
        if peers and not stepped(model, start, x, y)["loss"].allclose(theirs["loss"]):
            self.record("build", "PyTorch's own loss is random")
        else:
            self.record("match" if wrong else "done", "; ".join(wrong))


def run_all(trials: list[Trial], jobs: int, last_start: float) -> None:
    running: dict[int, tuple[multiprocessing.process.BaseProcess, Trial]] = {}
    while trials or running:
        while trials and len(running) < jobs:
            process = multiprocessing.get_context("fork").Process(target=trials[0].run)
            process.start()
            running[process.sentinel] = process, trials.pop(0)
        ended = multiprocessing.connection.wait(list(running))
        for sentinel in [each for each in running if each in ended]:
            worker, trial = running.pop(sentinel)
            worker.join()
            print(trial.name, *(trial.outcome() or {}).values(), flush=True)
        if time.monotonic() > last_start:
            trials.clear()


def summarize(trials: list[Trial]) -> None:
    outcomes = {trial.name: outcome for trial in trials if (outcome := trial.outcome())}
    for name, outcome in outcomes.items():
        if outcome["stage"] in ("compile", "match"):
            print(f"{name} does not {outcome['stage']}: {outcome['why'][:200]}")
    print(f"\n{'':6}{'tried':>8}{'run':>8}{'export':>8}{'compile':>8}{'match':>8}")
    for source in ("timm", "hf"):
        stops = collections.Counter(
            each["stage"] for name, each in outcomes.items() if name.startswith(source)
        )
        print(
            f"{source:6}"
            + "".join(
                f"{sum(stops[stage] for stage in STAGES[i:]):8}"
                for i in range(len(STAGES))
            )
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "names", nargs="*", help="timm/FAMILY, timm/MODEL or hf/TYPE, in place of all"
    )
    parser.add_argument("--command", default="build/bench/tsched-step")
    parser.add_argument("--only", default="", help="a pattern for the names to take")
    parser.add_argument(
        "--again",
        action="store_true",
        help="repeat those that exported, but did not match",
    )
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=int, default=600, help="for each model")
    parser.add_argument("--gigabytes", type=int, default=32, help="for each process")
    parser.add_argument(
        "--stop-after",
        type=float,
        default=float("inf"),
        help="seconds, after which no model starts",
    )
    parser.add_argument(
        "--keep", type=Path, help="a folder that keeps the archives for later runs"
    )
    options = parser.parse_intermixed_args()
    subprocess.run(
        [*shlex.split(options.command), "--help"], check=True, stdout=subprocess.DEVNULL
    )
    for folder in filter(None, (options.folder, options.keep)):
        folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()

    kinds = {
        *modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        *modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    }
    names = options.names or [
        *(f"timm/{each}" for each in timm.list_modules()),
        *(f"hf/{each}" for each in sorted(kinds)),
    ]
    trials = [Trial(name, options) for name in names if re.match(options.only, name)]
    repeated = ("compile", "match") if options.again else ()
    run_all(
        [
            each
            for each in trials
            if not (outcome := each.outcome()) or outcome["stage"] in repeated
        ],
        options.jobs,
        time.monotonic() + options.stop_after,
    )
    summarize(trials)


if __name__ == "__main__":
    main()
