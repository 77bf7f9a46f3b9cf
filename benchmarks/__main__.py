"""``make bench`` runs every benchmark, and ``make bench ARGS=blobs`` some. Each is a module with ``run(folder)``."""

import importlib
import os
import pkgutil
import platform
import sys
import tempfile
from pathlib import Path

known = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.name[0] != "_"]
if unknown := set(sys.argv[1:]) - set(known):
    sys.exit(f"There is no benchmark {unknown.pop()!r}. There are: {', '.join(known)}.")

print(
    f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}"
)
for name in sys.argv[1:] or known:
    print(f"\n## {name}", flush=True)
    with tempfile.TemporaryDirectory(prefix="lancegate-bench-") as folder:
        importlib.import_module(f"benchmarks.{name}").run(Path(folder))
