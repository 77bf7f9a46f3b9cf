"""Use cases with several steps. The API and the console are thin edges over these and the door."""
