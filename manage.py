#!/usr/bin/env python
"""Django's commands for developers, such as ``makemigrations``. They use the checkout's own home."""

import os
import sys
from pathlib import Path

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("LANCEGATE_HOME", str(Path(__file__).with_name(".lancegate")))
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "lancegate.site.settings")
    execute_from_command_line(sys.argv)
