"""What the database keeps for write-audit-publish."""
