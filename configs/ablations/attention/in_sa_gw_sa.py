"""Protocol-1 with SA after IN and SA after GW."""

_base_ = "../../ams_protocol1.py"
model = dict(plugins=dict(ams=dict(in_attention="sa", gw_attention="sa")))
