"""Batches, signed links, uploads and thumbnails of blobs."""
