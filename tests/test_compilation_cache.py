import os
import subprocess
import sys
from compression import zstd

import pytest

from support.compilation_cache import prune_cache


def test_least_recently_used_entries_are_deleted_beyond_max_bytes(tmp_path):
    content = zstd.compress(b"program")
    for name, access_time in {"a": 300, "b": 100, "c": 200}.items():
        (tmp_path / f"{name}-cache").write_bytes(content)
        os.utime(tmp_path / f"{name}-cache", (access_time, 50))
    prune_cache(tmp_path, max_bytes=2 * len(content))
    assert sorted(path.name for path in tmp_path.glob("*-cache")) == ["a-cache", "c-cache"]


@pytest.mark.slow
def test_truncated_entry_is_recompiled_and_then_deleted(tmp_path):
    def run_program():
        command = [sys.executable, "-c", "import jax; assert jax.jit(lambda x: x + 1)(1) == 2"]
        settings = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        subprocess.run(command, env=os.environ | settings, check=True, timeout=100)

    run_program()
    entries = set(tmp_path.glob("*-cache"))
    prune_cache(tmp_path)
    assert set(tmp_path.glob("*-cache")) == entries

    (entry,) = tmp_path.glob("jit__lambda*-cache")
    content = entry.read_bytes()
    for length in (0, len(content) // 2):
        entry.write_bytes(content[:length])
        run_program()
        prune_cache(tmp_path)
        assert set(tmp_path.glob("*-cache")) == entries - {entry}
