"""What jobs can do. A module here lists its ``kinds``; ``base`` says what a kind is."""
