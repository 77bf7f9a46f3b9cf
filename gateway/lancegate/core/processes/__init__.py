"""What threads and processes need to share a machine: locks, places, deadlines and signals of change."""
