import compileall
import gc
import os
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.compilation_cache import prune_cache

# Set before anything imports JAX or W&B, and inherited by every process that a test starts.
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "NO_GCE_CHECK": "true"}
os.environ["TFDS_DATA_DIR"] = (_prepared := tempfile.TemporaryDirectory(prefix="yolojax-tfds-")).name
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 86_400:  # Above 24 days, it overflows epoll while connecting.
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"

ROOT = Path(__file__).parents[1]
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(ROOT / ".jax_cache")
    prune_cache(ROOT / ".jax_cache")
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")  # Even one eager operation loads faster.

# Most tests spend longer compiling than computing. These flags skip LLVM passes, and leave XLA's own unchanged.
FAST_COMPILATION_FLAGS = (
    "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true --xla_backend_extra_options="
    "xla_cpu_disable_loop_unrolling,xla_cpu_disable_slp_vectorizer,xla_cpu_disable_tiled_emitter"
)
if not any(map(find_spec, ("jax_plugins", "libtpu"))):  # The builds for accelerators keep XLA's defaults.
    os.environ.setdefault("XLA_FLAGS", FAST_COMPILATION_FLAGS)

if "PYTEST_XDIST_WORKER" not in os.environ:  # Under PYTHONDONTWRITEBYTECODE, every subprocess would parse the package.
    compileall.compile_dir(ROOT / "yolojax", quiet=2)
gc.set_threshold(100_000)  # As the command line does.

# Workers whose thread pools share cores wait for each other, so each keeps to its own.
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
if CORES and (_worker := os.environ.get("PYTEST_XDIST_WORKER")):
    os.sched_setaffinity(0, CORES[int(_worker[2:]) % len(CORES) :: int(os.environ["PYTEST_XDIST_WORKER_COUNT"])])


def pytest_collection_modifyitems(items):
    """The short files come last, so that the workers end together."""
    items.sort(key=lambda item: item.path.parent.name in ("data", "detection", "diagnosis"))


@pytest.fixture
def all_cores():
    """For the processes that a test starts."""
    if not CORES:
        yield
        return
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, CORES)
    yield
    os.sched_setaffinity(0, own)


@pytest.fixture(scope="session")
def user_environment():
    """Environment variables without FAST_COMPILATION_FLAGS, for a subprocess that must compile as a user's does."""
    return {name: value for name, value in os.environ.items() if (name, value) != ("XLA_FLAGS", FAST_COMPILATION_FLAGS)}


@pytest.fixture(scope="session", autouse=True)
def _no_progress_messages():
    """They depend on the machine's speed, and tests compare a command's messages."""
    from yolojax import progress

    progress.FIRST_REPORT_SECONDS = progress.REPORT_SECONDS = float("inf")


@pytest.fixture(scope="session", autouse=True)
def _sweeps_see_one_core():
    """On a CPU, a sweep's groups depend on the number of cores, and tests compare its messages and its order."""
    sweep = import_module("yolojax.study.sweep")
    describe_hardware = sweep.describe_hardware
    sweep.describe_hardware = lambda: describe_hardware()._replace(core_count=1)


@pytest.fixture(scope="module", autouse=True)
def _earlier_objects_frozen():
    """JAX's caches grow to millions of objects, which the collection after each trial of a sweep would walk again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    """Real data, which is not part of the repository."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"the real data in {folder} is absent")
    return folder


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A small VOC folder that a small network learns in seconds. Copy it before changing it."""
    from support.shapes import write_shapes

    return write_shapes(tmp_path_factory.mktemp("data") / "shapes")


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    """A finished run and its result. Copy it before changing it."""
    import yolojax
    from support.commands import CONFIG

    folder = tmp_path_factory.mktemp("trained") / "run"
    return folder, yolojax.train(CONFIG, folder, overrides={"data.source": shapes})


@pytest.fixture(scope="session")
def fastest(shared, tmp_path_factory):
    """Yolo-Fastest, imported."""
    import yolojax

    run, stem = tmp_path_factory.mktemp("fastest") / "run", shared / "darknet/yolo-fastest/yolo-fastest-1.1"
    yolojax.import_darknet(f"{stem}.cfg", f"{stem}.weights", run, names=shared / "darknet/cfg/coco.names")
    return run
