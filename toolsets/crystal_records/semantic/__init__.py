"""Search by meaning. Only `embedder` may be imported without the `semantic` extra."""
