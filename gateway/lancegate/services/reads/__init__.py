"""Searches for the console, the API and agents, and the jobs that only read."""
