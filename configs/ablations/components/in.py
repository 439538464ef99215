"""Protocol-1 with instance normalisation (IN) alone."""

_base_ = "../../ams_protocol1.py"
model = dict(plugins=dict(ams=dict(structure="in", in_attention="none")))
