"""`yolojax check`: whether this machine gives right answers, and how fast it is."""
