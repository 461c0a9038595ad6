"""Every config key, declared once. docs/keys.md and `yolojax config` are generated from these declarations."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta

from yolojax.config.schema import Condition, Config, KeyScope, ModelTraits, declare, list_keys
from yolojax.config.validators import Rule
from yolojax.errors import InputError

NonNegativeInt = Annotated[int, Meta(ge=0, le=2**31 - 1)]
PositiveInt = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Dimension = Annotated[int, Meta(ge=1, le=8192)]
Count = Annotated[int, Meta(ge=1, le=65536)]
TileSide = Annotated[int, Meta(ge=16, le=65536)]
UInt16 = Annotated[int, Meta(ge=0, le=65535)]
NonNegativeFloat = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
PositiveFloat = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
SizeFactor = Annotated[float, Meta(ge=0.1, le=4)]
Text = Annotated[str, Meta(min_length=1)]
ComponentSpec = Annotated[str, Meta(min_length=1, title="component")]  # components.py parses it.
Auto = Literal["auto"]
AnchorList = Annotated[tuple[tuple[PositiveFloat, PositiveFloat], ...], Meta(min_length=1)]
AnchorRequest = (
    Annotated[int, Meta(ge=1, le=256)]
    | Annotated[str, Meta(pattern="^picked:[1-9]$")]
    | AnchorList
    | Annotated[tuple[AnchorList, ...], Meta(min_length=1)]
)

INCREASING = Rule("increasing strides, such as (8, 16, 32)", lambda items: items == sorted(set(items)))
BLACK_AND_WHITE = Rule(
    "the 16-bit values of black and of white, such as (7000, 9000)",
    lambda items: len(items) == 2 and items[0] <= items[1],
)
REGULAR_EXPRESSION = Rule("a regular expression", lambda items: re.compile(items[0]))
ANCHOR_FORMS = Rule("none, a count to fit, picked:1 to picked:9, or widths and heights, such as ((16, 24), (64, 48))")


def _is_set(key: str) -> Condition:
    return lambda config, _: config[key]


def _is_not_one_of(key: str, *built_in_names: str) -> Condition:
    """Holds for any user's component at `key` too, since that may read anything."""
    return lambda config, _: config[key].partition("(")[0].strip() not in built_in_names


def _require_both(first: Condition, second: Condition) -> Condition:
    return lambda config, traits: first(config, traits) and second(config, traits)


def _is_grid_model(config: RequestedConfig, _: ModelTraits) -> bool:
    return not config.windows.side


def _has_box_outputs(_: RequestedConfig, traits: ModelTraits) -> bool:
    return traits.has_box_outputs


@dataclass(frozen=True, kw_only=True)
class WindowsConfig:
    side: Annotated[int, Meta(ge=4, le=512)] | None = declare(
        None,
        "With a side, the detector is a sliding window, and each window is resampled to that many pixels.",
        see="methods.md#sliding-windows",
    )
    widths: Annotated[tuple[Dimension, ...], Meta(min_length=1, max_length=16)] = declare(
        (16, 32, 48), "The channels of the window classifier's convolutions.", read_if=_is_set("windows.side")
    )
    hidden: Count = declare(64, "The units of the window classifier's dense layer.", read_if=_is_set("windows.side"))
    drawn: Annotated[int, Meta(ge=2, le=65536)] = declare(
        128, "The windows of each image that a step learns from.", read_if=_is_set("windows.side")
    )
    convolutional: bool = declare(
        True,
        "Whether sliding windows share one pass over the image.",
        KeyScope.INFERENCE,
        read_if=_is_set("windows.side"),
    )


