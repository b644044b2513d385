"""Calls of subgraphs, and variables."""
