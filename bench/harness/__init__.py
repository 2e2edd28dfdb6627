"""Starts daemons and workloads, and turns what they print into a table."""
