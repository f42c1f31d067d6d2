"""Runs the built programs in a folder of their own."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).parents[2]
BIN = Path(os.environ.get("MESHFUSE_BIN", ROOT / "build/release/bin"))


class ProgramTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="meshfuse 'test' ")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def write(self, name, contents):
        (self.folder / name).write_bytes(contents)

    def call(self, line, status=0, processes=0, program="meshfuse"):
        launcher = [ROOT / "launch/mpirun", str(processes)] if processes else []
        words = [*launcher, BIN / program, *(line.split() if isinstance(line, str) else line)]
        result = subprocess.run(
            words, cwd=self.folder, capture_output=True, text=True, timeout=300, check=False
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result
