"""Protocol-1 without AMS."""

_base_ = "../../ams_protocol1.py"
model = dict(plugins=dict(ams=None))
