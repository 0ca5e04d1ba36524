"""`grad` and its kin: the functions that users call."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from typing import Any

from minigrad.batches.batch import Recording, has_batch
from minigrad.batches.diagonal import require_elementwise
from minigrad.batches.law import BatchedRun
from minigrad.core.tracer import Tracer, snapshot
from minigrad.core.tree import Tree, tree_map
from minigrad.errors import ArgumentError, NotLinearError, SilentSumError, UnsupportedError
from minigrad.numpy_api.convert import as_array, is_weak
from minigrad.numpy_api.operators import as_python_number
from minigrad.ops import elementwise
from minigrad.source import name_of
from minigrad.transforms.arguments import Argnums, Chosen, of_chosen
from minigrad.transforms.boundary import Flat, fresh, matching
from minigrad.transforms.jacobians import jacobian_blocks
from minigrad.transforms.linearize import Reverse, forward, one_like
from minigrad.transforms.wrapping import named_after

Function = Callable[..., Tree]


def _takes_batches(transformed: Function) -> Function:
    """Tell the transforms around this one to pass `mg.Batch` marks on to it."""
    transformed._takes_batches = True  # type: ignore[attr-defined]
    return transformed


def _require_scalar(f: Function, outputs: Flat, batched: BatchedRun | None = None) -> None:
    """Raise unless the output has no true index."""
    name = name_of(f)
    if not outputs.arrays:
        raise UnsupportedError(f"grad needs a number, but `{name}` returned none. Is a `return` missing?")
    if not outputs.structure.is_leaf:
        raise SilentSumError(
            f"grad needs a scalar, but `{name}` returned {outputs.structure.describe()}.\n"
            "Seeding each part with ones would add up their gradients. Say which you mean:\n"
            "  the first part, with the second passed along   has_aux=True\n"
            "  one gradient of the total                      return the sum of the parts\n"
            f"  every derivative                               mg.jacobian({name})"
        )
    (y,) = outputs.arrays
    batch_axis = batched.output_axes[0] if batched else None
    if batch_axis is not None and y.ndim > 1:
        raise SilentSumError(
            f"grad needs one number for each example, but `{name}` returned shape {y.shape}, "
            f"of which only axis {batch_axis} is the batch index.\nSeeding it with ones would add up the "
            "gradients along the other axes. Say which you mean:\n"
            "  one gradient for each example   sum or average over the other axes\n"
            f"  a Jacobian for each example     mg.jacobian({name})"
        )
    if batch_axis is None and y.shape:
        harm = "sum over axes that you did not mention"
        if y.size > 1:
            harm = f"add up {y.size} different gradients"
        each, reason = f"mark the data: mg.grad({name})(w, mg.Batch(X))", ""
        if batched:
            each = "keep the batch index in the output"
            why = batched.flow.why_not_batched(*batched.recording.program.outputs)
            reason = f" It has no batch index: {why}."
        raise SilentSumError(
            f"grad needs a scalar, but `{name}` returned shape {y.shape}.{reason}\n"
            f"Seeding it with ones would {harm}. Say which you mean:\n"
            "  one gradient of the total   return np.sum(...) or np.mean(...)\n"
            f"  every derivative            mg.jacobian({name})\n"
            f"  one for each example        {each}"
        )


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the new function returns `(value, gradient)` from a single run of `f`.

    With `has_aux`, it returns `((value, aux), gradient)`.

    >>> import minigrad as mg
    >>> value, slope = mg.value_and_grad(lambda x: x**3)(2.0)
    >>> print(value, slope)
    8.0 12.0
    """

    @_takes_batches
    @named_after(f, "value_and_grad")
    def value_and_gradient(*args: Tree, **keywords: Any) -> Tree:
        if has_batch(args):
            batched = BatchedRun(f, argnums, args, keywords, has_aux)
            _require_scalar(f, batched.outputs, batched)
            (found,) = batched.derivatives("reverse")
            value = batched.marked(batched.outputs.arrays[0], batched.output_axes[0])
            return ((value, batched.aux) if has_aux else value), found
        restricted, inputs = of_chosen(f, argnums, args, keywords)
        run = Reverse(restricted, inputs, has_aux)
        _require_scalar(f, run.outputs)
        (y,) = run.outputs.arrays
        gradient = inputs.structure.build(fresh(run.pull([one_like(y)], last_time=True), inputs.arrays))
        return ((y, run.aux) if has_aux else y), gradient

    return value_and_gradient


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives the gradient of `f`, which must return a scalar.

    - `argnums`: the position of the argument to differentiate by, or a tuple of positions for a tuple of
      gradients. An argument may be a tree; its gradient has the same structure, shapes and dtypes.
    - `has_aux`: `f` returns `(value, aux)`, and the new function returns `(gradient, aux)`.

    With an `mg.Batch` argument, `f` may also return one number for each example, and each gets its own
    gradient. Any other output raises `SilentSumError`, because one gradient of many numbers can only be
    their sum.

    >>> import numpy as np, minigrad as mg
    >>> mg.grad(lambda x: np.sum(x**2))(np.array([1.0, 3.0]))
    array([2., 6.])
    """
    both = value_and_grad(f, argnums, has_aux)

    @_takes_batches
    @named_after(f, "grad")
    def gradient(*args: Tree, **keywords: Any) -> Tree:
        value, found = both(*args, **keywords)
        return (found, value[1]) if has_aux else found

    return gradient


def vjp(f: Function, *primals: Tree) -> tuple[Tree, Function]:
    """Run `f(*primals)`, and return its result with its *pullback*: reverse mode, by itself.

    `pullback(upstream)` takes a tree shaped like the result, and gives upstream · Jacobian as a tuple with
    one entry for each primal. It may be called any number of times.

    >>> import numpy as np, minigrad as mg
    >>> y, pullback = mg.vjp(lambda x: x**2, np.array([1.0, 3.0]))
    >>> pullback(np.array([10.0, 1.0]))
    (array([20.,  6.]),)
    """
    restricted, inputs = of_chosen(f, range(len(primals)), primals, {})
    run = Reverse(restricted, inputs)

    def pullback(upstream: Tree) -> Tree:
        found = run.pull(matching(upstream, run.outputs, "the upstream", "the result"))
        return inputs.structure.build(fresh(found, inputs.arrays))

    # A rule may read the result, so the caller gets a copy to do with as they like.
    return run.outputs.structure.build(map(snapshot, run.outputs.arrays)), pullback


def jvp(f: Function, primals: Sequence[Tree], tangents: Sequence[Tree]) -> tuple[Tree, Tree]:
    """`f(*primals)` and Jacobian · tangents, its rate of change along `tangents`: forward mode, by itself.

    `primals` and `tangents` are tuples with one entry for each argument of `f`.

    >>> import numpy as np, minigrad as mg
    >>> mg.jvp(lambda x: x**2, (np.array([1.0, 3.0]),), (np.array([10.0, 1.0]),))
    (array([1., 9.]), array([20.,  6.]))
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise UnsupportedError(
            "jvp takes tuples with an entry for each argument of f: mg.jvp(f, (x,), (v,))."
        )
    restricted, inputs = of_chosen(f, range(len(primals)), tuple(primals), {})
    outputs, found = forward(restricted, inputs, matching(tangents, inputs, "tangents", "its primal"))
    results = fresh([*outputs.arrays, *found], outputs.arrays * 2)
    return outputs.structure.build(results), outputs.structure.build(results[len(found) :])


