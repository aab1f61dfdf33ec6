"""What the nodes of Dynamo's graphs mean."""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint
from torch import fx
from torch.autograd import grad_mode

from ._aten import SYMBOLIC, Line, leaves

# Calls that change a mode which matters to a trace, each with the call that undoes it.
MODES: dict[Any, Callable[[Any], None] | None] = {
    torch._C._set_grad_enabled: None,
    torch.amp._enter_autocast: torch.amp._exit_autocast,
    torch.amp._exit_autocast: None,
    grad_mode._enter_inference_mode: grad_mode._exit_inference_mode,
    grad_mode._exit_inference_mode: None,
}
OTHER_MODES = re.compile(
    "_sdpa_kernel|_backend_from_string|_record_function_|_log_api_usage_once"
    "|lazy_load_decompositions"
)
VMAP_DEPTHS = {"_vmap_increment_nesting": 1, "_vmap_decrement_nesting": -1}
HIGHER_ORDER = {
    "autograd_function_apply": ("an autograd.Function", "it has a backward of its own"),
    "register_hook": ("a tensor's hook", "it runs during backward"),
}
_ARITHMETIC = re.compile(r"(_?operator|math|builtins)\.|torch\.Size|.*\.sym_")
_CHECKS = re.compile("_check|_assert|_constrain|sym_constrain")
_WATCHERS = re.compile(r"hook|retain_grad|autograd\.grad|\bgrad\(")
_FRAME = re.compile(r'File "(.*)", line (\d+).*(?:\n(?!\s*File ")(.*))?')
_OPS = (torch._ops.OperatorBase, torch._ops.OpOverloadPacket)
_METADATA = (torch.dtype, torch.device, torch.layout, type(None))
_PLAIN = (torch.Tensor, *SYMBOLIC, int, float, complex, str, *_METADATA)


def guard_parameters() -> None:
    """Call it from a backend, as Dynamo builds a graph's guards just after that.

    An older Dynamo skips a parameter's guard while its module holds the same objects,
    so a thawed one would get no gradient, and a new type or layout would go unseen.
    """
    if torch.__version__ < "2.13":
        torch._dynamo.config.skip_tensor_guards_with_matching_dict_tags = False


def name_of(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def line_of(node: fx.Node) -> Line:
    """The innermost frame that is not in PyTorch itself."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [each for each in frames if not each[0].startswith(f"{torch.__path__[0]}/")]
    if not frames:
        return Line()
    file, number, code = own[-1] if own else frames[0]
    return Line(file, int(number), code.strip())


def breaks_for_gradients(graph: fx.GraphModule) -> bool:
    """Dynamo has ended it at a hook, or another call that looks at inner gradients."""
    end = getattr(graph, "compile_subgraph_reason", None)
    if end is None or not end.graph_break:
        return False
    texts = [end.reason, *(frame.line or "" for frame in end.user_stack)]
    return any(map(_WATCHERS.search, texts))


def attribute_of(graph: fx.GraphModule, node: fx.Node) -> Any:
    return functools.reduce(getattr, str(node.target).split("."), graph)


def is_float_input(node: fx.Node, given: Any) -> bool:
    """Dynamo passes a float that changes as a tensor, and reads it at once."""
    if not isinstance(given, torch.Tensor) or not given.is_cpu or given.dim() > 0:
        return False
    is_only_read = all(user.target == "item" for user in node.users)
    return given.dtype == torch.float64 and is_only_read


def may_compute(node: fx.Node, arguments: Any) -> bool:
    """False for a call that can only be there for an effect, and so must not be tried."""
    is_op = isinstance(node.target, _OPS)
    name, module = name_of(node), getattr(node.target, "__module__", "")
    if name in ("requires_grad_", "grad", "backward"):
        return False
    if is_op or node.op == "call_method" or _CHECKS.match(name):
        return True
    seen = leaves((node.meta.get("example_value"), arguments))
    is_traced = any(isinstance(each, (torch.Tensor, *SYMBOLIC)) for each in seen)
    return is_traced or _ARITHMETIC.match(f"{module}.{name}") is not None


def has_computed(node: fx.Node, result: Any, has_ops: bool) -> bool:
    """False for a call that has turned out to be there for an effect."""
    if result is not None or has_ops:
        return all(isinstance(leaf, _PLAIN) for leaf in leaves(result))
    return name_of(node) in ("getitem", "setitem") or bool(_CHECKS.match(name_of(node)))


def checkpoint(body: fx.GraphModule, *args: Any, **options: Any) -> Any:
    return torch.utils.checkpoint.checkpoint(body, *args, use_reentrant=False)


def runnable(graph: fx.GraphModule) -> fx.GraphModule:
    """Mends a graph in place: its checkpoints would draw anew in backward."""
    for module in graph.modules():
        if not isinstance(module, fx.GraphModule):
            continue
        nodes = module.graph.nodes
        tagged = [
            each for each in nodes if name_of(each) == "tag_activation_checkpoint"
        ]
        for node in tagged:
            node.target = checkpoint
        if tagged:
            module.recompile()
    return graph
