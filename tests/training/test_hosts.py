"""What JAX is told about the hosts, and the jobs about their chips. test_devices.py trains on two hosts."""

from types import SimpleNamespace

import jax
import pytest

from yolojax.errors import InputError
from yolojax.runtime.distributed import get_slurm_task_gpus, join_hosts
from yolojax.study import workers


@pytest.fixture
def joined(monkeypatch):
    """The keywords that JAX gets. No socket is opened."""
    given = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **keywords: given.update(keywords))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    return given


@pytest.mark.parametrize("host", ["first-host", "10.0.0.5", "127.0.0.1", "localhost"])
def test_the_coordinator_listens_on_every_address_unless_it_is_local(joined, host):
    join_hosts(f"{host}:1234,2,0")
    assert joined["coordinator_bind_address"] == (f"{host}:1234" if host in ("127.0.0.1", "localhost") else None)


def slurm(tasks, visible, node=0, task=0, **more):
    variables = {"STEP_TASKS_PER_NODE": tasks, "NODEID": node, "LOCALID": task, **more}
    return {f"SLURM_{name}": str(value) for name, value in variables.items()} | {"CUDA_VISIBLE_DEVICES": visible}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (slurm("1(x2)", "0,1,2,3", node=1, GPUS_ON_NODE=4), [0, 1, 2, 3]),
        (slurm("4(x2)", "0,1,2,3", task=3), [3]),
        (slurm("4(x2),2", "4,5,6,7", node=2, task=1), [2, 3]),
        (slurm("2", "2,3", task=1, GPUS_PER_TASK="h100:2"), [0, 1]),
        (slurm("2", "0,1,2,3", task=1, GPUS_PER_TASK=2), [2, 3]),  # An older Slurm binds nothing by itself.
        (slurm("4", "3", task=3, GPUS_ON_NODE=4), [0]),
        (slurm("1", "0,1") | {"JAX_LOCAL_DEVICE_IDS": "1"}, None),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, None),
    ],
)
def test_the_tasks_of_a_node_share_all_its_gpus(variables, expected):
    assert get_slurm_task_gpus(variables) == expected


def test_a_bare_flag_passes_the_share_on_and_refuses_an_uneven_one(joined, monkeypatch):
    for name, value in slurm("1", "0,1,2").items():
        monkeypatch.setenv(name, value)
    join_hosts("")
    assert joined["local_device_ids"] == [0, 1, 2]
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", "2")
    with pytest.raises(InputError, match="2 tasks cannot share this node's 3 GPU"):
        join_hosts("")


def test_two_devices_of_one_tpu_chip_count_once(monkeypatch):
    places = [[x, y, 0] for x in range(2) for y in range(2) for _ in range(2)]
    devices = [
        SimpleNamespace(platform="tpu", device_kind="TPU v3", coords=place, memory_stats=dict) for place in places
    ]
    monkeypatch.setattr(jax, "local_devices", lambda: devices)
    assert workers.find_chips()[:3] == ("tpu", "TPU v3", 4)
