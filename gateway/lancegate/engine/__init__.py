"""Every call to Lance and to storage. It knows nothing of users, and only the door may import it."""

import os

# Lance plans recursively on its own threads, whose default 2 MiB stack overflows, ending the process, on
# expressions well inside our operator limit. Rust reads this once, so it must be set before Lance loads.
os.environ.setdefault("RUST_MIN_STACK", str(64 * 2**20))
os.environ.setdefault("LANCE_LOG", "error")