@dataclass(frozen=True, kw_only=True)
class LossConfig:
    box_gain: NonNegativeFloat = declare(2.5, "The weight of the box loss.", read_if=_has_box_outputs)
    l1_gain: NonNegativeFloat = declare(
        0,
        "The weight of YOLO26's further box loss: the mean distance of the four sides, as a share of the input.",
        read_if=_has_box_outputs,
    )
    parameterization_gain: NonNegativeFloat = declare(
        0.5,
        "The weight of a parameterization's own loss, such as that of `dfl`.",
        read_if=lambda _, traits: traits.has_own_loss,
    )
    objectness_gain: NonNegativeFloat = declare(1, "The weight of the objectness loss.", read_if=_is_set("objectness"))
    class_gain: NonNegativeFloat = declare(1, "The weight of the class loss.")
    landmark_gain: NonNegativeFloat = declare(2, "The weight of the landmarks' loss.", read_if=_is_set("landmarks"))
    background_gain: NonNegativeFloat = declare(1, "The weight of background slots, beside that of positives.")
    small_box_gain: NonNegativeFloat = declare(
        0, "With 1, a box's loss counts 2 − its share of the image, as in Darknet.", read_if=_has_box_outputs
    )
    objectness_target: Literal["quality", "iou", "one"] = declare(
        "quality",
        "What a positive's objectness aims at: the assigner's `quality`, its box's `iou`, or `one`. With"
        " `objectness=false`, class scores use this key.",
    )
    class_target: Literal["quality", "iou", "one"] = declare(
        "one",
        "With `objectness=true`, what a positive's class score aims at: `quality`, `iou` or `one`.",
        read_if=_is_set("objectness"),
    )
    divide_by: Literal["positives", "images"] = declare(
        "positives",
        "Whether the loss is divided by the weight of the batch's `positives`, or by its number of `images`.",
    )
    one_to_many: tuple[Fraction, Fraction] | None = declare(
        None,
        "Adds a second head under task-aligned assignment, which detects unless `nms=none`. The values are its share of"
        " the loss at the first and at the last step, such as `0.8,0.1`.",
        see="family.md#without-nms",
    )
    extra: ComponentSpec | None = declare(None, "A further term of the loss, from your own file.", see="extending.md")


@dataclass(frozen=True, kw_only=True)
class DataConfig:
    train_split: Text | None = declare(
        None, "The split to train on. By default it is the usual one.", see="data.md#splits"
    )
    crops: bool = declare(
        False, "Whether to train and score on crops that hold one object or none.", see="methods.md#localization"
    )
    eval_split: Text | None = declare(
        None, "The split to score on. By default it is the usual one.", KeyScope.INFERENCE, see="data.md#splits"
    )
    group: Text | None = declare(
        "auto",
        "Which images stay together in a split, and count once in an interval. `auto` finds video frames by their file"
        " names, a regular expression joins the names with the same match, and `none` joins nothing.",
        KeyScope.INFERENCE,
        see="data.md#groups",
        rule=REGULAR_EXPRESSION,
    )
    source: Text = declare(
        "streets",
        "The same as `--data`. A run is tied to its images and labels, and not to their folder.",
        KeyScope.NOTHING,
    )
    tune_split: Text | None = declare(
        None, "The split on which a sweep chooses tuned values.", KeyScope.NOTHING, see="studies.md#tuning"
    )
    skip_bad: bool = declare(
        False, "Whether to leave out the images of bad files.", KeyScope.NOTHING, see="data.md#bad-files"
    )
    workers: Annotated[int, Meta(ge=0, le=256)] | None = declare(
        None,
        "The threads that load batches. By default there is one for each core that the process may use.",
        KeyScope.NOTHING,
    )


