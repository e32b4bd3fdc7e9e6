"""Runs the Python and shell blocks of docs/importing.md in order, in an empty folder.

    KERAS_BACKEND=torch python tests/imports/check_recipes.py target/debug/wgpu-rnn

After each `wgpu-rnn run`, y.npy must equal the framework's answer in expected.npy.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np


def main() -> None:
    program = Path(sys.argv[1]).resolve()
    page = (Path(__file__).parents[2] / "docs/importing.md").read_text()
    names: dict[str, object] = {"__name__": "recipe"}
    checked = 0
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for language, code in re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL):
            if language == "python":
                exec(code, names)  # noqa: S102
                continue
            for _, *arguments in map(shlex.split, code.splitlines()):
                subprocess.run([program, *arguments], check=True)
                if arguments[0] == "run":
                    y, expected = np.load("y.npy"), np.load("expected.npy")
                    np.testing.assert_allclose(y, expected, atol=1e-5, equal_nan=False)
                    checked += 1
    assert checked > 0
    print(f"{checked} recipes give their framework's answer")


if __name__ == "__main__":
    main()
