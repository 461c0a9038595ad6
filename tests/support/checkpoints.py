"""Writes files in the format of `torch.save`, with seeded weights, from an outline of a network's modules."""

import io
import pickle
import sys
import zipfile
from collections import OrderedDict

import numpy as np

from support import seeded


def made(kind, **state):
    """An object whose class has this name. Pickle needs to find the class in a module."""
    if kind not in globals():
        setattr(sys.modules[__name__], kind, type(kind, (), {"__module__": __name__}))
    one = globals()[kind]()
    vars(one).update(state)
    return one


def _rebuild_tensor_v2(*_):
    raise AssertionError("The pickle's code was run.")


class Tensor:
    def __init__(self, values):
        self.values = values

    def __reduce__(self):
        strides = tuple(stride // 2 for stride in self.values.strides)
        return _rebuild_tensor_v2, (self.values.data, 0, self.values.shape, strides, False, OrderedDict())


def module(outline, name=""):
    kind, attributes, shapes, children = outline
    tensors = {key: Tensor(seeded.tensor(f"{name}.{key}", shape)) for key, shape in shapes.items()}
    if ".dfl." in name:  # These weights are constants: the position of each bin.
        tensors["weight"] = Tensor(np.arange(shapes["weight"][1], dtype=np.float16).reshape(shapes["weight"]))
    attributes = {
        key: Tensor(np.float16(value["tensor"])) if isinstance(value, dict) else value
        for key, value in attributes.items()
    }
    modules = OrderedDict((key, module(child, f"{name}.{key}")) for key, child in children.items())
    return made(kind, **attributes, _parameters=tensors, _buffers={}, _modules=modules)


def save(content, path):
    with zipfile.ZipFile(path, "w") as archive:

        class Pickler(pickle.Pickler):
            def persistent_id(self, value):
                if not isinstance(value, memoryview):
                    return None
                archive.writestr(f"last/data/{(key := len(archive.filelist))}", value.tobytes())
                return "storage", type(made("HalfStorage")), str(key), "cpu", value.nbytes // 2

        Pickler(pickled := io.BytesIO(), protocol=2).dump(content)
        archive.writestr("last/data.pkl", pickled.getvalue())
    return path
