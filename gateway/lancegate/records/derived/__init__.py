"""Models, and what is known of the freshness of computed columns."""
