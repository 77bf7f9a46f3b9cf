"""Runs jobs, and the schedules, triggers and webhooks around them."""
