"""Steps, and the one interpreter that runs them. No I/O and no Arrow."""
