"""`cond`, `switch`, `while_loop` and `scan`.

With a predicate that Python can read, each is the plain Python statement, and any code is allowed. Under
`vmap` the predicate may differ between examples. The functions are then recorded as sub-programs, and run by
the routines in this file with ordinary operations, so that every transform applies at every order.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from minigrad.backends import Array
from minigrad.backends.base import Expressions
from minigrad.backends.metadata import BOOL, INDEX, DType
from minigrad.control.divergence import run_where
from minigrad.control.staging import Nested, Staged, is_staged, stage
from minigrad.core.tracer import Tracer, innermost, settle, snapshot
from minigrad.core.tree import Structure, Tree, flatten
from minigrad.errors import ArgumentError, IndexingError
from minigrad.numpy_api.convert import as_array, common_dtype, is_weak
from minigrad.numpy_api.indexing import getitem
from minigrad.numpy_api.shaping import stack
from minigrad.ops.elementwise import cast, where
from minigrad.ops.shape import filled
from minigrad.program.program import Program
from minigrad.transforms.boundary import Flat, flat, standing_for
from minigrad.transforms.vmap import is_mapped

_switch, _while, _scan = Nested("switch"), Nested("while_loop"), Nested("scan")


def _scalar(value: Any, what: str) -> Array:
    x = as_array(value)
    if x.shape:
        raise ArgumentError(
            f"{what} must be a single value, but has shape {x.shape}. To choose entry by entry use np.where, "
            "or mg.vmap; to decide for all entries at once use np.all or np.any."
        )
    return x


def _is_concrete(x: Array) -> bool:
    return not is_mapped(x)  # A staged value is mapped too, over no examples.


def _like(tree: Tree, structure: Structure, model: Sequence[Array], what: str, than: str) -> Flat:
    """The leaves of `tree`, which must have this structure and the shapes of `model`."""
    found = flat(structure.build(structure.leaves_of(tree, what)), what)
    if found.structure != structure:
        raise ArgumentError(f"{what} has another structure than {than}. Return the same tree.")
    for x, like, path in zip(found.arrays, model, structure.paths()):
        if x.shape != like.shape:
            raise ArgumentError(
                f"{what}{path} has shape {x.shape}, but {than} has shape {like.shape} there. "
                "Make the shapes agree."
            )
    return found


# Branches


class _Switch(NamedTuple):
    """Takes the index, and then the captured values of each branch in turn."""

    branches: list[Program]
    dtypes: list[DType]

    def __call__(self, index: Array, *args: Array) -> list[Array]:
        numbers = _in_range(index, len(self.branches))
        ys = None
        for number, branch in enumerate(self.branches):
            own, args = args[: len(branch.inputs)], args[len(branch.inputs) :]
            if (numbers == number).any() or (not numbers.size and ys is None):
                ys = run_where(index == number, lambda *xs, branch=branch: self._run(branch, xs), own, ys)
        assert ys is not None
        return ys

    def _run(self, branch: Program, args: Sequence[Array]) -> list[Array]:
        return [cast(y, dtype) for y, dtype in zip(branch(*args), self.dtypes)]


def _in_range(index: Array, count: int) -> Array:
    numbers = innermost(index)
    wrong = (numbers < 0) | (numbers >= count)
    if wrong.any():
        raise IndexingError(
            f"switch got index {int(numbers.reshape(-1)[wrong.argmax()])}, "
            f"but has branches 0 to {count - 1}. If you mean the nearest branch, pass np.clip(index, 0, "
            "len(branches) - 1)."
        )
    return numbers


def switch(index: Any, branches: Sequence[Callable[..., Tree]], *operands: Tree) -> Tree:
    """`branches[index](*operands)`, also where `index` differs between the examples of a `vmap`.

    An index that is negative or too large raises. Under `vmap` all branches must return the same tree and
    shapes, and an example gets no NaN, error or endless loop from a branch that it did not take.

    >>> import numpy as np, minigrad as mg
    >>> pick = lambda x, i: mg.switch(i, [np.sqrt, np.square], x)
    >>> mg.vmap(mg.grad(pick))(np.array([4.0, -3.0]), np.array([0, 1]))
    array([ 0.25, -6.  ])
    """
    number = _scalar(index, "The index of switch")
    if number.dtype.kind == "f":
        raise ArgumentError("The index of switch must be an integer, not a float. Use index.astype(int).")
    if _is_concrete(number):
        return branches[int(_in_range(number, len(branches)))](*operands)

    first = stage(lambda _: branches[0](*operands))
    structure, model = first.outputs.structure, first.outputs.arrays

    def alike(branch: Callable[..., Tree]) -> Staged:
        what, than = "One branch's result", "the other's"
        return stage(lambda _: _like(branch(*operands), structure, model, what, than).leaves)

    staged = [first, *map(alike, branches[1:])]
    dtypes = [
        common_dtype([s.outputs.leaves[n] for s in staged], [s.outputs.arrays[n] for s in staged])
        for n in range(len(model))
    ]
    captured = [x for branch in staged for x in branch.captured]
    ys = _switch(
        cast(number, INDEX), *captured, routine=_Switch([branch.program for branch in staged], dtypes)
    )
    weak = [all(is_weak(s.outputs.leaves[n]) for s in staged) for n in range(len(model))]
    return structure.build(_as_given(ys, weak))


def cond(pred: Any, true_fn: Callable[..., Tree], false_fn: Callable[..., Tree], *operands: Tree) -> Tree:
    """`true_fn(*operands) if pred else false_fn(*operands)`, also where `pred` differs between examples.

    Only the branch that is taken is differentiated. See `switch` for what holds under `vmap`.

    >>> import numpy as np, minigrad as mg
    >>> root = lambda x: mg.cond(x > 0, np.sqrt, lambda x: 0 * x, x)
    >>> mg.vmap(mg.grad(root))(np.array([4.0, -1.0]))
    array([0.25, 0.  ])
    """
    pred = cast(_scalar(pred, "The predicate of cond"), BOOL)
    if isinstance(innermost(pred), Expressions):  # Symbols decide nothing, so the result keeps both cases.
        first = flat(true_fn(*operands), "true_fn's result")
        second = _like(false_fn(*operands), first.structure, first.arrays, "false_fn's result", "true_fn's")
        return first.structure.build(where(pred, a, b) for a, b in zip(first.arrays, second.arrays))
    return switch(pred, [false_fn, true_fn], *operands)


def _as_given(ys: Sequence[Array], weak: Sequence[bool]) -> list[Array]:
    results = [snapshot(y) for y in ys]
    for y, is_number in zip(results, weak):
        if isinstance(y, Tracer):
            y.weak = is_number
    return results


# Loops


def _next_carry(carry: Tree, start: Flat) -> Tree:
    checked = _like(carry, start.structure, start.arrays, "The new carry", "the first one")
    return start.structure.build(checked.leaves)


def _stage_loop(
    step: Callable[[Tree, list[Array]], tuple[Tree, Tree]], start: Flat, slices: Sequence[Array] = ()
) -> tuple[Staged, list[Array], list[bool]]:
    """Record `step(carry, slices)`. A carry that starts as 0 and goes on as floats is recorded twice."""
    carry, weak, count = start.arrays, [is_weak(leaf) for leaf in start.leaves], len(start.arrays)

    def flat_step(inputs: list[Array]) -> Tree:
        new, extra = step(start.structure.build(inputs[:count]), inputs[count:])
        return flatten(_next_carry(new, start))[0], extra

    while True:
        staged = stage(flat_step, [*carry, *slices], weak)
        ys, leaves = staged.outputs.arrays, staged.outputs.leaves
        dtypes = [
            common_dtype([0 if w else x, leaf], [x, y]) for x, w, y, leaf in zip(carry, weak, ys, leaves)
        ]
        still_weak = [w and is_weak(leaf) for w, leaf in zip(weak, leaves)]
        if dtypes == [x.dtype for x in carry] and still_weak == weak:
            return staged, carry, weak
        carry, weak = list(map(cast, carry, dtypes)), still_weak


class _While(NamedTuple):
    """Takes the carry, the test's captured values and the body's."""

    test: Program
    body: Program
    carried: int

    def __call__(self, *args: Array) -> list[Array]:
        split = len(self.test.inputs)
        carry, for_test, for_body = list(args[: self.carried]), args[self.carried : split], args[split:]
        while innermost(going := self.test(*carry, *for_test)[0]).any():
            new = run_where(going, self.body, [*carry, *for_body], carry if is_mapped(going) else None)
            carry = [cast(y, x.dtype) for y, x in zip(new, carry)]
        return carry


def while_loop(cond_fn: Callable[[Tree], Any], body_fn: Callable[[Tree], Tree], init: Tree) -> Tree:
    """`while cond_fn(carry): carry = body_fn(carry)`, starting from `init`; gives the last carry.

    The carry is a tree that keeps its structure and shapes. The number of steps may depend on the data, in
    both modes, and under `vmap` each example stops when its own condition fails.

    >>> import numpy as np, minigrad as mg
    >>> square_until_big = lambda x: mg.while_loop(lambda y: y < 10, lambda y: y * y, x)
    >>> mg.vmap(mg.grad(square_until_big))(np.array([2.0, 4.0]))
    array([32.,  8.])
    """

    def test(carry: Tree) -> Array:
        return cast(_scalar(cond_fn(carry), "The result of cond_fn"), BOOL)

    carry, start = _private(init), flat(init, "init")
    while _is_concrete(going := test(carry)):
        if not going:
            return carry
        carry = _next_carry(body_fn(carry), start)

    body, arrays, weak = _stage_loop(lambda carry, _: (body_fn(carry), None), flat(carry, "the carry"))
    condition = stage(lambda inputs: test(start.structure.build(inputs)), arrays, weak)
    routine = _While(condition.program, body.program, len(arrays))
    return start.structure.build(
        _as_given(_while(*arrays, *condition.captured, *body.captured, routine=routine), weak)
    )


def _private(init: Tree) -> Tree:
    """A copy of the first carry, which the body may change with `+=`."""
    leaves, structure = flatten(init)
    copies = [snapshot(leaf) if hasattr(settle(leaf), "shape") else leaf for leaf in leaves]
    return structure.build(standing_for(a, b) if isinstance(b, Tracer) else b for a, b in zip(leaves, copies))


class _Scan(NamedTuple):
    """Takes the carry, the sequences and the body's captured values."""

    body: Program
    carried: int
    sequences: int
    length: int

    def __call__(self, *args: Array) -> list[Array]:
        split = self.carried + self.sequences
        carry, xs, captured = args[: self.carried], args[self.carried : split], args[split:]
        rows = []
        for step in range(self.length):
            ys = self.body(*carry, *[getitem(x, step) for x in xs], *captured)
            carry = tuple(cast(y, x.dtype) for y, x in zip(ys, carry))
            rows.append(ys[self.carried :])
        if not rows:
            return [
                *carry,
                *[
                    filled(0, (0, *y.shape), y.dtype, args[0] if args else 0)
                    for y in self.body.outputs[self.carried :]
                ],
            ]
        return [*carry, *map(stack, zip(*rows))]


