"""Use cases that take several steps. The entrances and the console only call these, or the door."""
