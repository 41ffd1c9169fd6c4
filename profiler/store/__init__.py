"""The run folder: its layout, its records, and reading them back. See docs/run-format.md."""