def jacobian(f: Function, argnums: Argnums = 0, mode: str = "auto") -> Function:
    """The function that gives every derivative of `f`, with shape `output.shape + input.shape`.

    With an `mg.Batch` argument, an output that carries the batch index gets one Jacobian for each example.
    For trees, the result is the output's tree with a copy of the input's tree at each leaf.
    `mode` is `"forward"` (cheap for few inputs), `"reverse"` (cheap for few outputs) or `"auto"`, which
    runs `f` to see its output's size, and runs it once more if forward mode wins.

    >>> import numpy as np, minigrad as mg
    >>> mg.jacobian(np.cumsum)(np.zeros(2))
    array([[1., 0.],
           [1., 1.]])
    """
    if mode not in ("auto", "forward", "reverse"):
        raise ArgumentError(f'mode must be "auto", "forward" or "reverse", not {mode!r}.')

    @_takes_batches
    @named_after(f, "jacobian")
    def all_derivatives(*args: Tree, **keywords: Any) -> Tree:
        if has_batch(args):
            batched = BatchedRun(f, argnums, args, keywords)
            return batched.outputs.structure.build(batched.derivatives(mode))
        restricted, inputs = of_chosen(f, argnums, args, keywords)
        outputs, blocks = jacobian_blocks(restricted, inputs, mode)
        every = [block for row in blocks for block in row]
        results = iter(fresh(every, every))
        return outputs.structure.build([inputs.structure.build(results) for _ in blocks])

    return all_derivatives


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """The function that gives the second derivatives of a scalar `f`: `jacobian` of `grad`.

    For the second derivatives of an array-valued `f`, write `mg.jacobian(mg.jacobian(f))`.

    >>> import numpy as np, minigrad as mg
    >>> mg.hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0]))
    array([[6., 2.],
           [2., 0.]])
    """
    return named_after(f, "hessian")(jacobian(grad(f, argnums), argnums))


