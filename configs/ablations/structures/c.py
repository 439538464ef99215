"""Protocol-1 with structure (c), IN x + GW x, without attention."""

_base_ = "../../ams_protocol1.py"
model = dict(plugins=dict(ams=dict(structure="in+gw", in_attention="none", gw_attention="none")))
