"""A researcher's own ideas, from their files to a stored run."""

import json
import runpy
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import yolojax
from support.commands import CONFIG, call, call_json, refusal, rows_without_timings
from support.steps import make_step_inputs
from yolojax.config.loading import load_requested_config
from yolojax.data.sources import open_dataset
from yolojax.training import step
from yolojax.training.plan import plan_run

EXAMPLES = Path(__file__).parents[2] / "examples"
IDEAS = {
    "class_loss": "matchability.py:Matchability",
    "augment.extra": "cutout.py:Cutout(side=0.2)",
    "train.optimizer": "lion.py:Lion",
    "train.schedule": "lion.py:Hold",
    "nms": "matrix_nms.py:MatrixNMS(spare=1)",
    "head": "dual_heads.py:TwoHeads",
    "loss.extra": "dual_heads.py:OneToMany",
    "eval.metric": "counting.py:CountError",
    "train.callback": "switch_ema.py:SwitchEMA(every=21)",
}


@pytest.mark.slow
def test_all_examples_train_in_one_study_which_goes_on_exactly_from_its_folder_alone(shapes, tmp_path):
    ideas, study = shutil.copytree(EXAMPLES, tmp_path / "ideas"), tmp_path / "study"
    flags = [f"--config.{key}={ideas}/{text}" for key, text in IDEAS.items() if key != "nms"]
    flags += [
        "--config.backbone=plain(widths=(8, 16), stochastic_depth=0.2)",
        f"--vary=nms=none,{ideas}/{IDEAS['nms']}",
    ]
    first = call_json("sweep", f"--config={CONFIG}", f"--data={shapes}", f"--workdir={study}", "--seeds=1", *flags)
    shutil.rmtree(ideas)
    run = study / "nms=none/seed-0"
    rows, summary = rows_without_timings(run), json.loads((run / "summary.json").read_text())
    assert first["arms"][1]["metrics"]["AP50"] > max(0.7, first["arms"][0]["metrics"]["AP50"])
    assert all((row["distance_to_ema"] == 0) == (row["step"] % 21 == 0) and row["loss_extra"] > 0 for row in rows)
    counted = call_json("compare", study, "--metric=minus_count_error")["arms"]
    assert counted[0]["mean"] < counted[1]["mean"] <= 0

    shutil.rmtree(run / "checkpoints/120")
    (run / "summary.json").unlink()
    for words in (("train", f"--workdir={run}"), ("sweep", f"--workdir={study}"), ("train", f"--config={run}")):
        assert "--trust-code" in refusal(*words)
    assert call_json("train", f"--workdir={run}", "--trust-code")["weights_sha256"] == summary["weights_sha256"]
    assert rows_without_timings(run) == rows
    assert "minus_count_error" in call("evaluate", run, "--trust-code")[1]

    more = call_json("sweep", f"--workdir={study}", "--seeds=2", "--trust-code")
    assert [arm["values"][0] for arm in more["arms"]] == [arm["values"][0] for arm in first["arms"]]
    assert all(arm["values"][1] for arm in more["arms"])


def test_an_edit_to_a_metric_scores_the_same_weights_again(trained, shapes, tmp_path):
    run, idea = shutil.copytree(trained[0], tmp_path / "run"), tmp_path / "counting.py"
    words, source = (
        ("train", f"--workdir={run}", f"--config.eval.metric={idea}:CountError"),
        (EXAMPLES / idea.name).read_text(),
    )
    results = []
    for text in (source, source.replace("totals[0] / totals[1]", "totals[1]")):
        idea.write_text(text)
        results.append(call_json(*words))
    assert results[0]["minus_count_error"] > results[1]["minus_count_error"] == -13
    assert results[1]["weights_sha256"] == trained[1]["weights_sha256"]


