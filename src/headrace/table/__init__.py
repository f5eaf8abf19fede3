"""Tables: plans that yield Arrow batches, their types, and the transforms on them."""
