"""Writes the source for a GPU: a fused kernel for each elementwise chain, and a call for everything else."""

from collections.abc import Callable, Sequence
from typing import Any

from minigrad.backends import backend_of
from minigrad.compiler import spelling
from minigrad.compiler.buffers import Buffers
from minigrad.compiler.cuda import FusedKernel, can_fuse
from minigrad.compiler.fuse import fused, grouped
from minigrad.compiler.simplify import simplified
from minigrad.compiler.writer import Writer
from minigrad.program.program import Equation, Program, Var


class DeviceWriter(Writer):
    """`on_device` says which inputs are there. Python numbers, and what is made of them alone, are not."""

    def __init__(self, on_device: Sequence[bool]) -> None:
        super().__init__()
        self.on_device = on_device
        self.kernels: dict[str, FusedKernel] = {}

    def function(
        self, program: Program, name: str, parameters: Sequence[str]
    ) -> tuple[Callable[..., Any], str]:
        function, source = super().function(program, name, parameters)
        listings = [f"\n# {name}\nr'''\n{kernel.source()}'''\n" for name, kernel in self.kernels.items()]
        return function, source + "".join(listings)

    def prepared(self, program: Program) -> Program:
        program = simplified(program)
        there = {var for var, is_there in zip(program.inputs, self.on_device) if is_there}
        for equation in program.equations:
            if any(x in there if isinstance(x, Var) else not backend_of(x).on_host for x in equation.inputs):
                there.update(equation.outputs)

        def can_join(equation: Equation) -> bool:
            y = equation.outputs[0]
            return y in there and bool(y.shape) and can_fuse(equation)

        return grouped(program, can_join, fewest=2)

    def equation(self, equation: Equation, args: list[str], buffers: Buffers, step: int) -> list[str]:
        if "routine" in equation.params:
            return self.routine(equation, args)
        if equation.op is not fused:
            function = self.names.bind(equation.op.name, equation.op)
            return self.assign(spelling.call(function, args, equation.params, self.names), equation)
        kernel = FusedKernel(equation.params["program"])
        steps = ", ".join(step.op.name for step in kernel.program.equations)
        name = self.names.bind("kernel", kernel, f"{steps}, fused into the CUDA kernel below", numbered=True)
        self.kernels[name] = kernel
        return self.assign(f"{name}({', '.join(args)})", equation)
