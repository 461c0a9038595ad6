"""Which edits change a component's digest, and which text of its local modules a component runs."""

import sys

import pytest

import yolojax
from yolojax.config.components import ComponentRegistry
from yolojax.config.loading import load_requested_config
from yolojax.config.user_code import compute_code_digests, read_code
from yolojax.study.experiment import Experiment
from yolojax.study.request import build_request

REGISTRY = ComponentRegistry("loss.extra", object)
FILES = {
    "idea.py": """
import math
from dataclasses import dataclass

import tools.plain as plain
from tools import scale

OFFSET = 1

@dataclass(frozen=True)
class Idea:
    def compute(self):
        from lazy import late
        size = math.floor(OFFSET)
        return size + scale() + plain.VALUE + late()
""",
    "lazy.py": "def late():\n    return 1000\n",
    "tools/__init__.py": "from .inner.scaling import scale\n",
    "tools/plain.py": "VALUE = 10\n",
    "tools/constants.py": "SCALE = 100\n",
    "tools/inner/scaling.py": "from ..constants import *\n\ndef scale():\n    return SCALE\n",
}


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def read_component(directory):
    config = load_requested_config("tiny", {REGISTRY.key: f"{directory}/idea.py:Idea"})
    return config, read_code(config, {})


def compute_digest(directory):
    config, code = read_component(directory)
    return compute_code_digests(code, config)[REGISTRY.key]


def compute_value(directory):
    return REGISTRY.build(*read_component(directory)).compute()


@pytest.fixture(autouse=True)
def _restore_search_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("idea.py", "OFFSET = 1", "OFFSET = 2", 1112),
        ("idea.py", "OFFSET = 1", "OFFSET = 1\nOFFSET += 1", 1112),
        ("idea.py", "OFFSET = 1", "OFFSET = 1\nplain.VALUE = 20", 1121),
        ("idea.py", "OFFSET = 1", "OFFSET = 1\nunused = setattr(plain, 'VALUE', 20)", 1121),
        ("idea.py", "OFFSET = 1", "OFFSET = 1\ndef cache(_): plain.VALUE = 20\n@cache\ndef unused(): ...", 1121),
        ("idea.py", "OFFSET = 1", "OFFSET = 1\nclass Unused:\n    plain.VALUE = 20", 1121),
        ("idea.py", "OFFSET = 1", "OFFSET = 1\nfrom patch import unused", 1121),
        ("lazy.py", "1000", "2000", 2111),
        ("tools/plain.py", "10", "20", 1121),
        ("tools/constants.py", "100", "200", 1211),
        ("tools/__init__.py", "import scale", "import scale\ndef scale(): return 0", 1011),
    ],
)
def test_edit_that_changes_result_changes_digest_and_runs_in_same_process(name, old, new, expected, tmp_path):
    write_files(tmp_path, FILES | {"patch.py": "from tools import plain\nplain.VALUE = 20\nunused = 0"})
    digest = compute_digest(tmp_path)
    assert compute_value(tmp_path) == 1111
    write_files(tmp_path, {name: FILES[name].replace(old, new)})
    assert compute_value(tmp_path) == expected
    assert compute_digest(tmp_path) != digest


@pytest.mark.parametrize(
    ("name", "addition"),
    [
        ("idea.py", "# A comment."),
        ("idea.py", "from yolojax.boxes import size"),
        ("idea.py", "import json\n@dataclass(frozen=True)\nclass Other(Idea):\n    def f(self): return json, LIMIT"),
        ("idea.py", "LIMIT = math.log(2)"),
        ("idea.py", "from other import function"),
        ("idea.py", "if __name__ == '__main__':\n    print(Idea().compute())"),
        ("lazy.py", '    """A docstring."""'),
        ("tools/plain.py", "def unused():\n    return 0"),
    ],
)
def test_unreachable_addition_keeps_digest(name, addition, tmp_path):
    write_files(tmp_path, FILES | {"other.py": "def function(): ..."})
    digest = compute_digest(tmp_path)
    write_files(tmp_path, {name: FILES[name] + addition})
    assert compute_digest(tmp_path) == digest


