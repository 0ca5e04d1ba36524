"""Records a call as a program, and notes what the user's code called each value on the way."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

from minigrad.backends import Array
from minigrad.batches.batch import Batch, Relayed
from minigrad.batches.follow import Flow
from minigrad.batches.routes import Place
from minigrad.core.primitive import Primitive
from minigrad.core.tree import Tree, flatten
from minigrad.custom.attach import without_body
from minigrad.numpy_api.convert import as_array, as_float
from minigrad.program.program import Atom, Program, Var, substituted
from minigrad.program.record import RecordTrace
from minigrad.source import is_users
from minigrad.transforms.boundary import standing_for
from minigrad.transforms.wrapping import leaf_names

_FRAMES_SEARCHED = 4


@dataclass
class Recording:
    """A program with one output, and what is known of its values. The dicts go by an atom's `id`."""

    program: Program
    arrays: list[Array]
    """The inputs that it was run on."""
    value: Array
    words: dict[int, str] = field(default_factory=dict)
    """What the user called it."""
    originals: dict[int, int] = field(default_factory=dict)
    """The program holds a copy of a constant for each use. The copies of one have equal numbers here."""
    batch_axes: dict[int, int] = field(default_factory=dict)
    kept_alive: Any = None
    """Whatever else has its `id` in those dicts. If it were freed, a new object could inherit its entries."""

    @property
    def constants(self) -> list[Array]:
        return [x for equation in self.program.equations for x in equation.inputs if not isinstance(x, Var)]


class NamingTrace(RecordTrace):
    """Looks through the variables of the running functions before each operation."""

    def __init__(self, given: Sequence[tuple[Any, str]] = ()) -> None:
        super().__init__()
        self.words: dict[int, str] = {}
        self.originals: dict[int, int] = {}
        self._given = {id(leaf): word for leaf, word in given if type(leaf) not in (int, bool, float)}
        self._constants: list[Any] = []  # Kept alive, so that nothing else can take the id of one.
        self._frames: list[FrameType] = []
        self._caller = sys._getframe(1)

    def process(self, op: Primitive, args: tuple[Array, ...], params: dict[str, Any]) -> Any:
        self._look_around()
        y = super().process(op, args, params)
        equation = self.equations[-1]
        for x, atom in zip(args, equation.inputs, strict=True):
            if not isinstance(atom, Var):
                self._note_constant(x, atom, equation.line.text)
        return y

    def _look_around(self) -> None:
        frames: list[FrameType] = []
        frame = sys._getframe(1)
        while frame.f_back and frame is not self._caller and len(frames) < _FRAMES_SEARCHED:
            frames += [frame] if is_users(frame) else []
            frame = frame.f_back
        # A caller's name for a value beats a parameter's. A frame that has returned still holds its names.
        for frame in dict.fromkeys(frames[::-1] + self._frames[::-1]):
            for word, x in frame.f_locals.items():
                if self.owns(x) and word.strip("_") and word.isidentifier():
                    self.words.setdefault(id(x.variable), word)
        self._frames = frames

    def _note_constant(self, x: Any, atom: Atom, line: str) -> None:
        self._constants.append(x)
        self.originals[id(atom)] = id(x)
        scopes = [self._frames[0].f_locals, self._frames[0].f_globals] if self._frames else []
        # Equal Python numbers may be one object, so a name counts only if this line spells it out.
        spelled = [word for word in re.findall(r"\w+", line) for scope in scopes if scope.get(word) is x]
        if spelled and type(x) not in (int, bool):
            self.words[id(atom)] = spelled[0]
        elif id(x) in self._given:
            self.words[id(atom)] = self._given[id(x)]

    def recording(self, output: Array, arrays: list[Array], batch_axes: dict[Var, int]) -> Recording:
        """The program for `output`. `arrays` are the inputs' values, and some of those have `batch_axes`."""
        self._look_around()
        self._frames = []
        program = self.program([output]).pruned()
        recording = Recording(program, arrays, output.value if self.owns(output) else output)
        recording.words, recording.originals, recording.kept_alive = self.words, self.originals, self
        recording.batch_axes = {id(var): axis for var, axis in batch_axes.items()}
        return recording


def record(
    f: Callable[..., Tree], args: tuple[Tree, ...], axes: Sequence[int | None], chosen: Sequence[int]
) -> tuple[Recording, list[str]]:
    """Record `f` as a function of the `chosen` leaves of `args`, and say how its code would spell those.

    `axes` has the batch axis of each leaf, or `None`.
    """
    leaves, structure = flatten(args)
    paths = leaf_names(f, structure)
    # The data is traced too, though it is not differentiated, so that its batch index can be followed.
    data = [n for n, axis in enumerate(axes) if axis is not None and n not in chosen]
    arrays = {n: as_float(leaves[n]) for n in chosen} | {n: as_array(leaves[n]) for n in data}
    with NamingTrace(list(zip(leaves, map(word_for, paths)))) as trace:
        tracers = {n: trace.new(x) for n, x in arrays.items()}
        for n, x in tracers.items():
            leaves[n], axis = standing_for(leaves[n], x), axes[n]
            if axis is not None and getattr(f, "_takes_batches", False):
                leaves[n] = Relayed(x, axis)
            if paths[n].isidentifier():
                trace.words[id(x.variable)] = paths[n]
        y = f(*structure.build(leaves))
        marked = {x.variable: axis for n, x in tracers.items() if (axis := axes[n]) is not None}
        output = as_array(y.value if isinstance(y, Batch) else y)
        recording = trace.recording(output, list(arrays.values()), marked)
    for n, x in tracers.items():
        recording.words.setdefault(id(x.variable), word_for(paths[n]))
    return trimmed(recording, len(chosen)), [paths[n] for n in chosen]


def trimmed(recording: Recording, count: int) -> Recording:
    """The recording as a derivation needs it: with every batch axis found, and no inputs but the first few.

    What depends on the other inputs alone becomes a constant, and a custom function becomes one equation.
    """
    program, axes = recording.program, recording.batch_axes
    fixed: dict[Var, Array] = {}
    if axes:
        values = program.values(recording.arrays)
        places = {var: Place(axes[id(var)]) for var in program.inputs if id(var) in axes}
        states = Flow(program, places, values).states
        axes = {id(var): place.axis for var, (place, _) in states.items() if place and place.width == 1}
        fixed = {var: values[var] for var in program.inputs[count:]}

    equations = []
    for equation in map(without_body, program.equations):
        inputs = substituted(equation.inputs, fixed)
        if fixed and not any(isinstance(x, Var) for x in inputs):
            fixed |= {var: values[var] for var in equation.outputs}
        else:
            equations.append(replace(equation, inputs=inputs))
    words = recording.words | {
        id(x): recording.words[id(v)] for v, x in fixed.items() if id(v) in recording.words
    }
    axes = axes | {id(x): axes[id(var)] for var, x in fixed.items() if id(var) in axes}
    program = Program(program.inputs[:count], equations, substituted(program.outputs, fixed)).pruned()
    arrays, kept = recording.arrays[:count], (recording, fixed)
    return replace(recording, program=program, arrays=arrays, words=words, batch_axes=axes, kept_alive=kept)


def word_for(path: str) -> str:
    """A short name for a leaf: `W` for `params['W']`, and `W_0` for `params[0]['W']`."""
    parts = re.findall(r"\w+", path)
    word = next(part for part in reversed(parts) if not part.isdigit())
    return "_".join(["x" if word == "args" else word, *filter(str.isdigit, parts)])
