"""Devices, hosts, compilation, memory allocation and CPU affinity."""
