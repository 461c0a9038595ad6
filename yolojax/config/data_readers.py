"""Opens the value of `data.source`, which may name a user's own reader as `file.py:function`."""

from dataclasses import replace
from pathlib import Path

from yolojax.config import python_files
from yolojax.config.components import Component, names_user_file
from yolojax.config.local_modules import collect_source
from yolojax.config.source_importer import execute_source
from yolojax.config.user_code import STORED
from yolojax.data import sources
from yolojax.data.dataset import Dataset
from yolojax.errors import InputError
from yolojax.filesystem import PathLike
from yolojax.progress import report_progress


@report_progress("Reading the labels")
def open_data(source: PathLike | Dataset) -> Dataset:
    """Like `open_dataset`, but also runs a reader. One that a stored run or study names must have been trusted."""
    if not (isinstance(source, str) and names_user_file(source)):
        return sources.open_dataset(source)
    if source.startswith(STORED):
        raise InputError(
            f"The data comes from {source.removeprefix(STORED)}, and reading it runs that Python code. If you trust"
            " it, pass --trust-code (from Python, trust_code=True, as an argument or as a config key), or give --data."
        )
    reader = Component.parse("data.source", source)
    path = Path(str(reader.file)).expanduser().absolute()
    module = execute_source(collect_source(python_files.read_text(path), str(path), path.parent), str(path)).module
    with python_files.wrap_user_errors(source, str(path)):
        dataset = getattr(module, reader.name)(*reader.arguments, **dict(reader.keywords))
    if not isinstance(dataset, Dataset):
        raise InputError(f"{source}: must return the result of yolojax.make_dataset, got {type(dataset).__name__}.")
    return sources.with_source(dataset, str(replace(reader, file=str(path))))


class DatasetCache:
    """Opens each data set once, whether it is named as the user wrote it or by its full `source`."""

    def __init__(self) -> None:
        self._datasets: dict[str, Dataset] = {}

    def __call__(self, source: str) -> Dataset:
        if source not in self._datasets:
            dataset = open_data(source)
            self._datasets[source] = self._datasets.setdefault(dataset.source, dataset)
        return self._datasets[source]
