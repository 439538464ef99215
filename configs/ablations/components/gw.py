"""Protocol-1 with group whitening (GW) alone."""

_base_ = "../../ams_protocol1.py"
model = dict(plugins=dict(ams=dict(structure="gw", gw_attention="none")))
