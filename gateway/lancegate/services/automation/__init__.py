"""Jobs, schedules, triggers and webhooks: the use cases of several steps."""
