"""From every slot's box and scores to an image's detections. Each way is exact, jittable, batched and of fixed size.

Candidates are (slot, class) pairs, and classes never suppress each other. Columns of `boxes` after the fourth, such as
landmarks, are carried along.
"""

from yolojax.nms.felzenszwalb import felzenszwalb_nms
from yolojax.nms.greedy import nms
from yolojax.nms.kept import Kept, best_pair, best_pairs
from yolojax.nms.soft import soft_nms
from yolojax.nms.suppressions import Suppression

__all__ = ["Kept", "Suppression", "best_pair", "best_pairs", "felzenszwalb_nms", "nms", "soft_nms"]
