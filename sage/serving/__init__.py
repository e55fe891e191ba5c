"""The HTTP app and its page."""
