"""Keyed documents: the `store` step, and the places that keep them."""
