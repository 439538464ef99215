"""Protocol-2: the training splits of the other three large sets, tested on CUHK03."""

_base_ = "../_base_/paper.py"
data = dict(sources=["market1501", "dukemtmc", "msmt17"], targets=["cuhk03"])
