"""A model's files, from the Hugging Face hub or from a folder."""

import os
import re
from pathlib import Path

from yolojax.errors import InputError
from yolojax.progress import report_progress


class MissingHubFileError(InputError):
    """The repository exists, and does not have the requested file."""


def fetch(name: str, file: str, owner: str | None = None) -> Path:
    """`name` is a directory or REPOSITORY[@REVISION]. `owner` is that of a repository whose name has none."""
    if os.path.isdir(os.path.expanduser(name)):
        return Path(name).expanduser() / file
    import huggingface_hub as hub
    from huggingface_hub.errors import GatedRepoError, RemoteEntryNotFoundError

    repository, _, revision = name.partition("@")
    repository = f"{owner}/{repository}" if owner and "/" not in repository else repository
    message = f"{name} is no folder, and the hub does not give {repository}/{file}"
    try:
        # Only the first use needs the network, since the cache also records that a file does not exist.
        if (cached := hub.try_to_load_from_cache(repository, file, revision=revision or None)) is None:
            with report_progress(f"Downloading {repository}/{file}"):
                return Path(hub.hf_hub_download(repository, file, revision=revision or None))
    except RemoteEntryNotFoundError as error:
        raise MissingHubFileError(f"{message}: {_describe_error(error)}") from None
    except GatedRepoError as error:
        advice = "Request access on the model's page, and then set HF_TOKEN to your access token."
        raise InputError(f"{message}: {_describe_error(error)} {advice}") from None
    except Exception as error:  # The hub's errors and its HTTP client's have no common base class.
        raise InputError(f"{message}: {_describe_error(error)}") from None
    if not isinstance(cached, str):
        raise MissingHubFileError(f"{message}: the hub's cache records that the repository has no such file.")
    return Path(cached)


def get_commit(path: Path) -> str | None:
    """Returns the commit of a file that `fetch` returned from the hub, or None for one from a directory."""
    match = re.search(r"/models--[^/]+/snapshots/([0-9a-f]{40})/", path.as_posix())
    return match[1] if match else None


def _describe_error(error: Exception) -> str:
    """The whole message on one line. The hub reports a 403, a 5xx or a network error as a cache miss with a cause."""
    from huggingface_hub.errors import LocalEntryNotFoundError

    reason = error.__cause__ if isinstance(error, LocalEntryNotFoundError) and error.__cause__ else error
    return " ".join(f"{type(reason).__name__}: {reason}".split())
