"""bench/compare.py. A script stands in for tsched-step, and Inductor is never run."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
import tsched

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))
import compare
from comparison.catalog import Workload
from comparison.results import MODES, OURS, Results, Timing, Trial
from comparison.sides import time_trial
from comparison.training import on_device
from comparison.turns import Turns

STEP = """#!/bin/sh
cd "$(dirname "$0")"
echo "$*" >>calls
mkdir busy || exit 1
sleep 0.1
rmdir busy
[ "$1" = googlenet-b32 ] && [ ! -e mended ] && echo "no such kernel" >&2 && exit 1
echo '{"step_ms": 2.0, "peak_mib": 1200.0, "compile_s": 3.0}'
"""


def add(results, name, side, ms):
    results.add(Trial(Workload.named(name), side), Timing(ms, 1500, 40, False, ""))


def test_a_second_run_measures_only_what_the_first_left(tmp_path, capsys):
    program, path = tmp_path / "step", tmp_path / "results.json"
    program.write_text(STEP)
    program.chmod(0o755)
    results = Results(path)
    results.claim("CPU")
    for name, times in {"resnet50": (5, 4), "googlenet": (16, 17)}.items():
        for mode, ms in zip(MODES, times, strict=True):
            add(results, name, mode, ms)
    line = ["cpp/googlenet", "cpp/resnet50", "cpp/resnet50@900MiB", "--jobs=3"]
    line += ["--device=cpu", f"--results={path}", f"--tsched-step={program}"]

    assert compare.main(line) == 1
    printed = " ".join(capsys.readouterr().out.split())
    row = "| 2.00 | 4.00 | 2.00× | 1,200 | 1,500 | 3.0 | 40.0 | max-autotune |"
    assert f"cpp/resnet50-b32 {row}" in printed
    assert "Geometric mean of 2 of 3: 2.00×" in printed
    assert "cpp/googlenet-b32 in tsched failed: no such kernel" in printed
    assert (tmp_path / "calls").read_text().count("--budget 900MiB") == 1

    (tmp_path / "calls").unlink()
    (tmp_path / "mended").touch()
    assert compare.main(line) == 0
    assert f"Geometric mean of 3: {32 ** (1 / 3):.2f}×" in capsys.readouterr().out
    (call,) = (tmp_path / "calls").read_text().splitlines()
    assert call.startswith("googlenet-b32 ")


def test_the_chart_has_every_model_and_keeps_names_as_text(tmp_path):
    results, chart = Results(tmp_path / "results.json"), tmp_path / "chart.svg"
    results.claim("<script>\x01")
    for name, ms in {"timm/<b>&": 8, "gpt2": 2}.items():
        add(results, name, OURS, ms)
        add(results, name, MODES[0], 4)
    line = ["gpt2", "--show", f"--results={results.path}", f"--chart={chart}"]
    assert compare.main(line) == 0
    assert "PyTorch is Inductor's default mode." in chart.read_text(encoding="utf-8")
    add(results, "gpt2", MODES[1], 5)
    assert compare.main(line) == 0

    root = ElementTree.parse(chart).getroot()
    texts = [each.text for each in root.findall("{*}text")]
    assert "<script>\ufffd" in texts[0]
    assert texts[-6:-2] == ["gpt2-b8", "2.00×", "timm/<b>&-b64", "0.50×*"]
    _, best, worst = (float(each.get("width")) for each in root.findall("{*}rect"))
    assert best == 4 * worst


@pytest.mark.parametrize(
    ("name", "saved", "message"),
    [
        ("resnet5", None, "did you mean resnet50"),
        ("cpp/bert", None, "bert is not written in C++"),
        ("gpt2@1GiB", None, "is not [cpp/]MODEL"),
        ("gpt2", [1], "is not a file of results"),
        ("gpt2", {"gpt2-b8": {"ms": 1}}, "is not a file of results"),
        ("gpt2", {"gpt2-b8": {"error": ""}}, "has results from H100, and this is CPU"),
    ],
)
def test_bad_input_is_refused_before_any_work(tmp_path, capsys, name, saved, message):
    path = tmp_path / "results.json"
    text = json.dumps({"device": "H100", OURS: saved or {}} | {m: {} for m in MODES})
    path.write_text(text)
    assert compare.main([name, "--device=cpu", f"--results={path}"]) == 2
    assert message in capsys.readouterr().err
    assert path.read_text() == text


def test_our_side_has_a_turn_to_autotune_but_not_to_trace(
    device, tmp_path, monkeypatch
):
    monkeypatch.setattr("os.sched_setaffinity", lambda *_: None)
    turns, had_turn = Turns(tmp_path / "turn"), {}

    def watch(name):
        make = getattr(tsched._core, name)

        def watched(*args):
            had_turn[name] = turns.is_mine
            return make(*args)

        monkeypatch.setattr(tsched._core, name, watched)

    watch("Model")
    watch("StepProgram")
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(12, 8))
    training = on_device(model, (torch.randn(4, 3, 2, 2), torch.arange(4)), device)
    before = training.loss(*training.batch).item()
    timing = time_trial(Trial(Workload.named("unet"), OURS), training, turns, False)
    assert had_turn == {"Model": False, "StepProgram": True}
    assert timing.ms > 0 and not turns.is_mine
    assert training.loss(*training.batch).item() < before
