"""recipes/quick without AMS."""

_base_ = "quick.py"
model = dict(plugins=dict(ams=None))
