"""Jobs, schedules, triggers and webhooks: the console's pages."""
