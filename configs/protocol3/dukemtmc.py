"""Protocol-3: all of the other three large sets, tested on DukeMTMC-reID."""

_base_ = "../protocol2/dukemtmc.py"
train_dataloader = dict(dataset=dict(use="all"))
