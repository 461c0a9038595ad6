"""Readers of other tools' networks and weights. Each gives a backbone by name, and arrays by our names."""
