"""REDbot, an HTTP linter, has nothing to say against the blob route."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.data import clips, noise
from tests.support.server import clean_environment


def test_redbot_finds_ranges_and_revalidation_correct_and_nothing_wrong(fuzzed):
    name = fuzzed.put(clips([noise(5000), noise(300_000)]))
    for key in ("0", "1"):
        link = fuzzed.admin.post("blob-links", table=name, column="media", key_column="id", key_value=key)["url"]
        assert link.startswith(f"{fuzzed.url}/")
        command = [Path(sys.executable).with_name("redbot"), "--output-format", "har", f"{link}&filename=caf%C3%A9.bin"]
        report = subprocess.run(command, env=clean_environment(), capture_output=True, check=True, timeout=120).stdout
        (entry,) = json.loads(report)["log"]["entries"]
        notes = {note["note_id"]: note for note in entry["_red_messages"]}
        assert {"RANGE_CORRECT", "INM_304"} <= notes.keys()
        assert {name: note["summary"] for name, note in notes.items() if note["level"] in ("bad", "warning")} == {}
