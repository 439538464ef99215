"""Protocol-1 with 64 whitening groups."""

_base_ = "../../ams_protocol1.py"
model = dict(plugins=dict(ams=dict(groups=64)))
