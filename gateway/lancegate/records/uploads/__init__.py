"""Files that wait to be imported. Each set belongs to its uploader, and expires."""
