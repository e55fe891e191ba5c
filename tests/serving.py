"""`sage serve` as a process of its own."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def served(output, token=""):
    """Yields its URL."""
    line = [sys.executable, "-m", "sage", "serve", str(output), "--port", "0"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, env=os.environ | {"SAGE_TOKEN": token}) as process:
        try:
            said = process.stderr.readline()
            match = re.search(r"http://127.0.0.1:\d+", said)
            assert match, said + process.stderr.read()
            yield match[0]
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()
