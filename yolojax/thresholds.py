"""The default thresholds for detections that a person will look at. Scoring has its own, in the `eval` keys."""

SCORE = 0.25
IOU = 0.45
MAX_DETECTIONS = 300  # Where nothing is known of the data.
COCO_LIMIT, COCO_LANDMARK_LIMIT = 100, 20  # Of the detections of one class that COCO scores in an image.
ENOUGH_OBJECTS, ENOUGH_IMAGES = 20, 5  # To judge a class by.
NEGLIGIBLE_AP50 = 0.02  # A detector below this has learnt almost nothing.


def room_for(objects: int) -> int:
    """A limit on detections that leaves each of an image's objects three, in round hundreds."""
    return max(MAX_DETECTIONS, -(-3 * objects // 100) * 100)
