"""A vector of 16 floats for numba, which otherwise cannot keep sums in registers across a loop.

LLVM maps it to whatever the CPU has: one AVX-512 register, two of AVX2 or four of NEON. Memory is addressed as
(address, element index, kind), where the type of `kind` says how elements are stored.
"""

import operator
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, models, overload, register_model

from archloom.storage import digest

LANES = 16
FLOAT32 = np.float32(0)
BFLOAT16 = np.uint16(0)

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_WORDS = ir.VectorType(ir.IntType(32), LANES)
_HALVES = ir.VectorType(ir.IntType(16), LANES)

inlined = njit(forceinline=True, error_model="numpy")
_SOURCES = digest(b"".join(each.read_bytes() for each in sorted(Path(__file__).parent.glob("*.py"))))[:8]


def compiled(function: Callable[..., Any], parallel: bool = False) -> Any:
    """Compiles the function, and caches it under a name that changes with any file of this package.

    numba's cache watches only the function's own file, but a kernel inlines code from others.
    """
    function.__qualname__ += f"_{_SOURCES}"
    return njit(cache=True, nogil=True, error_model="numpy", parallel=parallel)(function)


threaded = partial(compiled, parallel=True)


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name="archloom.Vector")


_vector = Vector()


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Vector) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _words(value: int) -> ir.Constant:
    return ir.Constant(_WORDS, [value] * LANES)


def _pointer(builder: ir.IRBuilder, address: ir.Value, index: ir.Value, stored: ir.VectorType) -> ir.Value:
    first = builder.gep(builder.inttoptr(address, stored.element.as_pointer()), [index])
    return builder.bitcast(first, stored.as_pointer())


def _as_vector(context: Any, builder: ir.IRBuilder, value: ir.Value, numba_type: types.Type) -> ir.Value:
    if numba_type == _vector:
        return value
    number = context.cast(builder, value, numba_type, types.float32)
    one_lane = builder.insert_element(ir.Constant(_FLOATS, None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(one_lane, one_lane, _words(0))


@intrinsic
def load(_: Any, address: Any, index: Any, kind: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        if kind == types.float32:
            return builder.load(_pointer(builder, args[0], args[1], _FLOATS), align=4, typ=_FLOATS)
        halves = builder.load(_pointer(builder, args[0], args[1], _HALVES), align=2, typ=_HALVES)
        return builder.bitcast(builder.shl(builder.zext(halves, _WORDS), _words(16)), _FLOATS)

    return _vector(types.int64, types.int64, kind), generate


@intrinsic
def load_spread(_: Any, address: Any, index: Any) -> Any:
    """One float32 in every lane."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        number = builder.gep(builder.inttoptr(args[0], _FLOATS.element.as_pointer()), [args[1]])
        return _as_vector(context, builder, builder.load(number, typ=_FLOATS.element), types.float32)

    return _vector(types.int64, types.int64), generate


@intrinsic
def lane_sum(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        total, index = args[0], ir.IntType(32)
        for half in (8, 4, 2, 1):
            lanes = (ir.Constant(ir.VectorType(index, half), list(range(at, at + half))) for at in (0, half))
            total = builder.fadd(*[builder.shuffle_vector(total, total, each) for each in lanes])
        return builder.extract_element(total, index(0))

    return types.float32(_vector), generate


@intrinsic
def store(_: Any, address: Any, index: Any, kind: Any, value: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        if kind == types.float32:
            builder.store(args[3], _pointer(builder, args[0], args[1], _FLOATS), align=4)
            return
        bits = builder.bitcast(args[3], _WORDS)
        to_even = builder.add(builder.and_(builder.lshr(bits, _words(16)), _words(1)), _words(0x7FFF))
        halves = builder.trunc(builder.lshr(builder.add(bits, to_even), _words(16)), _HALVES)
        builder.store(halves, _pointer(builder, args[0], args[1], _HALVES), align=2)

    return types.void(types.int64, types.int64, kind, _vector), generate


def _lanewise(build: Callable[..., ir.Value]) -> Callable[..., Any]:
    """The typing and code of an operation whose arguments are vectors, or numbers to spread over every lane."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return build(builder, *(_as_vector(context, builder, *each) for each in zip(args, signature.args, strict=True)))

    return lambda *argument_types: (_vector(*argument_types), generate)


@intrinsic
def spread(_: Any, number: Any) -> Any:
    return _lanewise(lambda builder, value: value)(number)


@intrinsic
def if_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    def build(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, yes: ir.Value, no: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered("<", a, b), yes, no)

    return _lanewise(build)(left, right, then, otherwise)


@intrinsic
def _low_bits_as_exponent(_: Any, value: Any) -> Any:
    def build(builder: ir.IRBuilder, floats: ir.Value) -> ir.Value:
        return builder.bitcast(builder.shl(builder.bitcast(floats, _WORDS), _words(23)), _FLOATS)

    return _lanewise(build)(value)


def _define_operator(instruction: str, *spellings: Callable[[Any, Any], Any]) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        # "contract" permits fused multiply-add and nothing else.
        return _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))(left, right)

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba compares this signature with the lambda's
        return (lambda left, right: apply(left, right)) if _vector in (left, right) else None

    for spelling in spellings:
        overload(spelling)(choose)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub)