@pytest.mark.parametrize(
    ("key", "old", "new", "said"),
    [
        ("class_loss", "jnp.where(is_own,", "jnp.were(is_own,", "matchability.py, line 22: AttributeError"),
        ("augment.extra", "rng.integers(256", "np.random.randint(256", "Draw only from its `rng`"),
        ("augment.extra", "return image,", "return image[1:],", "must keep each array's shape"),
        ("train.optimizer", "mask=kernels", "mask=kernel", "lion.py, line 22: NameError"),
        ("train.schedule", "(1 - hyper", "(0.5 - hyper", "finite number of 0 or more"),
        ("nms", "max_detections=limits.max_detections", "max_detections=9", "max_detections rows"),
        ("loss.extra", '"many"]', '"main"][None]', "dual_heads.py, line"),
        ("head", '"main"', '"first"', "none of its outputs is named 'main'"),
        ("eval.metric", '{"count_error": totals[0] / totals[1]}', "totals", "eval.metric"),
        ("eval.metric", "    higher_is_better = False", "", "higher_is_better"),
        ("train.callback", "weights=state.ema", "weights=None", "must give a TrainState"),
        ("train.callback", "self.edit_every", "self.every", "edit_every must be"),
    ],
)
def test_a_mistake_in_an_idea_is_named_before_anything_is_written(key, old, new, said, shapes, tmp_path):
    name = IDEAS[key].partition(":")[0]
    (tmp_path / name).write_text((EXAMPLES / name).read_text().replace(old, new))
    words = f"--config={CONFIG}", f"--data={shapes}", f"--workdir={tmp_path / 'run'}"
    assert said in refusal("train", *words, f"--config.{key}={tmp_path}/{IDEAS[key]}")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "old", "new"),
    [
        ("class_loss", "targets**self.gamma", "targets"),
        ("augment.extra", "rng.integers(256, size=3)", "0"),
        ("train.optimizer", "weight_decay=decay", "b2=0.95, weight_decay=decay"),
        ("train.schedule", "/ self.cooldown", "/ 0.5"),
        ("train.callback", "weights=state.ema", "ema=state.weights"),
    ],
)
def test_an_edit_to_an_idea_makes_another_run_and_a_comment_does_not(key, old, new, shapes, tmp_path):
    idea, folder = tmp_path / IDEAS[key].partition(":")[0], yolojax.store.run_directory.RunDirectory(tmp_path / "run")

    def identity(text):
        idea.write_text(text)
        return plan_run(
            load_requested_config(CONFIG, {key: f"{tmp_path}/{IDEAS[key]}"}), open_dataset(str(shapes))
        ).identity

    identity(source := (EXAMPLES / idea.name).read_text()).write(folder)
    assert identity(f"{source}# A thought.\n").list_differences(folder) == []
    assert "has changed" in identity(source.replace(old, new)).list_differences(folder)[0]


def test_a_failure_in_a_callbacks_hook_is_named_with_its_line(shapes, tmp_path):
    (tmp_path / "idea.py").write_text(
        (EXAMPLES / "switch_ema.py").read_text().replace("state.ema.params", "state.emma")
    )
    words = f"--config={CONFIG}", f"--data={shapes}", f"--workdir={tmp_path / 'run'}"
    assert "idea.py, line 19: AttributeError" in refusal(
        "train", *words, f"--config.train.callback={tmp_path}/idea.py:SwitchEMA"
    )


@pytest.mark.slow
def test_dropout_draws_anew_for_each_step_and_micro_batch_and_not_when_detecting(trained, shapes):
    config = load_requested_config(
        CONFIG, {"backbone": "plain(widths=(8, 16), stochastic_depth=0.5)", "train.batch_size": 16}
    )
    plan, detector = plan_run(config, open_dataset(str(shapes))), yolojax.load(trained[0])
    constants, state, batch = make_step_inputs(plan, detector.weights)

    @jax.jit
    def loss(step_index, micro_batch_index):
        return step.compute_loss(plan.step_spec, constants, state._replace(step=step_index), batch, micro_batch_index)[
            0
        ].total

    assert loss(0, 0) == loss(0, 0) and len({float(loss(*place)) for place in [(0, 0), (1, 0), (0, 1)]}) == 3
    given = detector.weights, detector.slots, batch.images
    np.testing.assert_array_equal(
        *(jax.jit(model.compute_outputs)(*given) for model in (plan.step_spec.model, detector.model))
    )


