"""Protocol-1 with structure (d), IN x + GW(IN x), without attention."""

_base_ = "../../ams_protocol1.py"
model = dict(plugins=dict(ams=dict(structure="in+in_gw", in_attention="none", gw_attention="none")))
