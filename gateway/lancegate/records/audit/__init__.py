"""The audit log: one durable record for every decision."""