def test_a_level_at_stride_64_is_added_to_a_backbone_that_lacks_it(shapes):
    settings = {"backbone": "plain(widths=(8, 8, 8, 8))", "strides": (32, 64), "image_size": 128, "neck": "pan"}
    plan = plan_run(load_requested_config(CONFIG, settings), open_dataset(str(shapes)))
    model = plan.step_spec.model
    assert [level.grid for level in plan.levels] == [(4, 4), (2, 2)]
    assert jax.eval_shape(
        model.compute_outputs, model.network.shapes, None, plan.make_batches().at(0).images
    ).shape == (
        4,
        20,
        6,
    )
    assert model.parameters == sum(one.size for one in model.network.shapes.params.values())  # All of it is used.
    with pytest.raises(yolojax.InputError, match="multiples of 64"):
        plan_run(load_requested_config(CONFIG, settings | {"image_size": 96}), open_dataset(str(shapes)))


def test_data_in_memory_trains_to_the_weights_that_its_files_give(trained, shapes, tmp_path):
    files = open_dataset(str(shapes))
    splits = {
        name: [(one.read(), one.annotation.boxes, one.annotation.labels) for one in read().samples]
        for name, read in files.readers.items()
    }
    data = yolojax.make_dataset(files.classes, **splits)
    result = yolojax.train(CONFIG, tmp_path, data=data)
    assert (result["weights_sha256"], result["AP"]) == (trained[1]["weights_sha256"], trained[1]["AP"])
    assert yolojax.evaluate(tmp_path, data)["AP"] == result["AP"] and "was in memory" in refusal("evaluate", tmp_path)

    image = np.zeros((8, 8, 3), np.uint8)
    for example, said in [
        ((image / 255, [], []), "uint8"),
        ((image, [(0, 0, 4, 4)], [2]), "label 2"),
        ((image, [(0, 0, 4, 4)], []), "shape"),
        ((image, [(0.1, 0.1, 0.5, 0.5)], ["a"]), "fractions"),
        ((image, [(4, 4, 2, 2)], [0]), "maximum below its minimum"),
    ]:
        with pytest.raises(yolojax.InputError, match=rf"(?s)train\[0\].*{said}"):
            yolojax.train(
                CONFIG, tmp_path / "bad", data=yolojax.make_dataset(["a", "b"], train=[example], val=splits["val"])
            )


@pytest.mark.slow
def test_the_parts_learn_in_a_loop_of_ones_own():
    ended = runpy.run_path(str(EXAMPLES / "own_loop.py"))
    kept, objects = jax.device_get(ended["kept"]), ended["batches"].at(0).objects
    best = (yolojax.boxes.iou(objects.boxes[:, :, None], kept.boxes[:, None]) * kept.valid[:, None]).max(-1)
    assert (best[objects.valid] > 0.5).mean() > 0.8 and kept.valid.sum() < 1.5 * objects.valid.sum()


def test_an_idea_may_be_annotated_with_names_that_only_a_type_checker_imports(shapes, tmp_path):
    source = (EXAMPLES.parent / "tests/support/idea.py").read_text().replace("(self, unit)", "(self, unit: Pixels)")
    (tmp_path / "idea.py").write_text(source)
    config = load_requested_config(CONFIG, {"box_loss": f"{tmp_path}/idea.py:Corners(unit=8)"})
    assert "Pixels" in source and plan_run(config, open_dataset(str(shapes))).config.box_loss.endswith("(unit=8)")
