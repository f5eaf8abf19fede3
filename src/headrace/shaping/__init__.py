"""Steps that change how many rows a table has, or that need all of them."""
