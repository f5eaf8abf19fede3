"""Users' own connectors: one small class, made to keep the whole contract."""
