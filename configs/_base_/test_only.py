# The config of `ams test MODEL`, which takes the model from the file.
_base_ = ["datasets/default_loaders.py", "default_runtime.py"]
