"""Django's apps: what the database holds, and the plain operations on it."""
