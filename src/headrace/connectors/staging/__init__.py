"""Loads in parts, which a later run can resume and a cluster can share."""
