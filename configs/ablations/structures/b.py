"""Protocol-1 with structure (b), IN(GW x), without attention."""

_base_ = "../../ams_protocol1.py"
model = dict(plugins=dict(ams=dict(structure="gw_in", in_attention="none", gw_attention="none")))
