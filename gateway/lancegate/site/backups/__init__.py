"""Backups of the database, the secret key and the tables. Import it only once Django is loaded."""
