"""`train.method=distill`."""

import shutil
import signal

import cv2
import numpy as np
import pytest

import yolojax
from support.commands import CONFIG, call_json, refusal, rows_without_timings, saved_steps, started, wait_until
from support.shapes import write_shapes, write_voc
from yolojax.boxes import iou
from yolojax.config.loading import load_requested_config
from yolojax.data.augment import Augmentation
from yolojax.data.batches import Batches
from yolojax.data.canvas import FILL, Canvas
from yolojax.data.dataset import Sample, annotate
from yolojax.data.sources import open_dataset
from yolojax.training.distillation.teacher_features import TARGET_STRIDE, TARGET_WIDTH, TeacherFeatures
from yolojax.training.plan import plan_run

STUDENT = (
    "--config.image_size=96,64",
    "--config.backbone=plain(widths=(8, 12, 16))",
    "--config.parameterization=dfl",
    "--config.augment.mosaic=0.5",
)


def make_gradient_sample(index, width, height):
    """Red encodes x, green encodes y, and blue encodes the sample."""
    x, y = np.meshgrid(np.linspace(0, 255, width), np.linspace(0, 255, height))
    pixels = np.dstack([x, y, np.full_like(x, 200 + 10 * index)]).round().astype(np.uint8)
    return Sample(str(index), (width, height), annotate([(0, 0, 9, 9)], [0]), lambda: pixels, 0, str(index))


def plan_student(data, method, **settings):
    return plan_run(load_requested_config(CONFIG, {"train.method": method, **settings}), open_dataset(str(data)))


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("unlabelled") / "shapes", seed=1)


