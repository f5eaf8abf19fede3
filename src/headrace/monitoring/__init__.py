"""Seeing runs from outside: logs, alerts, traces and metrics. None of it needs the run store."""
