"""What `yolojax config` and `yolojax list` show."""

import ast
from collections.abc import Mapping
from typing import Any

from yolojax.config import python_files
from yolojax.config.keys import RequestedConfig
from yolojax.config.loading import is_run, load_requested_config
from yolojax.config.schema import apply_overrides, flatten_config
from yolojax.store.run_directory import RunDirectory


def shown_config(name: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A run's is shown as it was trained, with what its data and hardware decided."""
    if is_run(name):
        return RequestedConfig.from_settings(
            apply_overrides(flatten_config(RunDirectory(name).read_record()["config"]), overrides)
        ).to_dict()
    return load_requested_config(name, overrides).to_dict()


def everything_named() -> dict[str, Any]:
    from yolojax.training.registry import REGISTRIES

    components = {
        key: {
            "built_in": list(map(kind.format_signature, kind.built_in)),
            "base": f"{kind.base.__module__}.{kind.base.__name__}",
        }
        for key, kind in REGISTRIES.items()
    }
    shipped = {"configs": _about(python_files.CONFIGS), "experiments": _about(python_files.EXPERIMENTS)}
    return shipped | {"components": components}


def _about(pattern: str) -> dict[str, str]:
    """The first paragraph of each shipped file's docstring."""
    texts = {
        name: ast.get_docstring(ast.parse(python_files.read_text(path)))
        for name, path in python_files.list_shipped_files(pattern).items()
    }
    return {name: " ".join((text or "").partition("\n\n")[0].split()) for name, text in texts.items()}
