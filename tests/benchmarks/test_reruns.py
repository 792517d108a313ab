import re
import subprocess
import sys
from pathlib import Path

from tests.exiftool import needs_exiftool


@needs_exiftool
def test_a_first_run_opens_each_photo_and_a_rerun_none():
    command = [sys.executable, "benchmarks/reruns.py", "--photos=3", "--xmp=2"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    counts = re.findall(r"(\d+) captioned, (\d+) photos opened", printed)
    assert ["".join(pair) for pair in counts] == ["33", "00", "30", "00", "22", "00"]