@dataclass(frozen=True, kw_only=True)
class AugmentConfig:
    flip: Fraction | None = declare(
        None,
        "The chance of a left-right flip, such as 0.5. By default there are no flips, since a mirror can turn one class"
        " into another, and a resumed run keeps its recorded value.",
    )
    vertical_flip: Fraction = declare(0, "The chance of a top-bottom flip.")
    rotate: Annotated[float, Meta(ge=0, le=180)] = declare(
        0,
        "The most degrees to rotate by, either way. A box becomes the box around its rotated corners, which is"
        " loose about a round object.",
    )
    scale: Annotated[float, Meta(ge=0, le=10)] = declare(0.3, "Zooms by up to a factor of 1 + scale, in or out.")
    shift: Fraction = declare(0.1, "Moves the image by up to this share of each side.")
    brightness: Fraction = declare(0.2, "Multiplies the brightness by a factor within 1 ± this.")
    contrast: Fraction = declare(0.2, "Multiplies the contrast by a factor within 1 ± this.")
    saturation: Fraction = declare(0.3, "Multiplies the saturation by a factor within 1 ± this.")
    hue: Annotated[float, Meta(ge=0, le=0.5)] = declare(0.02, "Turns the hue by up to this share of the colour wheel.")
    mosaic: Fraction = declare(
        0,
        "The chance that four images share one. The other three are from the batches two, four and six steps later,"
        " so that each is decoded only once.",
    )
    mosaic_until: Fraction = declare(
        0.9,
        "The share of the steps after which there are no more mosaics.",
        read_if=lambda config, _: config.augment.mosaic and not config.train.caches_features,
    )
    mixup: Fraction = declare(
        0,
        "The chance that an image is blended about half and half with one of the next batch. It then has the"
        " objects of both.",
    )
    size_range: tuple[SizeFactor, SizeFactor] | None = declare(
        None,
        "The least and the greatest share of `image_size` to train at, such as `0.75,1.5`. A size is drawn every"
        " ten steps, from at most 16 that are multiples of 32 px. Scoring uses `image_size`.",
    )
    extra: ComponentSpec | None = declare(
        None, "A further augmentation, from your own file. It runs on the host.", see="extending.md"
    )


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    steps: PositiveInt | None = declare(
        800, "The length in steps. Overriding it clears `train.epochs`. In a file, set one of the two to `None`."
    )
    epochs: PositiveFloat | None = declare(
        None, "The length in passes over the training split. Overriding it clears `train.steps`."
    )
    batch_size: Count = declare(8, "The images of each step, over all devices and hosts.")
    accumulate: PositiveInt = declare(
        1,
        "Splits the batch into this many micro-batches, to fit less memory. The loss is still normalised over the"
        " whole batch. BatchNorm, the draw of sliding windows and the balance of two heads see one micro-batch.",
    )
    optimizer: ComponentSpec = declare(
        "muon",
        "`muon` (on convolution kernels, with Adam on the rest), `adamw`, `sgd` (with Nesterov momentum), or your own.",
        see="extending.md",
    )
    learning_rate: PositiveFloat = declare(
        0.01, "The peak rate. Muon's updates are scaled to Adam's size, so one rate serves both."
    )
    backbone_rate: PositiveFloat = declare(
        1,
        "The backbone's share of the learning rate.",
        read_if=_require_both(_is_grid_model, lambda config, _: not config.train.freezes_backbone),
    )
    layer_decay: Annotated[float, Meta(gt=0, le=1)] = declare(
        1,
        "In DINO or MobileNet, each block's rate is this share of the next one's. DINO's embedding precedes the first.",
        read_if=_require_both(_is_grid_model, lambda config, _: not config.train.freezes_backbone),
    )
    inherit_neck: bool = declare(
        True,
        "Whether `backbone=run:RUN` brings its neck too, where it fits.",
        read_if=lambda _, traits: traits.inherits_neck,
    )
    frozen: tuple[Text, ...] | None = declare(
        None,
        "Pretrained parts to freeze, with their BatchNorm statistics, such as `backbone` or"
        " `backbone.stem,backbone.stages.0`.",
    )
    cached_views: Annotated[int, Meta(ge=1, le=10**8)] | None = declare(
        None,
        "With a frozen backbone, training sees only this many augmented views, rounded up to whole passes over the"
        " images, and the backbone's features of each are computed once and cached. With `none`, every view is new.",
        read_if=lambda config, _: config.train.freezes_backbone,
        see="pretrained.md#the-feature-cache",
    )
    view_pool: Annotated[int, Meta(ge=1, le=1000)] | None = declare(
        None,
        "Each seed draws its `train.cached_views` from a pool of this many times as many, so that a study's intervals"
        " cover that choice. By default it is 2, and a resumed run keeps its recorded value.",
        read_if=lambda config, _: config.train.caches_features,
        see="pretrained.md#the-feature-cache",
    )
    warmup: Fraction = declare(0.05, "The share of the steps over which the rate rises.")
    schedule: ComponentSpec = declare(
        "linear", "How the rate then falls: `linear`, `cosine`, in `steps`, or your own way.", see="extending.md"
    )
    final_rate: Fraction = declare(
        0.01,
        "The share of the peak at which `linear` and `cosine` end.",
        read_if=_is_not_one_of("train.schedule", "steps"),
    )
    milestones: Annotated[tuple[Fraction, ...], Meta(min_length=1, max_length=16)] = declare(
        (0.8, 0.9),
        "The shares of the run at which `steps` divides the rate by 10.",
        read_if=_is_not_one_of("train.schedule", "linear", "cosine"),
    )
    momentum: Fraction = declare(
        0.9, "The momentum of `sgd`.", read_if=_is_not_one_of("train.optimizer", "muon", "adamw")
    )
    weight_decay: NonNegativeFloat | None = declare(
        None, "The decay of all kernels, times the learning rate. By default it is 0.05, or 0.0005 with `sgd`."
    )
    clip_norm: PositiveFloat = declare(10, "The gradient's largest norm.")
    average_decay: Fraction = declare(
        0.999,
        "The decay of the weights' EMA, which evaluation and prediction use. It starts lower, as (1 + step) / (10 +"
        " step).",
    )
    precision: Literal["auto", "float32", "bfloat16"] = declare(
        "auto",
        "The network's precision: `float32`, `bfloat16`, or `auto`, which is bfloat16 on accelerators. A run keeps"
        " its choice. Weights, the output layer and all box arithmetic are float32.",
    )
    method: ComponentSpec | None = declare(
        None,
        "`distill(teacher='RUN')`, which [learns from another run](pretrained.md#distillation), or a training method"
        " from your own file.",
        see="extending.md#training-methods",
    )
    callback: ComponentSpec | None = declare(
        None,
        "A callback from your own file, which may add to the logged rows or edit the training state.",
        see="extending.md",
    )
    steps_per_dispatch: Annotated[int, Meta(ge=1, le=10)] | None = declare(
        None,
        "1, 2, 5 or 10. By default it is 10 for a small network on an accelerator, and otherwise 1. Like the device,"
        " it can change the rounding.",
        KeyScope.NOTHING,
    )
    runs_per_program: Annotated[int, Meta(ge=1, le=1024)] | Auto = declare(
        "auto",
        "How many runs of a sweep one compiled program trains. With `auto` it follows an accelerator's memory, and is 1"
        " on a CPU. It changes the rounding, so a run keeps its number.",
        KeyScope.NOTHING,
        see="hardware.md#several-runs-in-one-program",
    )
    log_every: PositiveInt = declare(20, "The steps between rows of `metrics.jsonl`.", KeyScope.NOTHING)
    eval_every: NonNegativeInt = declare(
        400, "The steps between evaluations. With 0, only the last step has one.", KeyScope.NOTHING
    )
    checkpoint_every: NonNegativeInt = declare(
        200, "The steps between checkpoints. With 0, only the last step has one.", KeyScope.NOTHING
    )

    def __post_init__(self) -> None:
        if (self.steps is None) == (self.epochs is None):
            raise InputError("Give one of train.steps and train.epochs, and set the other to none.")

    @property
    def freezes_backbone(self) -> bool:
        return "backbone" in (self.frozen or ())

    @property
    def caches_features(self) -> bool:
        return bool(self.cached_views) and self.freezes_backbone


