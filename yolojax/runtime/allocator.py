"""Keeping freed memory for the next step.

XLA's CPU code allocates a program's buffers anew at every call. glibc would map each large one and unmap it again, and
the kernel's zeroing of those pages then takes up to a third of a training step.
"""

import ctypes
import platform

import jax

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # From malloc.h.


def keep_freed_memory() -> None:
    """It must come before JAX starts its devices.

    Only the main thread's arena holds blocks over 64 MiB, so programs are started from the thread that calls them.
    Giving all threads that one arena would do too, but they would then wait for each other while compiling.
    """
    if platform.libc_ver()[0] == "glibc":
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        for option, value in {M_TRIM_THRESHOLD: 2**31 - 1, M_MMAP_MAX: 0}.items():
            ctypes.CDLL(None).mallopt(option, value)
