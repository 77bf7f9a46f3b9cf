"""The pages of the manual, and a reader who follows one."""

import io
import os
import re
import subprocess
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

from tests.support.server import LANCEGATE, clean_environment

PROJECT = Path(__file__).parents[2]
DOCS = PROJECT / "docs"
PAGES = sorted([*PROJECT.glob("*.md"), *DOCS.rglob("*.md")])
BLOCK = re.compile(r"^(<!-- not run: .*?-->\n)?```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def blocks(page):
    """Each fenced block's language and text, except those under a ``<!-- not run: why -->`` comment."""
    return [(language, text) for not_run, language, text in BLOCK.findall(page.read_text()) if not not_run]


class Reader:
    """Runs ``sh`` and ``python`` blocks as if in one terminal. A ``text`` block is what the block before it printed.

    ``placeholders`` maps what the page shows to what the reader would type instead.
    """

    def __init__(self, server, placeholders=None):
        self.folder, self.names, self.printed = server.folder, {}, None
        self.environment = clean_environment(S3_TIMEOUT_SECONDS=60) | {"no_proxy": "127.0.0.1"}
        self.placeholders = {
            "source .venv/bin/activate": f'PATH="{LANCEGATE.parent}:$PATH"',
            "http://127.0.0.1:8400": server.url,
            "grpc://127.0.0.1:8401": f"grpc://127.0.0.1:{server.port + 1}",
            "ADMIN_KEY": server.admin.key,
            **(placeholders or {}),
        }

    def follow(self, steps):
        for language, text in steps:
            for shown, typed in self.placeholders.items():
                text = text.replace(shown, typed)
            if language == "text":
                assert self.printed == text, f"The page shows:\n{text}\nbut the code printed:\n{self.printed}"
            elif language == "sh":
                self.printed = self.shell(text)
            elif language == "python":
                self.printed = self.python(text)

    def shell(self, script):
        """With ``-a``, bash exports every variable and function, so its last environment is all that has to be kept."""
        command = ["bash", "-aec", f"{script}\nenv -0 > environment"]
        done = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True, input="")
        assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"
        pairs = (self.folder / "environment").read_text().split("\0")[:-1]
        self.environment = dict(pair.split("=", 1) for pair in pairs)
        return done.stdout

    def python(self, code):
        with mock.patch.dict(os.environ, self.environment), redirect_stdout(io.StringIO()) as printed:
            exec(code, self.names)
        return printed.getvalue()
