import subprocess
import sys
from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_even_inside_functions():
    graph = grimp.build_graph("lancegate", "lancegate_console", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 100  # a cycle raises, and is named


def test_commands_start_without_django_lance_or_arrow():
    code = "import sys, lancegate.site.cli; print({'django', 'lance', 'datafusion', 'pyarrow'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
