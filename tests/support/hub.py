import os

import huggingface_hub
import pytest


def downloaded(name):
    """Only CI downloads. Elsewhere the model must be in the hub's cache."""
    in_ci = os.environ.get("CI") == "true"
    if not in_ci and not isinstance(huggingface_hub.try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"{name} is not in the hub's cache; CI=true downloads it")
    return name
