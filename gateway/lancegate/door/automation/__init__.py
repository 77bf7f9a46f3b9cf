"""Jobs, schedules, triggers and webhooks: the operations, under a caller's rights."""
