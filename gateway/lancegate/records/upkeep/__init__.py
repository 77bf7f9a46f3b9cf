"""What is known of each table's health, and where autopilot is on."""
