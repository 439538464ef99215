"""Protocol-1 with IN then GW, without attention."""

_base_ = "../../ams_protocol1.py"
model = dict(plugins=dict(ams=dict(in_attention="none", gw_attention="none")))
