import json
import shutil
from pathlib import Path

import cv2
import jax
import numpy as np
import pytest

import yolojax
from support.commands import CONFIG, call, call_json, refusal, rows_without_timings
from support.shapes import write_shapes
from yolojax.config.loading import load_requested_config
from yolojax.data.sources import open_dataset
from yolojax.training import trainer
from yolojax.training.plan import plan_run

IDEA = Path(CONFIG).with_name("idea.py")


def train_words(data, run, *flags):
    return "train", f"--config={CONFIG}", f"--data={data}", f"--workdir={run}", *flags


def test_it_learns_and_logs(trained):
    run, result = trained
    rows = rows_without_timings(run)
    assert result["AP50"] > 0.9 and result["step"] == 120 and set(result["per_class"]) == {"blue", "red"}
    assert [row["step"] for row in rows if "AP" in row] == [40, 80, 120] and rows[-1]["AP"] == result["AP"]
    assert rows[-1]["loss"] < rows[0]["loss"] * 0.7


def test_parameters_and_flops_are_those_counted_by_hand(trained):
    # Kernel area, inputs, outputs and cells: the stem, a stage of two, the neck's projection, and the head.
    blocks = [(16, 3, 8, 256), (9, 8, 16, 64), (9, 16, 16, 64), (1, 16, 16, 64), (9, 16, 16, 64)]
    counted = trained[1]["diagnostics"]
    assert counted["parameters"] == sum(k * i * o + 2 * o for k, i, o, _ in blocks) + 17 * 6
    assert counted["flops"] == 2 * (sum(k * i * o * cells for k, i, o, cells in blocks) + 16 * 6 * 64)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [
    ["parameterization=cell", "assigner=midpoint", "box_loss=squared_error", "grid=5", "objectness=true"],
    ["parameterization=sqrt", "assigner=responsible", "box_loss=diou", "anchors=2", "train.optimizer=adamw"],
    ["parameterization=bounded_anchor", "assigner=neighbours", "box_loss=ciou", "anchors=3", "strides=4,8"],
    ["parameterization=dfl(bins=8)", "box_loss=iou", "image_size=64,48", "train.precision=bfloat16"],
    ["parameterization=rcnn", "anchors=((12,20),(20,12))", "train.optimizer=sgd", "train.accumulate=2"],
    ["augment.mosaic=0.5", "augment.size_range=0.5,1", "resize=stretch"],
], ids=lambda flags: flags[0])  # fmt: skip
def test_other_combinations_learn_by_config_alone(shapes, tmp_path, flags):
    result = call_json(
        *train_words(shapes, tmp_path, "--config.train.steps=250", *(f"--config.{flag}" for flag in flags))
    )
    assert result["AP50"] > 0.7
    assert call_json("evaluate", tmp_path)["AP"] == result["AP"]


@pytest.mark.slow
def test_a_users_components_train_travel_with_the_run_and_need_trust(shapes, tmp_path):
    idea, run = shutil.copy(IDEA, tmp_path), tmp_path / "run"
    own = {
        "parameterization": "Tanh(radius=1.5)",
        "assigner": "Inside",
        "box_loss": "Corners(8)",
        "backbone": "Patches",
    }
    words = train_words(shapes, run, *(f"--config.{key}={idea}:{name}" for key, name in own.items()))
    result = call_json(*words)
    assert result["AP50"] > 0.7

    Path(idea).write_text(IDEA.read_text().replace("0.5 +", "0.4 +"))
    assert "the code in its file has changed" in refusal(*words)
    Path(idea).unlink()
    assert "--trust-code" in refusal("evaluate", run)
    assert call_json("evaluate", run, "--trust-code")["AP"] == result["AP"]


@pytest.mark.slow
def test_another_seed_learning_rate_and_loss_weight_train_differently_without_compiling(trained, shapes, tmp_path):
    compiled = trainer._apply.jitted(True)._cache_size()
    result = call_json(
        *train_words(
            shapes,
            tmp_path,
            "--config.seed=1",
            "--config.train.learning_rate=0.03",
            "--config.loss.box_gain=3",
            "--profile",
        )
    )
    assert result["weights_sha256"] != trained[1]["weights_sha256"]
    assert trainer._apply.jitted(True)._cache_size() == compiled
    assert result["diagnostics"]["images_per_second"] > 0 <= result["diagnostics"]["input_wait_share"] <= 1
    assert list(tmp_path.glob("profile/**/*.json.gz"))


