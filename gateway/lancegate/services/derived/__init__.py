"""Manages models, and runs the jobs that fill computed columns, refresh views and sync folders."""
