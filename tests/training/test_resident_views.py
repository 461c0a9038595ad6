"""An accelerator's path for a frozen backbone, on CPU devices: views on the device, or else streamed."""

import pytest

import yolojax
from support.commands import CONFIG, rows_without_timings
from yolojax.models import feature_cache
from yolojax.training import shared_inputs
from yolojax.training.callbacks import Callback


class Interrupt(Callback):
    def on_row(self, row, state):
        if row["step"] > 50:
            raise KeyboardInterrupt


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"train.steps_per_dispatch": 10}, {"train.accumulate": 2, "augment.mosaic": 0.5}])
def test_resident_views_give_the_weights_of_streaming_also_across_a_resume(
    options, trained, shapes, tmp_path, monkeypatch
):
    overrides = options | {"backbone": f"run:{trained[0]}", "train.frozen": "backbone", "train.cached_views": 60}
    encoded_counts, encode = [], feature_cache.BatchEncoder.__call__
    monkeypatch.setattr(feature_cache, "uses_disk_cache", lambda: False)
    monkeypatch.setattr(
        feature_cache.BatchEncoder,
        "__call__",
        lambda self, images: encoded_counts.append(len(images)) or encode(self, images),
    )

    def train(name, free_bytes, *callbacks):
        encoded_counts.clear()
        monkeypatch.setattr(shared_inputs, "get_free_device_bytes", lambda: free_bytes)
        return yolojax.train(CONFIG, tmp_path / name, data=shapes, overrides=overrides, callbacks=callbacks)

    resident = train("resident", 10**9)
    assert 70 <= sum(encoded_counts) < 78  # Two passes over 35 images, in whole batches.
    assert resident["AP50"] > 0.8
    with pytest.raises(KeyboardInterrupt):
        train("mixed", 10**9, Interrupt())
    assert train("mixed", 10**6)["weights_sha256"] == resident["weights_sha256"]
    assert sum(encoded_counts) >= 70 * 4
    assert rows_without_timings(tmp_path / "mixed") == rows_without_timings(tmp_path / "resident")
