"""Commands that yolojax prints as next steps run as printed."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import yolojax
from support.commands import CONFIG, call, call_json, refusal
from support.pages import Page
from yolojax.cli.arguments import parse
from yolojax.cli.next_steps import suggest_after_sweep, suggest_after_train
from yolojax.config.command_lines import format_command
from yolojax.diagnosis import advice, commands
from yolojax.diagnosis.findings import diagnose

IDEA = Path(__file__).with_name("support") / "idea.py"


class PlannedError(Exception):
    """Stops a command once it has built and checked all that it would train."""


def raise_plan(plan, *_):
    raise PlannedError(plan)


def split_command(command):
    """Returns the arguments that a shell would give to yolojax."""
    argv = shlex.split(command)
    return argv[argv.index("yolojax") + 1 :]


def find_commands(stdout):
    return [split_command(command) for command in re.findall(r"^[^:\n]+ with: (.*)$", stdout, re.MULTILINE)]


def assert_succeeds(argv):
    status, _, stderr = call(*argv)
    assert status == 0, stderr


@pytest.fixture
def plan_command(monkeypatch):
    """Runs the arguments of `train` or `sweep` up to their first training step, and returns the plan."""

    def plan(argv):
        with pytest.raises(PlannedError) as stopped:
            pytest.fail(str(call(*argv)))
        return stopped.value.args[0]

    monkeypatch.setattr("yolojax.training.api.run_training", raise_plan)
    monkeypatch.setattr("yolojax.study.trial_groups.TrialGroup.train", lambda group, *_: raise_plan(group.trials[0]))
    return plan


@pytest.fixture(autouse=True)
def _in_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def study(shapes, tmp_path_factory):
    """A study with folds and a user's parameterization, whose paths have spaces and a quote. Returns its stdout too."""
    root = tmp_path_factory.mktemp("Ann's work")
    data, idea = shutil.copytree(shapes, root / "my data"), shutil.copy(IDEA, root / "my idea.py")
    flags = f"--config={CONFIG}", f"--data={data}", f"--config.parameterization={idea}:Tanh", "--config.train.steps=7"
    status, stdout, stderr = call(
        "sweep", *flags, "--vary=eval.max_detections=300,1", "--folds=2", "--seeds=1", f"--workdir={root / 'my study'}"
    )
    assert status == 0, stderr
    return root / "my study", stdout


def get_first_run(study_directory):
    return min(study_directory.glob("**/seed-0"))


@pytest.mark.slow
def test_commands_after_a_sweep_and_on_its_page_succeed(study):
    assert_succeeds(find_commands(study[1])[-1])
    texts = Page((study[0] / "report.html").read_text()).texts
    assert_succeeds(split_command(next(text for text in texts if text.startswith("yolojax sweep"))))


@pytest.mark.slow
@pytest.mark.parametrize(("seed_count", "expected_limit"), [(1, None), (12, 24)])
def test_add_seeds_command_trains_a_new_seed_of_user_code(study, plan_command, seed_count, expected_limit, tmp_path):
    workdir = shutil.copytree(study[0], tmp_path / "-a copy")
    comparison = yolojax.compare(workdir) | {"workdir": workdir.name, "seeds": list(range(seed_count))}
    comparison["arms"][1]["difference"]["seeds_needed"] = 40
    suggested = suggest_after_sweep(comparison, parse(["sweep"]))
    argv = split_command(suggested["Add seeds until it is settled with"])
    assert parse(argv).seeds == expected_limit
    assert plan_command(argv).settings["seed"] == 1
    assert parse(split_command(suggested["Write its report with"])).study == "./-a copy"


@pytest.mark.slow
def test_add_seeds_command_keeps_the_cluster_and_the_wandb_project(study):
    comparison = yolojax.compare(study[0]) | {"workdir": str(study[0])}
    comparison["arms"][1]["difference"]["seeds_needed"] = 4
    original = parse(["sweep", "--slurm", "--slurm=comment=my study", "--jobs=4", "--wandb=lab/boxes"])
    suggested = parse(split_command(suggest_after_sweep(comparison, original)["Add seeds until it is settled with"]))
    assert (suggested.slurm, suggested.jobs, suggested.wandb) == (["", "comment=my study"], 4, "lab/boxes")


@pytest.mark.slow
def test_sweep_of_one_arm_suggests_only_its_report(study, tmp_path):
    workdir = shutil.copytree(study[0], tmp_path / "one arm")
    flags = split_command(json.loads((workdir / "study.json").read_text())["command"])
    (argv,) = find_commands(call(*(flag.replace("=300,1", "=300") for flag in flags), f"--workdir={workdir}")[1])
    assert_succeeds(argv)


@pytest.mark.slow
def test_commands_after_training_user_code_succeed(study, tmp_path):
    run = shutil.copytree(get_first_run(study[0]), tmp_path / "-my run")
    predict, report = find_commands(call("train", f"--workdir={run.name}", "--trust-code")[1])
    assert_succeeds(predict)
    status, stdout, stderr = call(*report)
    assert status == 0, stderr
    printed = re.findall(r"^    (\S.*)$", stdout, re.MULTILINE)
    assert printed
    assert set(printed) <= set(Page((run / "report.html").read_text()).texts)