@pytest.mark.parametrize(
    "options",
    [
        {"flip": 0.5, "scale": 0.5, "shift": 0.2},
        {"mosaic": 1, "scale": 0.3},
        {"rotate": 40, "vertical_flip": 0.5},
        {"sizes": ((128, 96), (256, 192)), "scale": 0.2},
    ],
    ids=["zoom", "mosaic", "rotation", "sizes"],
)
def test_warped_features_match_the_augmented_pixels(options):
    """With an image's colours as its features, each target must be the colour at its cell's centre."""
    samples = [make_gradient_sample(index, *size) for index, size in enumerate([(300, 200), (150, 260), (90, 90)])]
    teacher_canvas = Canvas((160, 224), stretch=True)
    maps = np.zeros((len(samples), 56, 40, TARGET_WIDTH), np.float16)
    for index, sample in enumerate(samples):
        maps[index, ..., :3] = cv2.resize(sample.read(), (40, 56), interpolation=cv2.INTER_AREA)
    batches = Batches(samples, Canvas((256, 192)), 4, Augmentation(**options), seed=3)
    for step in (0, 10, 20, 30):
        targets = TeacherFeatures(maps, teacher_canvas).warp(batches, step, slice(1, 4))[..., :3].astype(float)
        images = batches.at(step).images[1:].astype(float)
        cells = images.reshape(3, -1, TARGET_STRIDE, images.shape[2] // TARGET_STRIDE, TARGET_STRIDE, 3)
        centres = cells[:, :, 7:9, :, 7:9]
        expected, is_smooth = centres.mean((2, 4)), np.ptp(centres, (2, 4)).max(-1) < 12  # Others lie on a border.
        expected[(expected == FILL).all(-1)] = 0
        assert is_smooth.mean() > 0.7
        errors = abs(targets - expected).max(-1)[is_smooth]
        assert np.median(errors) < 1
        assert np.percentile(errors, 98) < 5  # Half a cell of `maps` is 3.2, which the edge of an image reaches.


@pytest.mark.slow
def test_pseudo_labels_match_the_hidden_labels_by_class_name(trained, unlabelled, tmp_path):
    """The student's data has only the second of the teacher's classes."""
    data = write_shapes(tmp_path / "data", names=("red", "red"))
    plan = plan_student(data, f"distill(teacher='{trained[0]}', unlabelled='{unlabelled}/JPEGImages')")
    dataset = open_dataset(str(unlabelled))
    assert (dataset.classes, plan.data.dataset.classes) == (("blue", "red"), ("red",))
    truths = {sample.checksum: sample.annotation for read in dataset.readers.values() for sample in read().samples}
    samples, best_ious, label_count = plan.distillation.label_images(), [], 0
    for sample in samples:
        truth, actual = truths[sample.checksum], sample.annotation
        assert not actual.labels.any()
        label_count += (~actual.ignored).sum()
        best_ious += [np.max(iou(box[None], actual.boxes), initial=0) for box in truth.boxes[truth.labels == 1]]
    assert len(samples) == 48
    assert np.mean(np.array(best_ious) > 0.5) > 0.9
    assert label_count == pytest.approx(len(best_ious), rel=0.25)


@pytest.mark.slow
def test_student_resumes_exactly_and_works_without_its_teacher(trained, shapes, unlabelled, tmp_path, monkeypatch):
    shutil.copytree(trained[0], tmp_path / "teacher")
    shutil.copytree(unlabelled / "JPEGImages", tmp_path / "images")
    monkeypatch.chdir(tmp_path)
    method = "--config.train.method=distill(teacher='teacher', unlabelled='images')"
    splits = "--config.data.train_split=train[:25]", "--config.data.eval_split=train[25:]"
    argv = "train", f"--config={CONFIG}", f"--data={shapes}", *STUDENT, *splits, method
    expected = call_json(*argv, "--workdir=complete")
    rows = rows_without_timings(tmp_path / "complete")
    assert rows[-1]["loss_features"] < 0.75 * rows[0]["loss_features"]
    assert expected["AP50"] > 0.8
    assert expected["trained_on"] == 10  # The teacher trained on the student's evaluation images.

    with started(*argv, "--workdir=killed", "--config.train.checkpoint_every=10") as process:
        wait_until(lambda: saved_steps(tmp_path / "killed"), process)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    assert saved_steps(tmp_path / "killed")[-1] < 120
    monkeypatch.chdir(shapes)
    (tmp_path / "images/00.png").rename(tmp_path / "00.png")
    assert "the weights or images that it loads have changed" in refusal("train", f"--workdir={tmp_path}/killed")
    (tmp_path / "00.png").rename(tmp_path / "images/00.png")
    assert call_json("train", f"--workdir={tmp_path}/killed")["weights_sha256"] == expected["weights_sha256"]

    shutil.rmtree(tmp_path / "teacher")
    shutil.rmtree(tmp_path / "images")
    assert len(yolojax.load(tmp_path / "complete")(shapes / "JPEGImages/01.png").boxes) == 2
    assert call_json("evaluate", tmp_path / "complete", f"--data={unlabelled}", "--split=val")["trained_on"] == 13


@pytest.mark.slow
def test_unlabelled_copies_of_either_split_are_left_out(trained, shapes, unlabelled, tmp_path):
    images = shutil.copytree(shapes / "JPEGImages", tmp_path / "images")
    method = f"distill(teacher='{trained[0]}', unlabelled='{images}')"
    with pytest.raises(yolojax.InputError, match="holds no images other than those of 'train' and 'val'"):
        plan_student(shapes, method)
    shutil.copy(unlabelled / "JPEGImages/01.png", images / "new.png")
    plan = plan_student(shapes, method)
    assert [sample.name for sample in plan.distillation.unlabelled.samples] == ["new.png"]
    assert plan.identity.scoring["trained_on"] == 0

    (images / "broken.jpg").write_bytes(b"text")
    with pytest.raises(yolojax.InputError, match=r"broken\.jpg"):
        plan_student(shapes, method)
    assert len(plan_student(shapes, method, **{"data.skip_bad": True}).distillation.unlabelled.samples) == 1


@pytest.mark.slow
@pytest.mark.parametrize("tuning", [False, True])
def test_unlabelled_images_never_include_evaluation_data(tuning, trained, tmp_path):
    """The objects are specks, whose positions are part of a labelled image's perceptual hash."""
    rng, directory = np.random.default_rng(0), tmp_path / "images"
    names = [*(f"photo{letter}" for letter in "abcdefghijkl"), "clip1_frame1", "scored", "clip1_frame2", "new"]
    pixels = {name: cv2.resize(rng.integers(256, size=(6, 6, 3), dtype=np.uint8), (200, 200)) for name in names}
    labelled = {name: (pixels[name], [("red", 50, 50, 55, 55)]) for name in names[:14]}
    data = write_voc(tmp_path / "data", labelled, {"train": names[:12], "val": names[12:14]})
    (directory / "raw").mkdir(parents=True)
    for name in names[13:]:
        cv2.imwrite(str(directory / f"raw/{name}.jpg"), pixels[name])
    config = load_requested_config(CONFIG, {"train.method": f"distill('{trained[0]}', '{directory}')"})
    plan = plan_run(config, open_dataset(str(data)), tuning=tuning)
    assert [sample.name for sample in plan.distillation.unlabelled.samples] == ["raw/new.jpg"]


@pytest.mark.slow
@pytest.mark.parametrize(("arguments", "message"), [
    ("", "missing a required argument: 'teacher'"),
    ("(teacher='absent')", "absent"),
    ("(teacher=3)", "must be paths in quotes"),
    ("(teacher='TEACHER', gain=-1)", "gain must be 0 or more"),
    ("(teacher='TEACHER', unlabelled='DATA')", "has no class 'cat'"),
])  # fmt: skip
def test_invalid_arguments_are_refused(arguments, message, trained, tmp_path):
    data = write_shapes(tmp_path / "data", names=("cat", "red"))
    method = "distill" + arguments.replace("TEACHER", str(trained[0])).replace("DATA", str(data))
    argv = "train", f"--config={CONFIG}", f"--data={data}", f"--workdir={tmp_path}/run"
    assert message in refusal(*argv, f"--config.train.method={method}")
    assert not (tmp_path / "run").exists()
