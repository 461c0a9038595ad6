"""Parts of images as samples of their own: crops of one object, and tiles for small objects."""
