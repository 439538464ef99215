"""Protocol-2: the training splits of the other three large sets, tested on MSMT17."""

_base_ = "../_base_/paper.py"
data = dict(sources=["market1501", "dukemtmc", "cuhk03"], targets=["msmt17"])
