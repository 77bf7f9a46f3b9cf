"""What rules need to remember of tables. It goes by their ids, with no foreign key, and so outlives a detach."""
