"""Two ranks against one process on the whole batch. The test starts this file under torchrun."""

import copy
import io
import os
import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch
import torch.distributed as dist
import tsched
from torch import nn
from torch.nn import functional as F

STAGES = {"cpu": (0, 1, 2, 3), "cuda": (0, 3)}


def test_two_ranks_train_as_one_process(device):
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--standalone",
    ]
    command += ["--local-addr=127.0.0.1", __file__, device]
    loopback = {
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
    }
    ran = subprocess.run(
        command,
        env=os.environ | loopback,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert ran.returncode == 0 and ran.stdout.count("agrees") == 2 * len(
        STAGES[device]
    ), ran.stdout + ran.stderr


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.mix = nn.Embedding(11, 5), nn.Linear(5, 5)
        self.mix.bias.requires_grad_(False)
        self.mix.weight.data = self.mix.weight.data.t()
        self.register_buffer("shift", torch.randn(5))

    def forward(self, ids, labels):
        logits = F.linear(
            self.mix(self.table(ids) + self.shift).tanh(), self.table.weight
        )
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def check(stage, device):
    rank, accumulate = dist.get_rank(), 1 + stage % 2

    def start(seed):
        torch.manual_seed(seed)
        model = Tied().to(device)
        return model, torch.optim.AdamW(
            model.parameters(), 0.05, eps=1e-3, fused=stage == 2
        )

    def train(step, length):
        for _ in range(accumulate):
            ids, labels = torch.randint(11, (2, 4, length), generator=data).to(device)
            if accumulate > 1:  # One rank's fault makes it no call on either.
                with pytest.raises(tsched.FaultError) if rank else nullcontext():
                    step(ids.chunk(2)[rank], labels.chunk(2)[rank] + 11 * rank)
            labels[0, 1:] = -100  # The ranks have different numbers of labels.
            want = whole(ids, labels)
            (want / accumulate).backward()
            torch.testing.assert_close(
                step(ids.chunk(2)[rank], labels.chunk(2)[rank]), want
            )
        norm = nn.utils.clip_grad_norm_(whole.parameters(), 0.5)
        torch.testing.assert_close(step.gradient_norm, norm)
        reference.step()
        reference.zero_grad()

    def expect(weights, state):
        want = whole.state_dict(), reference.state_dict()["state"]
        torch.testing.assert_close((weights, state["state"]), want, check_device=False)

    def compiled():
        return tsched.compile_step(
            model, optimizer, shard=stage, accumulate=accumulate, clip_norm=0.5
        )

    data = torch.Generator().manual_seed(0)
    whole, reference = start(0)
    model, optimizer = start(rank)
    step = compiled()
    train(step, 3)
    for holder, least in ((optimizer, 1), (model, 3)):
        if stage >= least:
            with pytest.raises(RuntimeError, match="step.gather"):
                holder.state_dict()
    file = io.BytesIO()
    torch.save(step.state_dicts(model), file)
    file.seek(0)
    saved = torch.load(file)
    expect(*saved)
    later = copy.deepcopy((whole.state_dict(), reference.state_dict()))

    train(step, 6 if stage == 3 else 3)
    step.gather()
    expect(model.state_dict(), optimizer.state_dict())

    if stage == 3:
        model, optimizer = start(7)
        step = compiled()
    for holder, values in zip(
        (model, optimizer, whole, reference), (*saved, *later), strict=True
    ):
        holder.load_state_dict(values)
    train(step, 3)
    expect(*step.state_dicts(model))
    if stage == 0 and device == "cpu":
        with pytest.raises(tsched.Error, match="different sizes"):
            step(*torch.ones(2, 2, 3 + rank, dtype=torch.long))
    print(f"stage {stage} agrees", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "cuda":
        # With a name of its own, a rank counts as another host, and may share a GPU.
        os.environ["NCCL_HOSTID"] = f"rank{os.environ['RANK']}"
    dist.init_process_group("nccl" if sys.argv[1] == "cuda" else "gloo")
    for stage in STAGES[sys.argv[1]]:
        check(stage, sys.argv[1])
    dist.destroy_process_group()
