"""The processor that code is compiled for."""

import functools

import llvmlite.binding as llvm


@functools.cache
def host() -> tuple[str, str]:
    """Return the processor's name and features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def native_lanes() -> int:
    """Return how many doubles a vector should hold on this processor."""
    return 8 if "+avx512f" in host()[1] else 4