@pytest.mark.parametrize(
    ("header", "expression"),
    [
        ("import helper", "getattr(helper, 'VAL' + 'UE')"),
        ("import helper", "vars(helper)['VAL' + 'UE']"),
        ("from helper import *", "VALUE"),
        ("from . import helper", "helper.VALUE"),
        ("import importlib", "importlib.import_module('helper').VALUE"),
        ("from importlib import import_module\nmodule = import_module('hel' + 'per')", "module.VALUE"),
        ("import os, sys\nsys.path.insert(0, os.path.dirname(__file__) + '/lib')\nimport on_path", "on_path.VALUE"),
        ("from helper import Base", "Base.registered[0]"),
    ],
)
def test_edit_to_indirectly_reached_value_changes_digest_and_result(header, expression, tmp_path, monkeypatch):
    registry = (
        "class Base:\n    registered = []\n    def __init_subclass__(cls): cls.registered.append(cls.value)\n"
        "class Child(Base):\n    value = VALUE\n"
    )
    monkeypatch.delitem(sys.modules, "on_path", raising=False)
    digests = set()
    for value in (1, 2):
        helper = f"VALUE = {value}\n" + (registry if "Base" in header else "")
        idea = f"{header}\nclass Idea:\n    def compute(self): return {expression}"
        write_files(tmp_path, {"idea.py": idea, "helper.py": helper, "lib/on_path.py": helper})
        assert compute_value(tmp_path) == value
        digests.add(compute_digest(tmp_path))
    assert len(digests) == 2


def test_read_code_records_local_modules_but_no_library(tmp_path, monkeypatch):
    imports = "import json, numpy, yaml, yolojax, installed, on_python_path"
    write_files(tmp_path, {"idea.py": imports, "yaml.py": "raise ValueError", "path/on_python_path.py": ""})
    write_files(tmp_path / "path", {"installed.py": "", "installed-1.dist-info/RECORD": "installed.py,,"})
    monkeypatch.syspath_prepend(tmp_path / "path")
    assert [module.name for module in read_component(tmp_path)[1][REGISTRY.key].modules] == ["on_python_path"]


def test_source_runs_recorded_modules_after_files_are_deleted(tmp_path):
    write_files(tmp_path, FILES)
    config, code = read_component(tmp_path)
    for name in FILES:
        (tmp_path / name).unlink()
    config = load_requested_config(config, {REGISTRY.key: "elsewhere.py:Idea"})
    assert REGISTRY.build(config, code).compute() == 1111


def test_modules_of_one_name_in_two_directories_stay_apart(tmp_path):
    write_files(tmp_path / "first", FILES)
    write_files(tmp_path / "second", FILES | {"tools/plain.py": "VALUE = 20"})
    assert [compute_value(tmp_path / name) for name in ("first", "second", "first")] == [1111, 1121, 1111]


def test_missing_module_is_reported_with_file_and_line(tmp_path):
    write_files(tmp_path, {"idea.py": "import math\nimport absent_module"})
    with pytest.raises(yolojax.InputError, match=r"idea.py, line 2: ModuleNotFoundError: .*'absent_module'"):
        read_component(tmp_path)


def test_local_module_finds_data_file_by_its_own_path(tmp_path):
    reader = "from pathlib import Path\nVALUE = int(Path(__file__).with_name('value.txt').read_text())"
    write_files(tmp_path, FILES | {"tools/plain.py": reader, "tools/value.txt": "30"})
    assert compute_value(tmp_path) == 1131


def test_sweep_request_ignores_edit_after_it_was_made(tmp_path):
    write_files(tmp_path, FILES)
    experiment = Experiment(config="tiny", vary={REGISTRY.key: [f"{tmp_path}/idea.py:Idea"]})
    [setup] = build_request(experiment, {}, {}, None, default_seeds=1).setups
    write_files(tmp_path, {"lazy.py": "def late(): return 0"})
    config = load_requested_config("tiny", setup["settings"])
    assert REGISTRY.build(config, read_code(config, setup["code"])).compute() == 1111