@pytest.mark.slow
def test_arms_of_one_seed_start_alike_in_the_layers_they_share(shapes):
    def start(**overrides):
        plan = plan_run(load_requested_config(CONFIG, overrides), open_dataset(str(shapes)))
        return jax.device_get(plan.step_spec.model.initialize_weights(plan.config.seed, plan.levels).params)

    first, other = start(), start(parameterization="dfl", anchors=3, grid=5)
    different = [name for name in first if not np.array_equal(first[name], other[name])]
    assert sorted(different) == ["heads.0.output.bias", "heads.0.output.kernel"]
    shallow, deep = (start(backbone=f"plain(widths=(8, 16, 16), depth={depth})") for depth in (1, 2))
    assert all(np.array_equal(shallow[name], deep[name]) for name in shallow)


def test_the_same_command_again_changes_nothing_and_logging_keys_are_free(trained, shapes, tmp_path):
    run, moved = shutil.copytree(trained[0], tmp_path / "run"), shutil.copytree(shapes, tmp_path / "moved")
    before = (run / "summary.json").read_bytes()
    result = call_json(*train_words(moved, run, "--config.data.workers=0", "--config.assigner=task_aligned(top_k=10)"))
    assert result["weights_sha256"] == trained[1]["weights_sha256"] and (run / "summary.json").read_bytes() == before


def test_an_inference_key_scores_the_same_weights_again(trained, shapes, tmp_path):
    run = shutil.copytree(trained[0], tmp_path / "run")
    result = call_json(*train_words(shapes, run, "--config.eval.max_detections=1"))
    assert result["weights_sha256"] == trained[1]["weights_sha256"] and result["AP50"] < 0.7


def test_a_changed_config_or_label_is_refused_with_the_difference(trained, shapes, tmp_path):
    run, data = shutil.copytree(trained[0], tmp_path / "run"), shutil.copytree(shapes, tmp_path / "data")
    assert "train.steps: was 120, is now 121" in refusal(*train_words(data, run, "--config.train.steps=121"))
    for stem in ("01", "41"):
        path = data / "Annotations" / f"{stem}.xml"
        path.write_text(path.read_text().replace("</ymax>", ".5</ymax>", 1))
    said = refusal(*train_words(data, run))
    assert "split 'train': 1 image(s) with changed labels or pixels (01.png)" in said and "(41.png)" in said
    assert (run / "config.json").read_bytes() == (trained[0] / "config.json").read_bytes()


def test_divergence_stops_at_once_and_saves_nothing_broken(shapes, tmp_path):
    status, _, said = call(
        *train_words(shapes, tmp_path, "--config.train.learning_rate=1e38", "--config.train.checkpoint_every=1")
    )
    failure = json.loads((tmp_path / "failure.json").read_text())
    assert status == 1 and failure["status"] == "diverged" and failure["message"] in said
    assert "at step 2." in said or "at step 3." in said
    assert max(int(path.name) for path in (tmp_path / "checkpoints").iterdir()) < 3


@pytest.mark.parametrize("batch_size", [1, 5, 64])
def test_evaluate_repeats_the_figures_at_any_batch_size(trained, batch_size):
    result = call_json("evaluate", trained[0], f"--config.eval.batch_size={batch_size}")
    for name in ("AP", "AP50", "AR100", "VOC07", "VOC12"):
        assert result[name] == pytest.approx(trained[1][name], abs=1e-6 if jax.default_backend() == "cpu" else 0.01)


def test_evaluating_on_other_data_matches_classes_by_name(trained, tmp_path):
    result = call_json("evaluate", trained[0], f"--data={write_shapes(tmp_path, names=('red', 'teal'))}")
    assert result["per_class"] == {"red": trained[1]["per_class"]["red"], "teal": 0}
    assert result["unmatched"] == {"run": ["blue"], "data": ["teal"]}


