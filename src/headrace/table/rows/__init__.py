"""Rows as Python objects, and the steps that run a user's function on them."""
