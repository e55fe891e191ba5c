"""Types, protocols and plumbing that every layer shares."""
