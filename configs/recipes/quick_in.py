"""recipes/quick with instance normalisation alone."""

_base_ = "quick.py"
model = dict(plugins=dict(ams=dict(structure="in", in_attention="none")))
