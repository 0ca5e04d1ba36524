"""Decides whether a function is elementwise. It is, if every axis of its argument could be a batch index."""

from minigrad.batches.batch import Recording
from minigrad.batches.follow import Flow, State
from minigrad.batches.routes import Place
from minigrad.batches.rules import check_custom_rules
from minigrad.core.tree import flatten
from minigrad.errors import BatchMixingError, SilentSumError
from minigrad.program.program import Var
from minigrad.source import Line


def require_elementwise(recording: Recording, var: Var, name: str) -> None:
    """Raise unless each entry of the output depends on no entry of `var` but the one in the same place."""
    program = recording.program
    if not flatten(recording.result)[1].is_leaf:
        raise _refusal(name, "it does not return a single array")
    (output,) = program.outputs
    if output.shape != var.shape:
        raise _refusal(name, f"it maps shape {var.shape} to shape {output.shape}")
    for axis in range(var.ndim if 0 not in var.shape else 0):
        flow = Flow(program, {var: Place(axis)}, recording.flow.values)
        state = flow.state(output)
        if state is not None and state != State(Place(axis)):
            if state.mixing is None:
                raise _refusal(name, f"it moves axis {axis} to another place")
            reason = f"`{state.mixing.op}` may combine entries along axis {axis}"
            raise _refusal(name, reason, Line(state.mixing.file, state.mixing.line))
        try:
            check_custom_rules(program, flow)
        except BatchMixingError as error:
            raise _refusal(name, f"a custom rule combines entries along axis {axis}", error._line) from None


def _refusal(name: str, reason: str, line: Line | None = None) -> SilentSumError:
    return SilentSumError(
        f"elementwise_grad needs an elementwise function, but `{name}` is not one: {reason}.\n"
        "Seeding it with ones would add up whole columns of the Jacobian. Say which you mean:\n"
        f"  every derivative            mg.jacobian({name})\n"
        "  one gradient of the total   mg.grad of np.sum(...)",
        line,
    )
