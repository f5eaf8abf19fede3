"""Databases. A dialect supplies its types, its bulk path and its SQL; the load is shared."""