def assert_all_advice_runs(findings, plan_command):
    """Returns the plans of the commands that train, for every kind of error."""
    remedies = [remedy for list_remedies in advice.REMEDIES.values() for remedy in list_remedies(findings)]
    printed = {remedy.command for remedy in remedies if remedy.command}
    (evaluate,) = [command for command in printed if split_command(command)[0] == "evaluate"]
    assert call_json(*split_command(evaluate))["split"] == findings.evaluation.split.name
    return [plan_command(split_command(command)) for command in sorted(printed - {evaluate})]


@pytest.mark.slow
def test_advice_for_a_fold_of_user_code_runs(study, plan_command):
    findings = diagnose(get_first_run(study[0]), None, None, trust_code=True)
    larger_input, with_dfl = assert_all_advice_runs(findings, plan_command)
    assert larger_input.config.image_size == (96, 96)
    assert with_dfl.config.parameterization == "dfl"
    assert plan_command(split_command(commands.format_tuning_sweep(findings))).settings["train.learning_rate"] == 0.0067

    finetune = parse(split_command(commands.format_finetune(findings)))  # Planning it would download weights.
    assert finetune.data == findings.evaluation.dataset.source
    assert finetune.overrides == {"data.eval_split": findings.evaluation.split.name}


@pytest.mark.slow
@pytest.mark.parametrize(("device", "count"), [("1 × NVIDIA H100 80GB HBM3", 1), ("1 × cpu (2 cores)", 0)])
def test_frozen_dino_run_points_to_finetune_full_only_on_an_accelerator(device, count, trained, shapes):
    run = shutil.copytree(trained[0], Path("run"))
    findings, record = diagnose(run, None, None, trust_code=False), json.loads((run / "config.json").read_text())
    record["trunk"], record["environments"][-1]["device"] = {"backbone": "dinov2()", "weights_sha256": ""}, device
    record["config"]["backbone"], record["config"]["train"]["frozen"] = "hf:facebook/dinov2-base", ["backbone"]
    (run / "config.json").write_text(json.dumps(record))
    on_page = [remedy.command for remedy in advice.what_to_try(findings) if remedy.command]
    for printed in (on_page, suggest_after_train(trained[1] | {"workdir": "run"}).values()):
        parsed = [parse(split_command(command)) for command in printed if "finetune_full" in command]
        expected = [("finetune_full", str(shapes), {"backbone": "hf:facebook/dinov2-base"})]
        assert [(arguments.config, arguments.data, arguments.overrides) for arguments in parsed] == count * expected


@pytest.mark.slow
def test_commands_for_an_imported_run_succeed(shared, shapes, plan_command, tmp_path):
    network = shared / "darknet/mini/mini-v2"
    class_count = len(call_json("import", f"{network}.cfg", f"{network}.weights")["classes"])
    Path("names").write_text("\n".join(["red", "blue", *map(str, range(class_count - 2))]))
    stdout = call("import", f"{network}.cfg", f"{network}.weights", "--names=names", "--workdir=my import")[1]
    (predict,) = find_commands(stdout)
    assert_succeeds([shared / "darknet/mini/dog-64.png" if argument == "IMAGE" else argument for argument in predict])

    findings = diagnose("my import", shapes, "val", trust_code=False)
    fine_tuning = next(remedy for remedy in advice.what_to_try(findings) if remedy.text.startswith("Fine-tune"))
    plans = [plan_command(split_command(fine_tuning.command)), *assert_all_advice_runs(findings, plan_command)]
    assert {(plan.config.init, plan.data.dataset.source) for plan in plans} == {
        (str(tmp_path / "my import"), str(shapes))
    }


@pytest.mark.slow
def test_command_for_an_imported_backbone_trains_on_it(shared, plan_command):
    network = shared / "darknet/mini/mini-v2"
    Path("mini.conv.6").write_bytes(Path(f"{network}.weights").read_bytes()[: 16 + 4 * (3 * 32 + 8 * 27 + 2 * 8 * 72)])
    (train,) = find_commands(call("import", f"{network}.cfg", "mini.conv.6", "--workdir=my backbone")[1])
    assert plan_command(train).pretrained.source.endswith("/my backbone")


def test_report_takes_the_flag_that_its_error_about_bad_files_names(trained, shapes, tmp_path):
    run, data = shutil.copytree(trained[0], tmp_path / "run"), shutil.copytree(shapes, tmp_path / "data")
    max(data.glob("Annotations/*.xml")).write_text("<annotation>")
    (flag,) = re.findall(r"--config\.[\w.]+=\w+", refusal("report", run, f"--data={data}"))
    assert_succeeds(["report", run, f"--data={data}", flag])
    assert "no config key but data.skip_bad, got eval.iou" in refusal("report", run, "--config.eval.iou=0.5")


@pytest.mark.slow
def test_inspect_with_trust_code_flag_plans_a_trusted_config(study, monkeypatch):
    argv = "inspect", f"--config={get_first_run(study[0])}"
    monkeypatch.setattr("yolojax.inspection.survey.plan_run", raise_plan)
    with pytest.raises(PlannedError) as stopped:
        call(*argv, "--trust-code")
    assert stopped.value.args[0].trust_code


def test_command_runs_in_a_shell_whose_path_lacks_yolojax(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert subprocess.check_output(format_command("--help"), shell=True, text=True).startswith("usage: yolojax")
