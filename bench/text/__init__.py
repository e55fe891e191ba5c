"""Quality and speed of the tasks on text: `python -m bench.text`."""
