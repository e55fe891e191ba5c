"""Sage and its peers, in turns, on the same work. Run `python -m bench.speed --help`."""
