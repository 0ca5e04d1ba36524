"""`grad` and its kin: the functions that users call."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from minigrad.core.tracer import Tracer, snapshot
from minigrad.core.tree import Tree, tree_map
from minigrad.errors import ArgumentError, SilentSumError, UnsupportedError
from minigrad.numpy_api.convert import as_array, is_weak
from minigrad.ops import elementwise
from minigrad.source import name_of
from minigrad.transforms.boundary import Flat, flat, fresh, matching
from minigrad.transforms.linearize import Reverse, forward, jacobian_blocks, one_like
from minigrad.transforms.wrapping import argument_names, named_after

Function = Callable[..., Tree]
Argnums = int | Sequence[int]


def of_chosen(
    f: Function, argnums: Argnums, args: tuple[Tree, ...], keywords: dict[str, Any]
) -> tuple[Function, Flat]:
    """`f` as a function of the chosen arguments alone, in one tree; and that tree, taken apart."""
    several = isinstance(argnums, Sequence)
    positions = [operator.index(n) for n in (argnums if isinstance(argnums, Sequence) else [argnums])]
    if not all(-len(args) <= n < len(args) for n in positions):
        raise ArgumentError(
            f"argnums={argnums}, but `{name_of(f)}` was called with {len(args)} positional argument(s). "
            "Count from 0, and pass what you differentiate by position, not by keyword."
        )
    positions = [n % len(args) for n in positions]
    if len(set(positions)) < len(positions):
        raise ArgumentError(f"argnums={argnums} names one argument twice. Name each once.")

    def restricted(chosen: Tree) -> Tree:
        replaced = dict(zip(positions, chosen if several else [chosen], strict=True))
        return f(*[replaced.get(n, arg) for n, arg in enumerate(args)], **keywords)

    names = argument_names(f, args)
    if several:
        return restricted, flat(tuple(args[n] for n in positions), "the arguments", to_float=True)
    return restricted, flat(args[positions[0]], names[positions[0]], to_float=True)


def _require_scalar(f: Function, outputs: Flat) -> None:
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
    if y.shape:
        harm = (
            f"add up {y.size} different gradients" if y.size > 1 else "sum over axes that you did not mention"
        )
        raise SilentSumError(
            f"grad needs a scalar, but `{name}` returned shape {y.shape}.\n"
            f"Seeding it with ones would {harm}. Say which you mean:\n"
            "  one gradient of the total   return np.sum(...) or np.mean(...)\n"
            f"  every derivative            mg.jacobian({name})\n"
            f"  one for each example        mg.vmap(mg.grad({name})), with `{name}` written for one example"
        )


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the new function returns `(value, gradient)` from a single run of `f`.

    With `has_aux`, it returns `((value, aux), gradient)`.

    >>> import minigrad as mg
    >>> value, slope = mg.value_and_grad(lambda x: x**3)(2.0)
    >>> print(value, slope)
    8.0 12.0
    """

    @named_after(f, "value_and_grad")
    def value_and_gradient(*args: Tree, **keywords: Any) -> Tree:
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

    Any other output raises `SilentSumError`, because one gradient of many numbers can only be their sum.

    >>> import numpy as np, minigrad as mg
    >>> mg.grad(lambda x: np.sum(x**2))(np.array([1.0, 3.0]))
    array([2., 6.])
    """
    both = value_and_grad(f, argnums, has_aux)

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

    @named_after(f, "jacobian")
    def all_derivatives(*args: Tree, **keywords: Any) -> Tree:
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
    return jvp(grad(f), (x,), (v,))[1]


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
        if is_weak(leaf) and not isinstance(constant, Tracer):
            return constant.item()  # It was a Python number, and as float64 it would widen float32.
        return constant

    return tree_map(stop, x)
