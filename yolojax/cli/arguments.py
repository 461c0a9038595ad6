"""The flags of each command."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

import yolojax
from yolojax.errors import InputError
from yolojax.thresholds import IOU, SCORE

OVERRIDE = "--config."
OVERRIDES_HELP = "Set any config key with --config.KEY=VALUE, such as --config.train.steps=400."
THRESHOLDS_HELP = "Change thresholds with --config.eval.score and --config.eval.iou."
DATA_HELP = "a folder or its index file, tfds:NAME, a reader as file.py:function, or streets (the default, synthetic)"
NMS_HELP = "Choose another suppression with --config.nms=soft, for example."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


class _Version(argparse.Action):
    """Looks it up only when asked, since that takes longer than all of --help."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        print(f"yolojax {yolojax.__version__}")
        parser.exit()


def parse(words: Sequence[str]) -> argparse.Namespace:
    """The flags, with those of the form --config.KEY=VALUE gathered in `overrides`."""
    rest, overrides, remaining = [], {}, iter(words)
    sources: list[str] = []
    for word in remaining:
        if word.startswith(OVERRIDE):
            key, has_value, value = word.removeprefix(OVERRIDE).partition("=")
            overrides[key] = value if has_value else next(remaining, "")
            sources += [overrides[key]] * (key == "data.source")
        else:
            rest.append(word)
    arguments = build_parser().parse_args(rest or ["--help"])
    if overrides and arguments.command in ("import", "check", "list"):
        raise InputError(f"`yolojax {arguments.command}` takes no {OVERRIDE}KEY flags.")
    named = list(dict.fromkeys([*(getattr(arguments, "data", None) or []), *sources]))
    if len(named) > 1 and (arguments.command != "sweep" or sources):
        raise InputError(f"The data is given twice, as {' and as '.join(named)}. Only `sweep` takes several --data.")
    arguments.data_sets = named if len(named) > 1 else []
    arguments.data = named[0] if len(named) == 1 and not sources else None
    arguments.overrides, arguments.words = overrides, list(words)
    return arguments