@dataclass(frozen=True, kw_only=True)
class EvalConfig:
    score: Fraction = declare(0.001, "The lowest score that is kept.", KeyScope.INFERENCE)
    iou: Fraction = declare(
        0.6,
        "The overlap above which NMS suppresses.",
        KeyScope.INFERENCE,
        read_if=_is_not_one_of("nms", "soft", "best", "none"),
    )
    sigma: PositiveFloat = declare(
        0.5,
        "The σ of `nms=soft`.",
        KeyScope.INFERENCE,
        read_if=_is_not_one_of("nms", "greedy", "soft_linear", "felzenszwalb", "best", "none"),
    )
    max_detections: Annotated[int, Meta(ge=1, le=1_000_000)] | None = declare(
        None,
        "The most detections in each image. By default it follows the data.",
        KeyScope.INFERENCE,
        read_if=_is_not_one_of("nms", "best"),
        see="data.md#limits-on-detections",
    )
    metric: ComponentSpec | None = declare(
        None, "A further metric, from your own file.", KeyScope.INFERENCE, see="extending.md"
    )
    batch_size: Count = declare(8, "The images of each forward pass when scoring or predicting.", KeyScope.NOTHING)


@dataclass(frozen=True, kw_only=True)
class RequestedConfig(Config):
    """A validated config as the user gave it. `auto` and some `None`s are left to the data and the hardware."""

    seed: NonNegativeInt = declare(0, "Decides the first weights, the batches and the fitted anchors.")
    init: Text | None = declare(
        None,
        "A finished run to start from: a directory, `hf:OWNER/NAME/FILE.pt` or `wandb:ENTITY/PROJECT/NAME:ALIAS`. All"
        " of its weights that fit are taken, and class outputs are matched by name.",
        see="pretrained.md#starting-from-a-run",
    )
    image_size: tuple[Dimension, Dimension] | Auto = declare(
        288,
        "The network's input: a side, or (width, height). It must be a multiple of the largest stride. With `auto`,"
        " as in `quick` and `finetune`, it suits the training images, and the parameterization reaches their boxes.",
        see="data.md#input-size-and-tiles",
    )
    auto_side: Annotated[int, Meta(ge=32, le=8192)] = declare(
        288,
        "With `image_size=auto`, the input has at most the pixels of a square of this side, before `auto_zoom`.",
        read_if=lambda *_: False,  # What it decides is recorded as `image_size` and `tile`.
    )
    auto_zoom: Annotated[float, Meta(ge=1, le=4)] = declare(
        1,
        "With `image_size=auto`, small objects enlarge the input's sides by up to this factor beyond `auto_side`.",
        read_if=lambda *_: False,
    )
    tile: tuple[TileSide, TileSide] | Auto | None = declare(
        "auto",
        "The size, in an image's own pixels, of the overlapping tiles that are trained and detected on, or `none`."
        " With `auto`, and `image_size=auto`, images are tiled if their objects would otherwise be too small.",
        see="data.md#input-size-and-tiles",
    )
    resize: Literal["letterbox", "letterbox_bilinear", "stretch"] = declare(
        "letterbox",
        "How an image is fitted to the input. `letterbox` averages pixels to shrink it. `letterbox_bilinear` samples"
        " them as Ultralytics does, and `stretch` fills the input as Darknet does.",
    )
    pixel_range: tuple[UInt16, UInt16] | None = declare(
        None,
        "The 16-bit values that become black and white, such as `7000,9000`. By default the training images decide.",
        read_if=lambda _, traits: traits.has_deep_pixels,
        see="data.md#how-files-are-read",
        rule=BLACK_AND_WHITE,
    )
    backbone: ComponentSpec = declare(
        "plain",
        "The network's backbone. It may be pretrained, as `hf:NAME`, `timm:NAME` or `run:RUN`.",
        read_if=_is_grid_model,
        see="family.md#network-parts",
    )
    neck: ComponentSpec = declare(
        "top_down",
        "What joins the backbone's levels, such as an FPN or a PAN.",
        read_if=_is_grid_model,
        see="family.md#network-parts",
    )
    head: ComponentSpec = declare(
        "coupled",
        "What turns each level's features into outputs.",
        read_if=_is_grid_model,
        see="family.md#network-parts",
    )
    neck_width: Dimension = declare(
        48,
        "The channels of the `top_down` neck, and of the `adapter` from stride 16 on.",
        read_if=_require_both(_is_grid_model, _is_not_one_of("neck", "none", "passthrough", "pyramid", "pan")),
    )
    head_depth: Annotated[int, Meta(ge=0, le=64)] = declare(
        1,
        "The number of 3×3 convolutions in each head.",
        read_if=_require_both(_is_grid_model, lambda _, traits: not traits.classes_per_cell),
    )
    norm_epsilon: Annotated[float, Meta(ge=1e-12, le=1)] = declare(
        1e-5, "What BatchNorm adds to the variance. Ultralytics uses 0.001.", read_if=_is_grid_model
    )
    strides: Annotated[tuple[PositiveInt, ...], Meta(min_length=1)] = declare(
        (8,),
        "The levels that predict, such as `8,16,32`. A level beyond the backbone's coarsest, such as 64, is added"
        " to it.",
        rule=INCREASING,
    )
    grid: tuple[Dimension, Dimension] | None = declare(
        None,
        "One level of S×S cells, or (columns, rows), resampled from the finest of `strides`. The image size stays"
        " as it is.",
        read_if=_is_grid_model,
    )
    anchors: AnchorRequest | None = declare(
        None,
        "`none`, a number to fit, `picked:K`, (width, height) pairs in input pixels, or a tuple of pairs for each"
        " level.",
        see="detection.md#slots-and-anchors",
        rule=ANCHOR_FORMS,
    )
    prior_size: PositiveFloat = declare(
        40,
        "With `anchors=none`, the side of the one square prior at the finest level. It grows with the stride.",
        read_if=lambda config, _: config.anchors is None,
    )
    parameterization: ComponentSpec = declare("ltrb", "How outputs become a box.", see="detection.md#parameterizations")
    assigner: ComponentSpec = declare("task_aligned", "Which slots learn which object.", see="detection.md#assigners")
    box_loss: ComponentSpec = declare(
        "giou", "How wrong a box is.", read_if=_has_box_outputs, see="detection.md#losses"
    )
    class_loss: ComponentSpec = declare(
        "bce",
        "How wrong the class scores are: `bce`, `focal` or `varifocal`. The last two need `class_score=sigmoid`.",
        see="detection.md#losses",
    )
    objectness: bool = declare(False, "Whether a slot has an objectness output. Its score is then objectness × class.")
    objectness_score: Literal["sigmoid", "squared_sigmoid", "linear"] = declare(
        "sigmoid",
        "`sigmoid`, trained by cross-entropy, or `squared_sigmoid` or `linear`, trained by squared error.",
        read_if=_is_set("objectness"),
    )
    class_score: Literal["sigmoid", "squared_sigmoid", "linear", "softmax"] = declare(
        "sigmoid",
        "`sigmoid`, trained by `class_loss`; `softmax`; or `squared_sigmoid` or `linear`, trained by squared error.",
    )
    landmarks: bool = declare(False, "Whether each object's landmarks are learnt too.", see="methods.md#landmarks")
    warp_on: Literal["auto", "host", "device"] = declare(
        "auto",
        "Where pixels are augmented: on the `host`, or on the `device`, which then holds the training images."
        " `auto` is the device on one host's accelerators, if the images fit in 2 GiB. The two differ by rounding,"
        " so a run keeps its choice.",
    )
    nms: ComponentSpec = declare(
        "greedy", "How overlapping detections are suppressed.", KeyScope.INFERENCE, see="detection.md#nms"
    )
    cache_gigabytes: NonNegativeFloat = declare(
        10,
        "The most that cached features and tiles take on the disk, over all runs. What does not fit is computed again,"
        " and with 0 nothing is stored.",
        KeyScope.NOTHING,
        see="pretrained.md#the-feature-cache",
    )
    deterministic: bool = declare(
        True,
        "With `false`, a GPU may be faster, and a resume is no longer exact.",
        KeyScope.NOTHING,
        see="hardware.md#a-gpu-box",
    )
    trust_code: bool = declare(
        False,
        "The same as `--trust-code`: whether to run the Python components that a stored run or study holds.",
        KeyScope.NOTHING,
    )
    windows: WindowsConfig = WindowsConfig()
    loss: LossConfig = LossConfig()
    data: DataConfig = DataConfig()
    augment: AugmentConfig = AugmentConfig()
    train: TrainConfig = TrainConfig()
    eval: EvalConfig = EvalConfig()


KEYS = list_keys(RequestedConfig)
COMPONENT_KEYS = tuple(name for name, key in KEYS.items() if ComponentSpec in key.types)


def validate_setting(name: str, value: Any) -> Any:
    """Returns the canonical form of `value` for the dotted key `name`, or raises InputError."""
    return RequestedConfig.validate_setting(name, value)


def filter_by_scope[Value](settings: Mapping[str, Value], *scopes: KeyScope) -> dict[str, Value]:
    return {name: value for name, value in settings.items() if KEYS[name].scope in scopes}