_define_operator("fmul", operator.mul)
_define_operator("fdiv", operator.truediv)


@inlined
def clamp(value: Vector, low: float, high: float) -> Vector:
    """Limit every lane; NaN stays NaN, so that a diverged network is noticed."""
    raised = if_less(value, low, low, value)
    return if_less(high, raised, high, raised)


@inlined
def sigmoid(value: Vector) -> Vector:
    """The sigmoid, to within three parts in a million.

    e^-x is computed as 2^n × 2^r, with n an integer and a fitted polynomial for |r| ≤ ½.
    """
    power = clamp(value * -1.4426950408889634, -80.0, 80.0)
    # Adding 1.5 × 2^23 rounds to an integer, which lands in the low bits together with the exponent bias.
    rounder = 12582912.0 + 127.0
    shifted = power + rounder
    rest = power - (shifted - rounder)
    square = rest * rest
    series = (square * 0.00956056 + (rest * 0.05591746 + 0.24024984)) * square + (rest * 0.69312192 + 0.99999919)
    return 1.0 / (series * _low_bits_as_exponent(shifted) + 1.0)


@inlined
def block_count(channels: int) -> int:
    return (channels + LANES - 1) // LANES


@inlined
def block_start(block: int, channels: int) -> int:
    """A block's first channel. The last block overlaps the one before it, so that no kernel needs a masked tail."""
    return min(block * LANES, channels - LANES)


@inlined
def share(total: int, task: int, tasks: int) -> tuple[int, int]:
    """The start and stop of one task's part of the work."""
    return total * task // tasks, total * (task + 1) // tasks


@inlined
def accumulate(address: int, index: int, value: Vector) -> None:
    store(address, index, FLOAT32, load(address, index, FLOAT32) + value)


@compiled
def zero_partials(tasks: int, channels: int, quantities: int) -> np.ndarray:
    """Sums by (task, block, quantity, lane). Spare blocks keep the tasks off each other's cache lines."""
    return np.zeros((tasks, block_count(channels) + 4, quantities, LANES), np.float32)


@compiled
def sum_partials(partials: np.ndarray, channels: int) -> np.ndarray:
    """Adds up the tasks' sums, by (channel, quantity). The order is fixed, so that results repeat."""
    tasks, _, quantities, _ = partials.shape
    totals = np.empty((channels, quantities), np.float32)
    for block in range(block_count(channels)):
        first = block_start(block, channels)
        for quantity in range(quantities):
            for lane in range(LANES):
                total = 0.0
                for task in range(tasks):
                    total += partials[task, block, quantity, lane]
                totals[first + lane, quantity] = total
    return totals