def axis(text: str) -> tuple[str, list[str]]:
    """KEY=A,B. Commas inside brackets or quotes belong to their value."""
    key, has_values, listed = text.partition("=")
    values, depth = [""], 0
    for token in re.findall(r"""'[^']*'|"[^"]*"|.""", listed):
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if token == "," and depth == 0:
            values.append("")
        else:
            values[-1] += token
    if not has_values or not all(value.strip() for value in values):
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=A,B")
    return key.strip().removeprefix("config."), [value.strip() for value in values]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="yolojax", description="YOLO detectors in JAX, and honest comparisons between them.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        one = commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
        one.add_argument("--json", action="store_true", help="print the result as JSON")
        return one

    train = command("train", "Train a detector, or resume one.", OVERRIDES_HELP)
    sweep = command("sweep", "Train every arm of an experiment with several seeds, and compare them.", OVERRIDES_HELP)
    compare = command("compare", "Compare the arms of a study, or runs and COCO results files.")
    report = command("report", "Write a page that says why a run fails, or the page and tables of a study.")
    evaluate = command("evaluate", "Score a run, or a COCO results file.", THRESHOLDS_HELP)
    predict = command("predict", "Detect objects in images and videos, and draw them.", NMS_HELP)
    inspect = command("inspect", "Count and check a data set, and show what a detector will see.", OVERRIDES_HELP)
    importing = command("import", "Store an Ultralytics checkpoint, or a Darknet network, as a run.")
    export = command("export", "Write a run as one file that needs no yolojax: ONNX or StableHLO.", NMS_HELP)
    command("check", "Test whether this machine gives right answers, and time it. It needs no data or network.")
    config = command("config", "Show every key of a config or of a run, with its meaning.", OVERRIDES_HELP)
    config.add_argument("name", nargs="?", default="quick", metavar="NAME_FILE_OR_RUN", help="default: quick")
    command("list", "List the named configs, the experiments and the components.")

    for one in (train, sweep, inspect):
        one.add_argument(
            "--config",
            metavar="NAME_FILE_OR_RUN",
            help="the config; default: the workdir's, the experiment's, or quick",
        )
        one.add_argument("--data", action="append", help=DATA_HELP + "; repeatable" * (one is sweep))
    inspect.add_argument("--boxes", action="store_true", help="list every image's boxes")
    inspect.add_argument("--out", metavar="DIR", help="draw box sizes, anchors, collisions, batches and assignments")
    for one in (train, sweep):
        one.add_argument("--workdir", help="where to store it, or to resume it; default: a folder in runs/")
    train.add_argument("--dry-run", action="store_true", help="check the config and its components, and train nothing")
    train.add_argument("--profile", action="store_true", help="write a trace of some steps into the run's profile/")
    train.add_argument(
        "--distributed",
        nargs="?",
        const="",
        metavar="HOST:PORT,COUNT,INDEX",
        help="span several hosts; with no value, JAX finds them on a TPU slice or under Slurm",
    )

    sweep.add_argument("experiment", nargs="?", metavar="NAME_OR_FILE", help="a shipped experiment, or yours")
    sweep.add_argument(
        "--vary", type=axis, action="append", default=[], metavar="KEY=A,B", help="an arm for each value; repeatable"
    )
    sweep.add_argument(
        "--tune",
        type=axis,
        action="append",
        default=[],
        metavar="KEY=A,B|LOW..HIGH",
        help="give each arm its best value",
    )
    sweep.add_argument(
        "--trials", type=_count, metavar="N", help="search the tuned keys with N short trials for each arm, not a grid"
    )
    sweep.add_argument(
        "--seeds",
        type=_count,
        metavar="N",
        help="for each arm; default: the experiment's, or 10 on an accelerator or with --until, or 3",
    )
    sweep.add_argument("--folds", type=_count, metavar="K", help="cross-validate over the training split")
    sweep.add_argument(
        "--until", type=float, metavar="MARGIN", help="add seeds until each arm is better, worse or within this AP"
    )
    sweep.add_argument("--dry-run", action="store_true", help="check the arms, and estimate their time and disk")
    sweep.add_argument("--jobs", type=_count, metavar="N", help="run N trials side by side")
    sweep.add_argument(
        "--slurm", nargs="?", const="", action="append", metavar="OPTION=VALUE", help="submit a job array; repeatable"
    )

    compare.add_argument(
        "study", nargs="+", metavar="STUDY|RUN_OR_RESULTS.json", help="one study, or two or more models"
    )
    report.add_argument("study", metavar="RUN_OR_STUDY", help="the folder, which also gets the report")
    report.add_argument(
        "--columns",
        default=(),
        metavar="A,B",
        help="write a table for a paper, such as AP,AP50,parameters,flops,latency",
    )
    for one in (compare, report):
        one.add_argument(
            "--margin", type=float, help="the difference within which arms are equivalent; default: the sweep's --until"
        )
        one.add_argument(
            "--metric", default="AP", help="AP (the default), AP50, AP75, APs, VOC07, OKS_AP, accuracy, ..."
        )
        one.add_argument(
            "--baseline", metavar="ARM", help="the arm to compare with; default: the first that did not diverge"
        )
    for one in (train, sweep, report):
        one.add_argument("--wandb", metavar="ENTITY/PROJECT", help="send runs to Weights & Biases")
        one.add_argument("--wandb-models", action="store_true", help="send their last checkpoints too")

    importing.add_argument("network", metavar="MODEL.pt|NET.cfg", help="YOLOv8, YOLO11 or YOLO26; or YOLOv1 to v4")
    importing.add_argument("weights", nargs="?", metavar="NET.weights", help="with a .cfg")
    importing.add_argument("--image-size", metavar="SIDE|W,H", help="with a .pt; default: the size it was trained at")
    importing.add_argument("--names", metavar="FILE", help="with a .cfg: the classes, one on each line")
    importing.add_argument("--layers", type=_count, metavar="N", help="with a .cfg: the weights are its first N layers")
    importing.add_argument("--workdir", help="where to store it; default: a folder in runs/, named after the weights")
    export.add_argument("--out", required=True, metavar="FILE", help="a name that ends in .onnx or .stablehlo")
    export.add_argument("--batch-size", type=_count, default=1, metavar="N", help="images for each call (1)")

    export.add_argument("--float16", action="store_true", help="store the kernels in float16, which halves the file")
    predict.add_argument("--classes", metavar="A,B", help="keep only these classes")

    for one in (evaluate, predict, export):
        one.add_argument("--image-size", metavar="SIDE|W,H", help="the network's input; default: the run's")
        one.add_argument("run", metavar="RUN_OR_RESULTS.json" if one is evaluate else "RUN", help="the model")
    for one in (train, sweep, compare, report, evaluate, inspect, predict, export):
        one.add_argument("--trust-code", action="store_true", help="run the Python components that the run holds")
    for one in (evaluate, compare, report):
        one.add_argument("--data", action="append", help="the data to score on; default: the run's")
        one.add_argument("--split", metavar="NAME", help="the split to score on; default: the run's evaluation split")
    evaluate.add_argument(
        "--save-detections", nargs="?", const="detections.json", metavar="FILE", help="write COCO results"
    )
    predict.add_argument("inputs", nargs="+", metavar="IMAGE_FOLDER_OR_VIDEO", help="what to detect in")
    predict.add_argument(
        "--out", metavar="DIR", help="the folder for drawn images; default: predictions, or none with --json"
    )
    predict.add_argument(
        "--precision", choices=("float32", "bfloat16"), help="the network's precision; default: the run's"
    )
    for one in (predict, export):
        one.add_argument("--score", type=float, default=SCORE, help="the lowest score to keep (%(default)s)")
        one.add_argument("--iou", type=float, default=IOU, help="the overlap above which NMS suppresses (%(default)s)")
        one.add_argument(
            "--max-detections", type=_count, metavar="N", help="the most for each image; default: what it needs"
        )
    return parser
