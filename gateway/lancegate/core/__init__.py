"""The vocabulary that every layer shares: errors, names, actions, callers and filter text."""
