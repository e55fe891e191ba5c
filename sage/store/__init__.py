"""The Parquet store, its mapped cache and published versions."""
