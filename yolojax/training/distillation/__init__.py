"""`train.method=distill`: training a small detector from the features and the detections of a finished run."""
