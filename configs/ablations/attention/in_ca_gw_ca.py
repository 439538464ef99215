"""Protocol-1 with CA after IN and CA after GW."""

_base_ = "../../ams_protocol1.py"
model = dict(plugins=dict(ams=dict(in_attention="ca", gw_attention="ca")))
