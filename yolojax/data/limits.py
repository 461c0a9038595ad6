"""What is refused as too large. Each limit is well above the public detection sets, and docs/data.md lists them."""

MOST_PIXELS = 500_000_000
MOST_BOXES = 32_768  # In one image.
MOST_CLASSES = 100_000
MOST_LANDMARKS = 1_000
MOST_FOLDERS = 200_000

LARGEST_LABEL_FILE = 32 * 2**20  # Of one image.
LARGEST_DESCRIPTION = 2 * 2**20  # A data.yaml, or a .data or .names file.
LARGEST_LIST = 2**30
LARGEST_JSON = 8 * 2**30
