"""yolojax's modules, loss and NMS in a Flax loop of your own, with no config: python examples/own_loop.py"""

import optax
from flax import nnx

import yolojax
from yolojax.data.augment import Augmentation
from yolojax.data.batches import Batches
from yolojax.data.canvas import Canvas
from yolojax.detection import assigners, box_losses, loss, outputs, parameterizations, slots
from yolojax.networks import backbones, heads, necks

SIZE, GRID, STRIDE = (160, 120), (20, 15), 8

streets = yolojax.data.sources.open_dataset("streets")
batches = Batches(streets.readers["train"]().samples[:8], Canvas(SIZE), 8, Augmentation(), seed=0)
grid = slots.make_slots(SIZE, [slots.Level(GRID, anchors=((16, 16),))])
readout = outputs.Readout(parameterizations.LTRB(), classes=len(streets.classes))
criterion = loss.DetectionLoss(readout, assigners.TaskAligned(), box_losses.GIoU())

given = {"dtype": "float32", "rngs": nnx.Rngs(0)}
backbone = backbones.Plain(widths=(16, 32), **given)
neck = necks.FPN(place=necks.NeckPlace(channels={4: 16, 8: 32}, finest=STRIDE, width=32), **given)
head = heads.Coupled(place=heads.HeadPlace(GRID, 32, None, 1, readout.classes, readout.initial_bias(grid)[:1]), **given)
model = nnx.List([backbone, neck, head])
optimizer = nnx.Optimizer(model, optax.adam(0.01), wrt=nnx.Param)


def forward(model, images):
    backbone, neck, head = model
    return head(neck(backbone(images / 255))[STRIDE])


@nnx.jit
def train_step(model, optimizer, images, objects):
    optimizer.update(model, nnx.grad(lambda model: criterion(forward(model, images), grid, objects))(model))


for step in range(200):
    train_step(model, optimizer, *batches.at(step))

model.eval()
predictions = readout.read(forward(model, batches.at(0).images), grid)
kept = yolojax.nms.nms(predictions.boxes, predictions.scores)
print(f"Found {kept.valid.sum()} objects, where there are {batches.at(0).objects.valid.sum()}.")
