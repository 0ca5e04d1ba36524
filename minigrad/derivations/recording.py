"""Records a call as a program, and notes what the user's code called each value on the way."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from minigrad.backends import Array
from minigrad.core.primitive import Primitive
from minigrad.core.tree import Tree
from minigrad.program.program import Atom, Program, Var
from minigrad.program.record import RecordTrace
from minigrad.source import is_users
from minigrad.transforms.boundary import Flat, flat, standing_for

_FRAMES_SEARCHED = 4


@dataclass
class Recording:
    """A program with one output, the `arrays` that it was run on, and the user's words for its values."""

    program: Program
    arrays: list[Array]
    words: dict[int, str]
    """By the `id` of a variable or a constant of the program."""
    originals: dict[int, int] = field(default_factory=dict)
    """The program holds a copy of a constant for each use. This gives equal numbers to the copies of one."""
    batch_axes: dict[int, int] = field(default_factory=dict)


class NamingTrace(RecordTrace):
    """Looks through the variables of the running functions before each operation."""

    def __init__(self, given: Sequence[tuple[Any, str]] = ()) -> None:
        super().__init__()
        self.words: dict[int, str] = {}
        self.originals: dict[int, int] = {}
        self._given = {id(leaf): word for leaf, word in given if type(leaf) not in (int, bool)}
        self._constants: list[Any] = []  # Kept alive, so that no other array can take one's id.
        self._frames: list[FrameType] = []
        self._caller = sys._getframe(1)

    def process(self, op: Primitive, args: tuple[Array, ...], params: dict[str, Any]) -> Any:
        self.look_around()
        y = super().process(op, args, params)
        equation = self.equations[-1]
        for x, atom in zip(args, equation.inputs, strict=False):
            if not isinstance(atom, Var):
                self._note_constant(x, atom, equation.line.text)
        return y

    def look_around(self) -> None:
        frames: list[FrameType] = []
        frame = sys._getframe(1)
        while frame.f_back and frame is not self._caller and len(frames) < _FRAMES_SEARCHED:
            frames += [frame] if is_users(frame) else []
            frame = frame.f_back
        # A caller's name for a value beats a parameter's. Frames that have returned still hold their last names.
        for frame in dict.fromkeys(frames[::-1] + self._frames[::-1]):
            for word, x in frame.f_locals.items():
                if self.owns(x) and word.strip("_") and word.isidentifier():
                    self.words.setdefault(id(x.variable), word)
        self._frames = frames

    def _note_constant(self, x: Any, atom: Atom, line: str) -> None:
        self._constants.append(x)
        self.originals[id(atom)] = id(x)
        scope = {**self._frames[0].f_globals, **self._frames[0].f_locals} if self._frames else {}
        # Equal Python numbers may be one object, so a name counts only if this line spells it out.
        spelled = [word for word in re.findall(r"\w+", line) if scope.get(word) is x]
        if spelled and type(x) not in (int, bool):
            self.words[id(atom)] = spelled[0]
        elif id(x) in self._given and type(x) is not float:
            self.words[id(atom)] = self._given[id(x)]

    def recording(self, output: Array, arrays: list[Array]) -> Recording:
        self.look_around()
        self._frames = []
        return Recording(self.program([output]).pruned(), arrays, self.words, self.originals)


def record(
    f: Callable[[Tree], Tree], inputs: Flat, paths: list[str], others: Sequence[tuple[Any, str]]
) -> Recording:
    """Record `f` on `inputs`. `paths` spell the way to its leaves, and `others` pairs constants with theirs."""
    with NamingTrace([(leaf, word_for(path)) for leaf, path in others]) as trace:
        tracers = [trace.new(x) for x in inputs.arrays]
        trace.words |= {id(x.variable): path for x, path in zip(tracers, paths) if path.isidentifier()}
        result = f(inputs.structure.build(map(standing_for, inputs.leaves, tracers)))
        recording = trace.recording(flat(result, "the result").arrays[0], inputs.arrays)
    for x, path in zip(tracers, paths, strict=True):
        recording.words.setdefault(id(x.variable), word_for(path))
    return recording


def word_for(path: str) -> str:
    """A short name for a leaf: `W` for `params['W']`, and `W0` for `params[0]['W']`."""
    parts = re.findall(r"\w+", path)
    word = next(part for part in reversed(parts) if not part.isdigit())
    return "_".join(["x" if word == "args" else word, *filter(str.isdigit, parts)])