def scan(
    f: Callable[[Tree, Tree], tuple[Tree, Tree]], init: Tree, xs: Tree, length: int | None = None
) -> Tree:
    """Run `carry, y = f(carry, x)` over the first axis of `xs`; gives the last carry and the `y`s, stacked.

    `xs` is a tree of arrays of one length, or `None` with `length=`. The carry keeps its structure and
    shapes.

    >>> import numpy as np, minigrad as mg
    >>> mg.scan(lambda total, x: (total + x, total * x), 1.0, np.array([1.0, 2.0, 3.0]))[1]
    array([ 1.,  4., 12.])
    """
    sequences, start = flat(xs, "xs"), flat(init, "init")
    lengths = {x.shape[:1] for x in sequences.arrays} | ({(length,)} if length is not None else set())
    if len(lengths) != 1 or () in lengths:
        raise ArgumentError(
            f"scan needs one length to loop over, but xs holds shapes {[x.shape for x in sequences.arrays]} "
            f"and length={length}. Pass arrays with the same first axis (a list is a tree, not an array), "
            "or length=."
        )
    ((steps,),) = lengths

    def step(carry: Tree, slices: list[Array]) -> tuple[Tree, Tree]:
        result = f(carry, sequences.structure.build(slices))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ArgumentError("The function of scan must return a pair: (carry, y). y may be None.")
        return result[0], result[1]

    if not steps or is_staged(*start.arrays, *sequences.arrays):
        slices = [filled(0, x.shape[1:], x.dtype, x) for x in sequences.arrays]
        body, arrays, weak = _stage_loop(step, start, slices)
        routine = _Scan(body.program, len(arrays), len(slices), steps)
        ys = _scan(*arrays, *sequences.arrays, *body.captured, routine=routine)
        carry, stacked = body.outputs.structure.build(_as_given(ys, weak))
        return start.structure.build(carry), stacked

    carry, rows = _private(init), list[Flat]()
    for number in range(steps):
        new, y = step(carry, [snapshot(getitem(x, number)) for x in sequences.arrays])
        carry = _next_carry(new, start)
        y = _private(y)  # It may be the carry itself, which the next step may change.
        rows.append(
            _like(y, rows[0].structure, rows[0].arrays, "This step's y", "the first")
            if rows
            else flat(y, "y")
        )
    return carry, rows[0].structure.build(map(stack, zip(*[row.leaves for row in rows])))
