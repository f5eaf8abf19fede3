"""Races Headrace against other tools, as whole processes. `make bench` runs it."""
