"""recipes/best_quick without AMS."""

_base_ = "best_quick.py"
model = dict(plugins=dict(ams=None))
