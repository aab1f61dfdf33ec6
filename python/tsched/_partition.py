"""Groups the steps of a trace into runs for tsched, and the rest."""

from ._aten import Value, values_in
from ._dynamo import breaks_for_gradients
from ._ledger import Reason
from ._piece import Draft
from ._trace import Kind, Step, Trace


def partition(trace: Trace) -> list[Step | tuple[Draft, int]]:
    """What to run, in order: steps, and drafts with the index of the first step that
    they do not hold.
    """
    order: list[Step | tuple[Draft, int]] = []
    modes: list[Step] = []
    draft = Draft()
    # A hook must see the gradient from every use of its tensor, so none may be in the
    # piece that makes it.
    hooked = {step.hooked for step in trace.steps}
    if breaks_for_gradients(trace.graph):
        tracked = {v for step in trace.steps for op in step.ops for v in op.tracked}
        hooked |= tracked.intersection(reads_of(trace.steps[-1]))

    def close(index: int) -> None:
        nonlocal draft
        if draft.ops:
            order.append((draft, index))
        order.extend(modes)
        modes.clear()
        draft = Draft()

    for i, step in enumerate(trace.steps[:-1]):
        if step.kind is Kind.OPS:
            if not draft.admits(step.ops):
                close(i)
            _leave_unsafe_writes(step, draft)
        if step.kind is Kind.OPS:
            for op in step.ops:
                draft.add(op)
            if any(hooked.intersection(op.results) for op in step.ops):
                close(i + 1)
        elif step.kind is Kind.MODE:
            modes.append(step)
        else:
            needs_draft = any(value in draft.makers for value in reads_of(step))
            if step.kind is Kind.EAGER or needs_draft:
                close(i)
            order.append(step)
    close(len(trace.steps) - 1)
    return order


def _leave_unsafe_writes(step: Step, draft: Draft) -> None:
    made = {value for op in step.ops for value in op.made}
    is_admitted = draft.admits(step.ops)
    for op in step.ops:
        roots = {value.chain()[-1] for value in op.written} - made
        if op.hides_write and any(root not in draft.makers for root in roots):
            cause = "it writes a tensor that requires a gradient, unseen by autograd"
        elif op.written and not is_admitted:
            cause = "it writes a tensor that may overlap another of its operands"
        else:
            continue
        return step.leave(op.line.reason(op.subject, cause))


def reads_of(step: Step) -> list[Value]:
    if step.kind is Kind.OPS:
        return [value for op in step.ops for value in op.operands]
    return values_in(list(step.arguments.values()))


def reasons_of(trace: Trace) -> list[Reason]:
    return [reason for step in trace.steps for reason in step.reasons]
