"""Primitives: the few operations that everything else is built from, and the call that dispatches them.

A primitive is declared once, as one of the kinds below. The kind says what has to be written down about
its derivative; `transforms/` gets forward mode, reverse mode and `vmap` from that one declaration.
Rules use only traceable operations, so a derivative can be differentiated again.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from minigrad.backends import HOST, HOST_TYPES, Array, backend_of
from minigrad.core.scope import capturing
from minigrad.core.tracer import Tracer, settle

Rule = Callable[..., Any]

PRIMITIVES: dict[str, "Primitive"] = {}


class Primitive:
    """An operation on arrays: `op(*arrays, **params)`. Used as it is, it has no derivative (`argmax`).

    `define(xp, *arrays, **params)` computes it on plain arrays; the default is `xp.<name>`.
    `batch(arrays, batched, **params)` computes it with a leading batch axis on the arrays flagged in
    `batched`. The default treats that axis like any other: it shifts the parameter `axis` by one and
    puts the batch size in front of the parameter `shape`. With `multiple`, the result is a tuple.
    """

    differentiable = False

    def __init__(
        self,
        name: str,
        *,
        define: Rule | None = None,
        batch: Rule | None = None,
        multiple: bool = False,
        listed: bool = True,
    ) -> None:
        self.name = name
        self.define = define
        self.batch = batch
        self.multiple = multiple
        self.on_host = HOST.kernel(name, define)
        if listed:  # The others run whatever function they are given, so no table could describe them.
            PRIMITIVES[name] = self

    def __call__(self, *args: Array, **params: Any) -> Any:
        """The highest trace among the arguments takes the operation. With none, the backend runs it."""
        if capturing:
            args = tuple(map(settle, args))
        top = None
        on_host = True
        for arg in args:
            if type(arg) in HOST_TYPES:
                continue
            if not isinstance(arg, Tracer):
                on_host = False
            elif arg.owner.closed:
                return self(*map(settle, args), **params)
            elif top is None or arg.owner.level > top.level:
                top = arg.owner
        if top is None:
            run = self.on_host if on_host else backend_of(*args).kernel(self.name, self.define)
            return run(*args, **params)
        return top.process(self, args, params)

    def recorded(self) -> "Primitive":
        """The operation that stands for this one in a recorded program."""
        return self

    def staged(self, equation: Any) -> Any:
        """This operation's equation as it is kept in a program that outlives the present values."""
        return equation

    def __reduce_ex__(self, protocol: Any) -> Any:
        # cloudpickle sends a transformed function with the globals that it reads. Ours must stay themselves.
        if PRIMITIVES.get(self.name) is self:
            return _listed, (self.name,)
        return super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return self.name


def _listed(name: str) -> Primitive:
    return PRIMITIVES[name]


class Partial(NamedTuple):
    """One partial derivative: `rule(*values)`, with the values at positions `reads` of `(*operands, y)`."""

    rule: Rule
    reads: tuple[int, ...]


class Elementwise(Primitive):
    """Each entry of the result depends on the same entry of the operands, after broadcasting.

    Give one partial derivative for each operand: a number, a function, or `None` for an operand that is
    never differentiated. The Jacobian is diagonal, hence its own transpose, so these serve both modes.
    A function's parameter names say what it reads, and reverse mode stores nothing else:
    `y` is the result, and the operands are `x`, or `a` and `b`, or the letters of `operands`.
    """

    def __init__(
        self, name: str, *partials: Rule | int | None, operands: str = "", define: Rule | None = None
    ) -> None:
        super().__init__(name, define=define)
        self.operands = operands or ("x" if len(partials) == 1 else "ab")
        self.partials = [None if rule is None else self.partial(rule) for rule in partials]
        self.differentiable = bool(partials)
        self.constant_slopes = partials if all(type(rule) is int for rule in partials) else None

    def partial(self, rule: Rule | int) -> Partial:
        if isinstance(rule, int):
            return Partial(lambda: rule, ())
        names = rule.__code__.co_varnames[: rule.__code__.co_argcount]
        return Partial(rule, tuple((self.operands + "y").index(name) for name in names))


class Linear(Primitive):
    """Moves, copies or adds entries. Its forward derivative is itself, so only the transpose is written.

    It is linear in its first operand, and any others are integer indices:
    `transpose(upstream, operand_shape, *indices, **params)`. A `variadic` one is linear in all its
    operands together; its transpose takes the list of their shapes and returns a list.
    `picks` says that it reads only part of its operand, and `pads` that it fills only part of its result.
    """

    differentiable = True

    def __init__(
        self,
        name: str,
        transpose: Rule,
        *,
        variadic: bool = False,
        picks: bool = False,
        pads: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(name, **options)
        self.transpose = transpose
        self.variadic = variadic
        self.picks = picks
        self.pads = pads


class Contraction(Primitive):
    """A sum of products of two arrays, written as for einsum: `op(a, b, spec="ij,jk->ik")`.

    It has no rule to write: each derivative is the same contraction with its indices in other roles.
    """

    differentiable = True


class Reduction(Primitive):
    """Turns the entries along `axis` into one number: `op(x, axis=(0,), keepdims=False)`.

    `partial(y, x, axis)` is that number's derivative for each entry of `x`. Its `y` has kept its axes.
    """

    differentiable = True

    def __init__(self, name: str, partial: Rule, **options: Any) -> None:
        super().__init__(name, **options)
        self.partial = partial


class General(Primitive):
    """Anything else. Write one of the two rules; each is linear, and the other is its reverse derivative.

    `jvp(tangents, y, *operands, **params)` gives the result's tangent.
    `vjp(upstream, y, *operands, **params)` gives a tuple with one cotangent for each operand.
    Among tangents, cotangents and the upstreams of several results, `None` means zero.

    It works on independent blocks: lanes along the parameter `axis`, or else the last `core[0][i]` axes
    of operand `i` and the last `core[1][j]` axes of result `j`, with equal leading axes in all of them.
    """

    differentiable = True

    def __init__(
        self,
        name: str,
        *,
        jvp: Rule | None = None,
        vjp: Rule | None = None,
        core: tuple[tuple[int, ...], tuple[int, ...]] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name, **options)
        self.jvp = jvp
        self.vjp = vjp
        self.core = core
