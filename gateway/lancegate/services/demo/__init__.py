"""The demo: openly licensed photographs, videos made from them, and films. Its packages are the extra ``demo``."""
