"""The kinds of CPU that machine code is built for, and the choice among them.

The x86-64 levels are those of its System V ABI. Numba's own target is never changed here, so
other packages' Numba code is not affected. To build for a level, a new process is given that
level as its target.
"""

from __future__ import annotations

import platform
from functools import cache
from typing import NamedTuple

import numba
from llvmlite import binding

from widemargin.compiled.jit import internals


class CpuTarget(NamedTuple):
    """A CPU model and its features, as NUMBA_CPU_NAME and NUMBA_CPU_FEATURES spell them."""

    cpu: str
    features: str

    def enabled(self) -> set[str]:
        return {feature[1:] for feature in self.features.split(",") if feature.startswith("+")}

    def disabled(self) -> set[str]:
        return {feature[1:] for feature in self.features.split(",") if feature.startswith("-")}


class Level(NamedTuple):
    """A microarchitecture level that machine code is built for."""

    register_bytes: int
    target: CpuTarget
    extensions: set[str]  # Code for `target` may use any of these.


_V2 = {"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"}
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}
AVX512 = Level(64, CpuTarget("x86-64-v4", "+avx512f"), _V4)
AVX2 = Level(32, CpuTarget("x86-64-v3", "+avx2"), _V3)
BASELINE = Level(16, CpuTarget("generic", ""), set())

IS_X86 = platform.machine() in ("x86_64", "AMD64")
# This platform's levels, best first.
LEVELS = (AVX512, AVX2, BASELINE) if IS_X86 else (BASELINE,)


def best_level(cpu: CpuTarget) -> Level:
    """Return the best level whose registers `cpu` has, and none of whose extensions it lacks."""
    return next(
        level
        for level in LEVELS
        if level.target.enabled() <= cpu.enabled() and not level.extensions & cpu.disabled()
    )


# LLVM lists each feature of this CPU as either enabled or disabled.
HOST = CpuTarget(binding.get_host_cpu_name(), internals.host_features())

# What Numba compiles for in this process: this CPU, unless the environment names another.
NUMBA_TARGET = CpuTarget(
    HOST.cpu if numba.config.CPU_NAME is None else numba.config.CPU_NAME,
    HOST.features if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES,
)

# The width of the loops' vectors follows this level, whether they were built or compiled here.
LEVEL = best_level(NUMBA_TARGET)

# The targets whose code is loaded, in order of preference. A target that the environment names is
# used as it is, which is how the tests and benchmarks choose their code.
_IS_TARGET_NAMED = numba.config.CPU_NAME is not None or numba.config.CPU_FEATURES is not None
USABLE = [NUMBA_TARGET] if _IS_TARGET_NAMED else [LEVEL.target, NUMBA_TARGET]


@cache
def require_runnable_target() -> None:
    """Refuse to run code that would end the process with an illegal instruction."""
    lacking = sorted(NUMBA_TARGET.enabled() & HOST.disabled())
    if lacking:
        raise RuntimeError(
            f"NUMBA_CPU_FEATURES asks for {', '.join(lacking)}, which this CPU lacks. "
            "Unset it, and widemargin chooses the best code that the CPU can run."
        )
