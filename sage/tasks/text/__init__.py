"""Tasks on sentences and on pairs of them."""
