"""Protocol-2: the training splits of the other three large sets, tested on DukeMTMC-reID."""

_base_ = "../_base_/paper.py"
data = dict(sources=["market1501", "cuhk03", "msmt17"], targets=["dukemtmc"])
