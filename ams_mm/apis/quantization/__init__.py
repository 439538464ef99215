"""Reduced precision in exported graphs: int8 convolutions, int8 linear layers, and a float16 simulation."""
