"""Large graphs, clusters and faults: `python -m bench.scale`."""
