"""Jobs, schedules, triggers and webhooks, under a caller's rights."""
