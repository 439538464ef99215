"""Multi-camera tracking: detection, linking, stitching, and clustering into site-wide identities."""