def test_predict_finds_a_box_in_the_images_own_pixels(trained, tmp_path):
    image = np.random.default_rng(0).integers(90, 140, (400, 600, 3), np.uint8)
    image[100:260, 350:520] = (40, 40, 220)
    paths = [tmp_path / "in" / name for name in ("a/photo.png", "b/photo.png")]
    for path in paths:
        path.parent.mkdir(parents=True)
        cv2.imwrite(path, image)

    result = call_json("predict", trained[0], tmp_path / "in", f"--out={tmp_path / 'out'}")
    best = result[str(paths[1])][0]
    assert list(result) == list(map(str, paths)) and (best["class_name"], best["class_id"]) == ("red", 1)
    assert best["box"] == pytest.approx([350, 100, 520, 260], abs=25)
    drawn = cv2.imread(tmp_path / "out/b/photo.png.jpg")
    assert drawn.shape == image.shape and drawn[round(best["box"][3]), 400:480].mean() > 150
    assert yolojax.predict(trained[0], str(tmp_path / "in")) == result
    assert yolojax.load(trained[0])(image[..., ::-1]).boxes[0] == pytest.approx(best["box"], abs=0.5)


def test_predict_reads_and_draws_a_video(trained, tmp_path):
    writer, lefts = (
        cv2.VideoWriter(tmp_path / "clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 12, (160, 120)),
        range(10, 110, 10),
    )
    for left in lefts:
        frame = np.full((120, 160, 3), 115, np.uint8)
        frame[40:85, left : left + 45] = (220, 60, 40)
        writer.write(frame)
    writer.release()
    result = call_json("predict", trained[0], tmp_path / "clip.avi", f"--out={tmp_path / 'out'}")
    best = [result[f"{tmp_path}/clip.avi#{index}"][0] for index in range(10)]
    assert {one["class_name"] for one in best} == {"blue"} and [one["box"][0] for one in best] == pytest.approx(
        lefts, abs=7
    )
    drawn = cv2.VideoCapture(tmp_path / "out/clip.avi.mp4")
    assert (drawn.get(cv2.CAP_PROP_FRAME_COUNT), drawn.get(cv2.CAP_PROP_FPS)) == (10, 12) and drawn.read()[1][
        ..., 1
    ].max() > 190
    (tmp_path / "broken.mp4").write_text("no video")
    assert "broken.mp4: cannot be read as a video" in refusal("predict", trained[0], tmp_path / "broken.mp4")


def test_predict_never_draws_over_its_inputs(trained, tmp_path):
    cv2.imwrite(tmp_path / "photo.jpg", np.zeros((9, 9, 3), np.uint8))
    assert "would overwrite" in refusal("predict", trained[0], tmp_path, f"--out={tmp_path}")
    assert "no such file" in refusal("predict", trained[0], tmp_path / "absent.jpg")
    assert "is not a run" in refusal("predict", tmp_path, tmp_path / "photo.jpg")


def test_evaluate_says_when_it_scores_training_images_or_early_weights(trained, tmp_path):
    assert "35 of the 35 evaluation images were trained on" in call("evaluate", trained[0], "--split=train")[2]
    assert "Unknown split 'held_out'" in refusal("evaluate", trained[0], "--split=held_out")
    assert "Unknown split 'tset'" in refusal("evaluate", trained[0], "--config.data.eval_split=tset")
    run = shutil.copytree(trained[0], tmp_path / "run")
    shutil.rmtree(run / "checkpoints" / "120")
    assert "weights of step 100" in call("evaluate", run)[2]


def test_data_without_splits_is_held_out_for_training_and_taken_whole_by_another_run(trained, shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data", ignore=shutil.ignore_patterns("ImageSets"))
    result, again = call_json(*train_words(data, tmp_path / "run")), call_json("evaluate", tmp_path / "run")
    assert (again["split"], again["images"], again["trained_on"], again["AP"]) == ("held_out", 9, 0, result["AP"])
    assert call_json("evaluate", trained[0], f"--data={data}")["images"] == 48
