"""One module a task: its batches, loss, validation and export."""
