"""Users' files as Arrow: ids, values and feature transforms."""
