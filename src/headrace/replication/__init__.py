"""Keeps a database in step with another, and checks that it is. It knows no connector by name."""
