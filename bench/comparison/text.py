"""The language models, with no dropout, and their batches. Each gives a row of logits for each token."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .catalog import MODELS, Workload

HEAD = 64
"""The width of an attention head, in all of them."""
PADDING, MASK, IGNORED = 0, 103, -100
BERT_LABELED = 0.15


@dataclass(frozen=True)
class LlamaShape:
    depth: int
    width: int
    key_heads: int
    hidden: int
    theta: float


LLAMAS = {
    "smollm2": LlamaShape(30, 576, 3, 1536, 100_000),
    "llama1b": LlamaShape(16, 2048, 8, 8192, 500_000),
}


def embedding(rows: int, width: int) -> nn.Embedding:
    table = nn.Embedding(rows, width)
    nn.init.normal_(table.weight, std=0.02)
    return table


def in_heads(x: Tensor) -> Tensor:
    return x.unflatten(-1, (-1, HEAD))


def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, grouped: bool = False
) -> Tensor:
    """Of [batch, length, heads, HEAD]. It is causal unless there is a mask."""
    q, k, v = (each.transpose(1, 2) for each in (q, k, v))
    y = F.scaled_dot_product_attention(
        q, k, v, mask, is_causal=mask is None, enable_gqa=grouped
    )
    return y.transpose(1, 2).flatten(2)


class Gpt2Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (in_heads(each) for each in self.qkv(self.norm1(x)).chunk(3, -1))
        x = x + self.out(attention(q, k, v))
        return x + self.down(F.gelu(self.up(self.norm2(x)), approximate="tanh"))


class Gpt2(nn.Module):
    def __init__(
        self, vocabulary: int, length: int, width: int = 768, depth: int = 12
    ) -> None:
        super().__init__()
        self.tokens = embedding(vocabulary, width)
        self.positions = nn.Parameter(0.01 * torch.randn(length, width))
        self.blocks = nn.Sequential(*(Gpt2Block(width) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.norm(self.blocks(self.tokens(ids) + self.positions))
        return F.linear(x, self.tokens.weight).flatten(0, 1)


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos.to(x.dtype) + torch.cat((-second, first), -1) * sin.to(x.dtype)


class LlamaLayer(nn.Module):
    def __init__(self, shape: LlamaShape) -> None:
        super().__init__()
        width, keys = shape.width, shape.key_heads * HEAD
        self.norm1, self.norm2 = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.q, self.k, self.v, self.out = (
            nn.Linear(width, size, bias=False) for size in (width, keys, keys, width)
        )
        self.gate = nn.Linear(width, shape.hidden, bias=False)
        self.up = nn.Linear(width, shape.hidden, bias=False)
        self.down = nn.Linear(shape.hidden, width, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        h = self.norm1(x)
        q, k, v = (in_heads(project(h)) for project in (self.q, self.k, self.v))
        q, k = rotated(q, cos, sin), rotated(k, cos, sin)
        x = x + self.out(attention(q, k, v, grouped=True))
        h = self.norm2(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class Llama(nn.Module):
    cos: Tensor
    sin: Tensor

    def __init__(self, vocabulary: int, length: int, shape: LlamaShape) -> None:
        super().__init__()
        self.tokens = embedding(vocabulary, shape.width)
        self.layers = nn.ModuleList(LlamaLayer(shape) for _ in range(shape.depth))
        self.norm = nn.RMSNorm(shape.width, 1e-5)
        rates = shape.theta ** (-torch.arange(0, HEAD, 2).float() / HEAD)
        angles = torch.outer(torch.arange(length).float(), rates).repeat(1, 2)[:, None]
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.tokens(ids)
        for layer in self.layers:
            x = layer(x, self.cos, self.sin)
        return F.linear(self.norm(x), self.tokens.weight).flatten(0, 1)


class TransformersLlama(nn.Module):
    """transformers' own class, with a mask for the padding."""

    def __init__(self, vocabulary: int, shape: LlamaShape) -> None:
        import transformers

        super().__init__()
        config = transformers.LlamaConfig(
            vocab_size=vocabulary,
            num_hidden_layers=shape.depth,
            hidden_size=shape.width,
            num_attention_heads=shape.width // HEAD,
            num_key_value_heads=shape.key_heads,
            intermediate_size=shape.hidden,
            rope_theta=shape.theta,
            tie_word_embeddings=True,
            use_cache=False,
        )
        self.model = transformers.LlamaForCausalLM(config)

    def forward(self, ids: Tensor) -> Tensor:
        mask = (ids != PADDING).long()
        return self.model(input_ids=ids, attention_mask=mask).logits.flatten(0, 1)


class BertLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-12), nn.LayerNorm(width, 1e-12)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        q, k, v = (in_heads(project(x)) for project in (self.q, self.k, self.v))
        x = self.norm1(x + self.out(attention(q, k, v, mask)))
        return self.norm2(x + self.down(F.gelu(self.up(x))))


class Bert(nn.Module):
    def __init__(
        self, vocabulary: int, length: int, width: int = 768, depth: int = 12
    ) -> None:
        super().__init__()
        self.tokens = embedding(vocabulary, width)
        self.positions, self.segments = embedding(length, width), embedding(2, width)
        self.norm = nn.LayerNorm(width, 1e-12)
        self.layers = nn.ModuleList(BertLayer(width) for _ in range(depth))
        self.head, self.head_norm = nn.Linear(width, width), nn.LayerNorm(width, 1e-12)
        self.bias = nn.Parameter(torch.zeros(vocabulary))

    def forward(self, ids: Tensor) -> Tensor:
        x = self.tokens(ids) + self.positions.weight + self.segments.weight[0]
        x, mask = self.norm(x), (ids != PADDING)[:, None, None, :]
        for layer in self.layers:
            x = layer(x, mask)
        x = self.head_norm(F.gelu(self.head(x)))
        return F.linear(x, self.tokens.weight, self.bias).flatten(0, 1)


def model_of(workload: Workload) -> nn.Module:
    name, facts = workload.model, MODELS[workload.model]
    if name in LLAMAS:
        return Llama(facts.classes, facts.size, LLAMAS[name])
    if name == "hf_smollm2":
        return TransformersLlama(facts.classes, LLAMAS["smollm2"])
    return (Bert if name == "bert" else Gpt2)(facts.classes, facts.size)


def batch_of(workload: Workload) -> tuple[Tensor, Tensor]:
    """Ids as [batch, length], and a label for each. Padded rows are from half full to full."""
    facts = MODELS[workload.model]
    vocabulary, length, rows = facts.classes, facts.size, workload.batch
    if workload.model not in ("bert", "hf_smollm2"):
        ids = torch.randint(vocabulary, (rows, length))
        return ids, torch.randint(vocabulary, (rows * length,))
    used = torch.arange(length) < torch.randint(length // 2, length + 1, (rows, 1))
    ids = torch.randint(PADDING + 1, vocabulary, (rows, length)).where(used, PADDING)
    if workload.model == "hf_smollm2":
        has_next = used & used.roll(-1, 1)
        return ids, ids.roll(-1, 1).where(has_next, IGNORED).flatten()
    hidden = used & (torch.rand(rows, length) < BERT_LABELED)
    return ids.masked_fill(hidden, MASK), ids.where(hidden, IGNORED).flatten()
