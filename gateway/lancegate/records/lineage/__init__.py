"""What access rules need to remember about tables. Rows hold table ids with no foreign key, to outlive a detach."""
