"""Generated pedestrians for the demo and the tests. Nothing here imports torch."""
