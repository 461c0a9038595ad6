"""The built-in data set, which is drawn and needs no files."""
