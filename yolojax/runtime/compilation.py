"""How programs are compiled, so that float32 means float32 and a result repeats bit for bit on every back end."""

import os
from collections.abc import Callable, Generator, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache, wraps
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from yolojax.filesystem import get_cache_directory
from yolojax.progress import report_progress

MAX_CACHE_BYTES = 2**30
CPU_OPTIONS = {
    # Convolutions are left out of this list, and so go to Eigen, whose gradients are three times as fast.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE,LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_cpu_prefer_vector_width": 512,
}


_compiler_threads = ThreadPoolExecutor(4, "compiler")


def compiler_options(platform: str, deterministic: bool) -> dict[str, Any]:
    """A CPU and a TPU always repeat themselves. A GPU picks kernels by timing them, and some add in any order."""
    if platform == "gpu":
        return {"xla_gpu_deterministic_ops": True} if deterministic else {}
    return CPU_OPTIONS if platform == "cpu" else {}


def with_true_float32(function: Callable[..., Any]) -> Callable[..., Any]:
    """Left alone, a GPU rounds the float32 factors of a product to TF32, and a TPU rounds them to bfloat16."""

    @wraps(function)
    def exact(*arguments: Any, **keywords: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **keywords)

    return exact


def has_cpu() -> bool:
    """JAX_PLATFORMS may leave it out."""
    return "cpu" in (jax.config.values["jax_platforms"] or "cpu")


@contextmanager
def on_cpu() -> Generator[None]:
    """For programs that run once. They need not be compiled for an accelerator, nor round as it does."""
    with jax.default_device(jax.local_devices(backend="cpu")[0] if has_cpu() else None):
        yield


@cache
def enable_compilation_cache() -> None:
    """Keeps compiled programs in the user's cache directory, unless JAX has been given another."""
    with suppress(OSError):  # Without a home to write to, every process compiles.
        if jax.config.values["jax_compilation_cache_dir"] is None:
            os.makedirs(get_cache_directory(), mode=0o700, exist_ok=True)
            jax.config.update("jax_compilation_cache_max_size", MAX_CACHE_BYTES)
            if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
                jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
            compilation_cache.set_cache_dir(get_cache_directory())
            compilation_cache.reset_cache()  # An earlier compilation has recorded that there is no cache.


class JittedFunction:
    """`jax.jit`, with the options for the back end, which is known only at the first call."""

    def __init__(self, function: Callable[..., Any], description: str = "a program", **settings: Any) -> None:
        exact = with_true_float32(function)

        @cache
        def jitted(deterministic: bool) -> Any:
            return jax.jit(exact, compiler_options=compiler_options(jax.default_backend(), deterministic), **settings)

        self.jitted, self._description = jitted, description
        self._compilations: dict[Hashable, Future[Any]] = {}  # By signature.

    def precompile(self, *arguments: Any, deterministic: bool = True) -> None:
        """Traces the function for the shapes in `arguments`, and compiles it on another thread for the next call."""
        signature = _get_signature(arguments)
        if jax.process_count() == 1 and signature not in self._compilations:  # Hosts must compile in one order.
            lowered = self.jitted(deterministic).lower(*arguments)
            self._compilations[signature] = _compiler_threads.submit(lowered.compile)

    def __call__(self, *arguments: Any, deterministic: bool = True) -> Any:
        for signature, compilation in list(self._compilations.items()):
            if compilation.done():
                self._compilations.pop(signature, None)
        if self._compilations and (compilation := self._compilations.get(_get_signature(arguments))):
            with report_progress(f"Compiling {self._description}"):
                wait([compilation])  # A failure recurs in the call below.
        return self.jitted(deterministic)(*arguments)


def _get_signature(arguments: Any) -> Hashable:
    """Returns the structure, the shapes and the static objects of `arguments`, which select a program."""
    leaves, structure = jax.tree.flatten(arguments)
    return structure, *(getattr(leaf, "shape", () if isinstance(leaf, int | float) else leaf) for leaf in leaves)