def hvp(f: Function, x: Tree, v: Tree) -> Tree:
    """The Hessian of a scalar `f` at `x`, times `v`, for the cost of a few gradients and without the matrix.

    >>> import numpy as np, minigrad as mg
    >>> mg.hvp(lambda x: x[0] ** 2 * x[1], np.array([1.0, 3.0]), np.array([1.0, 0.0]))
    array([6., 2.])
    """
    try:
        return jvp(grad(f), (x,), (v,))[1]
    except NotLinearError:
        # A custom rule serves reverse mode only. The Hessian is symmetric, so that will do.
        return vjp(grad(f), x)[1](v)[0]


def elementwise_grad(f: Function, argnums: Argnums = 0) -> Function:
    """The function that gives the slope of an elementwise `f` at each entry: its Jacobian's diagonal.

    If an entry of the output depends on other entries of the argument, as in `np.cumsum` or a softmax, it
    raises `SilentSumError`, because seeding such a function with ones gives the sums of its
    Jacobian's columns.

    >>> import numpy as np, minigrad as mg
    >>> mg.elementwise_grad(lambda x: x**3)(np.array([1.0, 2.0]))
    array([ 3., 12.])
    """

    @named_after(f, "elementwise_grad")
    def slopes(*args: Tree, **keywords: Any) -> Tree:
        chosen = Chosen(f, argnums, args)
        inputs, numbers = chosen.inputs(), chosen.leaf_numbers()

        def checked(tree: Tree) -> Tree:
            recording = Recording(partial(f, **keywords), chosen.replaced(tree), repeat(None), set(numbers))
            for n in numbers:
                require_elementwise(recording, recording.variables[n], name_of(f))
            return recording.result

        run = Reverse(checked, inputs)
        found = run.pull([one_like(y) for y in run.outputs.arrays], last_time=True)
        return inputs.structure.build(fresh(found, inputs.arrays))

    return slopes


def stop_gradient(x: Tree) -> Tree:
    """`x`, which may be a tree, as a constant for every derivative that is being taken.

    >>> import minigrad as mg
    >>> print(mg.grad(lambda x: x * mg.stop_gradient(x))(3.0))
    3.0
    """

    def stop(leaf: Any) -> Any:
        if not isinstance(leaf, Tracer):
            return leaf
        constant = elementwise.stop_gradient(as_array(leaf))
        return as_python_number(constant) if is_weak(leaf) else constant

    return tree_map(stop, x)
