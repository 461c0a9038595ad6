"""What `torch.save` wrote, read without PyTorch and without running anything that its pickle names."""

import math
import pickle
import zipfile
from collections import OrderedDict
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

LARGEST_PICKLE, LARGEST_STORAGE = 2**26, 2**31
DTYPES = {
    "HalfStorage": np.float16,
    "BFloat16Storage": jnp.bfloat16,
    "FloatStorage": np.float32,
    "DoubleStorage": float,
    "IntStorage": np.int32,
    "LongStorage": np.int64,
}


class Inert:
    """Stands in for an object of any class, or the result of any call. It keeps what it was given, and does nothing."""

    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> Self:
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __call__(self, *arguments: Any) -> Inert:
        """Earlier releases saved with dill, which gets a class from one call and its instance from a second."""
        return Inert(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def _drop(self, *_: Any) -> None:
        """For the items of a subclass of dict, list or set."""

    __setitem__ = append = extend = add = _drop

    @property
    def kind(self) -> str:
        return type(self).__name__

    @property
    def children(self) -> dict[str, "Inert"]:
        """Those of a `torch.nn.Module`."""
        modules = self.state["_modules"] if self.state else {}
        return {name: child for name, child in modules.items() if child is not None}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return OrderedDict if (module, name) == ("collections", "OrderedDict") else type(name, (Inert,), {})

    def persistent_load(self, storage: Any) -> Any:
        return storage


class TorchFile:
    """A malformed file raises whatever its malformed part leads to."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._folder = archive, archive.namelist()[0].partition("/")[0]
        with archive.open(self._member("data.pkl", LARGEST_PICKLE)) as file:
            self.content = _Unpickler(file).load()

    def tensors(self, module: Inert) -> dict[str, np.ndarray]:
        """A module's own parameters and buffers, but for counters."""
        held = module.state["_parameters"] | module.state["_buffers"]
        return {name: self.read_array(one) for name, one in held.items() if one and name != "num_batches_tracked"}

    def read_array(self, tensor: Inert) -> np.ndarray:
        if tensor.kind.startswith("_rebuild_parameter"):
            tensor = tensor.arguments[0]
        (_, kind, key, *_), offset, shape, strides = tensor.arguments[:4]
        content, dtype = (
            self._archive.read(self._member(f"data/{key}", LARGEST_STORAGE)),
            np.dtype(DTYPES[kind.__name__]),
        )
        if math.prod(shape) * dtype.itemsize > len(content):
            raise ValueError("a tensor is larger than its storage")
        return np.ndarray(shape, dtype, content, offset * dtype.itemsize, [one * dtype.itemsize for one in strides])

    def _member(self, name: str, most: int) -> zipfile.ZipInfo:
        member = self._archive.getinfo(f"{self._folder}/{name}")
        if member.file_size > most:
            raise ValueError(f"its {name} has over {most:,} bytes")
        return member
