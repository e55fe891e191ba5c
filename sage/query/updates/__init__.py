"""Changing a published model without training it: update, compact, roll back and erase."""
