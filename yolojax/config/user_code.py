"""Reads the source of users' components from the files that a config names, or from a stored run or study.

Stored code runs only if it is trusted. Even then only the stored text runs, and never a file that it names.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from yolojax.config import python_files
from yolojax.config.code_digest import compute_code_digest, compute_format_4_digest
from yolojax.config.components import Code, Component, find_user_files, names_user_file
from yolojax.config.keys import COMPONENT_KEYS, RequestedConfig, filter_by_scope
from yolojax.config.local_modules import collect_source
from yolojax.config.schema import KeyScope, Settings, flatten_config
from yolojax.errors import InputError
from yolojax.filesystem import PathLike
from yolojax.store.run_directory import RunDirectory
from yolojax.store.schemas import RunRecord, StoredSetup
from yolojax.store.sources import Source, deserialize_code, serialize_modules

STORED = "stored:"
"""`stored:RUN/idea.py:Name` stands for the text of idea.py that RUN holds."""


def redirect_to_stored_code(run: RunDirectory, settings: Settings) -> Settings:
    """Returns the `settings` of `run`, with each component's file replaced by the copy that `run` stores."""
    redirects = {
        key: f"{STORED}{run.path}/{Path(file).name}{settings[key].strip().removeprefix(file)}"
        for key, file in find_user_files(settings).items()
    }
    redirects["data.source"] = mark_stored_reader(settings["data.source"])
    return {**settings, **redirects, "trust_code": False}  # A run cannot declare itself trusted.


def mark_stored_reader(source: str) -> str:
    """Prefixes a stored data `source` that names a reader with `STORED`, which keeps it from running untrusted."""
    return STORED + source if names_user_file(source) else source


def read_code(config: RequestedConfig, loaded_code: Code, keys: Collection[str] = COMPONENT_KEYS) -> dict[str, Source]:
    """Returns the source for those of `keys` that name a file. Those in `loaded_code` are not read again.

    A stored file whose local modules were not recorded gets those that it imports now.
    """

    def read_source(key: str, file: str) -> Source:
        if key in loaded_code:
            source = loaded_code[key]
        elif file.startswith(STORED):
            directory, _, name = file.removeprefix(STORED).rpartition("/")
            run = RunDirectory(directory)
            stored = get_stored_code(run.read_record())
            source = require_trusted_code(run.record_file, {key: name}, stored, config.trust_code)[key]
        else:
            path = Path(file).expanduser()
            return collect_source(python_files.read_text(path), file, path.absolute().parent)
        return collect_source(source.text, file, None) if source.modules is None else source

    return {key: read_source(key, file) for key, file in find_user_files(config).items() if key in keys}


def get_stored_code(record: RunRecord | StoredSetup) -> dict[str, Source]:
    """Returns the sources that `record` holds. They must pass `require_trusted_code` before they run."""
    return deserialize_code(record["code"], record.get("modules", {}))


def require_trusted_code(record: PathLike, files: Mapping[str, str], code: Code, trust_code: bool) -> dict[str, Source]:
    """Returns the sources of `files` from `code`, which the file `record` stores. All stored code passes this check."""
    if files and not trust_code:
        raise InputError(
            f"{record}: its {' and '.join(files)} is Python code, and using it runs it. If you trust it, pass"
            " --trust-code (from Python, trust_code=True, as an argument or as a config key)."
        )
    if missing := [file for key, file in files.items() if key not in code]:
        raise InputError(f"{record}: names the file {missing[0]}, but does not hold its text.")
    return {key: code[key] for key in files}


def compute_code_digests(code: Code, settings: RequestedConfig | Mapping[str, Any]) -> dict[str, str]:
    """Returns the digest of each component in `code`, by its key. `settings` names the components' classes."""
    return {key: compute_code_digest(source, Component.parse(key, settings[key]).name) for key, source in code.items()}


def compute_stored_digests(record: RunRecord, code: Code | None = None) -> dict[str, str]:
    """Returns the digest of each component in `record`. Unrecorded local modules are taken from `code`."""
    stored = get_stored_code(record)
    for key, source in (code or {}).items():
        if key in stored and stored[key].modules is None:
            stored[key] = stored[key]._replace(modules=source.modules)
    return compute_code_digests(stored, flatten_config(record["config"]) | {"backbone": get_backbone_spec(record)})


def get_backbone_spec(record: RunRecord) -> str:
    """Returns the backbone's spec. For a pretrained backbone, the config holds only the source of its weights."""
    return (record["trunk"] or record["config"])["backbone"]


def is_same_scoring(run: RunDirectory, first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether two values of `scoring` mean the same for `run`. Either may hold the code digests of format 4.

    Those cover no imported module, so they equal today's only for a component that imports no local one.
    """
    if first == second or {**first, "code": None} != {**second, "code": None}:
        return first == second
    texts = run.read_record()["code"]

    def migrate_digests(scoring: Mapping[str, Any]) -> dict[str, str]:
        digests = scoring["code"]
        keys = [key for key in digests if key in texts and digests[key] == compute_format_4_digest(texts[key])]
        return digests | compute_code_digests({key: Source(texts[key], ()) for key in keys}, scoring)

    return migrate_digests(first) == migrate_digests(second)


def record_missing_modules(run: RunDirectory, code: Code) -> None:
    """Gives a `run` of formats 1 to 4 the local modules of its training `code`, so that later edits are noticed."""
    importing = {key: source for key, source in filter_by_scope(code, KeyScope.TRAINING).items() if source.modules}
    if importing and run.record_file.exists():
        run.record_modules(serialize_modules(importing))
