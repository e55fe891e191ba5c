"""How well Sage recommends, scored outside Sage, beside tuned baselines. Run `python -m bench.quality`."""
