"""The backend under DDP, transformers' Trainer and PEFT."""

import os

import pytest
import torch
import torch.distributed as dist
import tsched
from against_eager import compare, gradients, randn
from torch import nn
from torch.nn.parallel import DistributedDataParallel


class TwoBuckets(nn.Module):
    """Dynamo cuts its graph between them, so that reductions overlap backward."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 520), nn.Linear(520, 520)

    def forward(self, x):
        return self.second(self.first(x).tanh())


def train_as_rank(rank, store, device):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)

    def scenario(compile, device):
        model = TwoBuckets().to(device)
        parallel = DistributedDataParallel(
            model, bucket_cap_mb=1, gradient_as_bucket_view=True
        )
        run, optimizer = compile(parallel), torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            with parallel.no_sync():
                run(randn(device, 2, 3, 8)[rank]).square().mean().backward()
            run(randn(device, 2, 3, 8)[rank]).square().mean().backward()
            optimizer.step()
        return gradients(model), model.state_dict()

    assert len(compare(scenario, device)[0].plans) == 2
    dist.destroy_process_group()


def test_two_ranks_of_ddp_follow_eager(device, tmp_path):
    torch.multiprocessing.spawn(train_as_rank, (tmp_path / "store", device), nprocs=2)


def llama(with_lora):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {
        "vocab_size": 50,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_attention_heads": 2,
    }
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**sizes, num_hidden_layers=1)
    )
    if not with_lora:
        return model
    peft = pytest.importorskip("peft")
    return peft.get_peft_model(
        model, peft.LoraConfig(r=4, task_type="CAUSAL_LM", init_lora_weights=False)
    )


@pytest.mark.parametrize("with_lora", [False, True], ids=["whole", "lora"])
def test_trainer_trains_as_it_does_in_eager(device, with_lora, tmp_path):
    transformers = pytest.importorskip("transformers")
    accelerate = pytest.importorskip("accelerate")
    rows = torch.randint(50, (8, 12), generator=torch.Generator().manual_seed(0))
    data = [
        {
            "input_ids": row,
            "labels": row,
            "attention_mask": (torch.arange(12) < 10).long(),
        }
        for row in rows
    ]

    def train(**compiling):
        torch.compiler.reset()
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
        arguments = transformers.TrainingArguments(
            tmp_path,
            max_steps=3,
            per_device_train_batch_size=2,
            optim="sgd",
            learning_rate=0.5,
            save_strategy="no",
            report_to=[],
            tf32=False,
            use_cpu=device == "cpu",
            disable_tqdm=True,
            **compiling,
        )
        trainer = transformers.Trainer(llama(with_lora), arguments, train_dataset=data)
        trainer.train()
        return trainer

    want, got = train(), train(torch_compile_backend="tsched")
    torch.testing.assert_close(
        got.model.state_dict(), want.model.state_dict(), rtol=1e-3, atol=1e-3
    )
    report = tsched.report(got.model_wrapped)
    assert report.plans and not report.fallbacks
