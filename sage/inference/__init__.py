"""Layer-wise vectors, for stored nodes and unseen ones."""
