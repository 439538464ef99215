"""Protocol-1 with CASA after IN and CASA after GW."""

_base_ = "../../ams_protocol1.py"
model = dict(plugins=dict(ams=dict(in_attention="casa", gw_attention="casa")))
