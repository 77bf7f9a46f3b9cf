"""Files that wait under the home to be imported. Each set belongs to its uploader, and expires."""
