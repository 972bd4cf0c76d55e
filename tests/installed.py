"""Install riskcert in a clean environment outside the checkout, and run the demo and the tutorials there.

python tests/installed.py wheel|git
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from examples import ROOT, blocks, write_tutorial_files


def check(source, folder):
    settings = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command, status=0):
        done = subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True, check=False)
        if done.returncode != status:
            sys.exit(f"{shlex.join(map(str, command))} gave {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout + done.stderr

    run(sys.executable, "-m", "venv", "env")
    python, command = folder / "env/bin/python", folder / "env/bin/riskcert"
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", ROOT)
        (package,) = folder.glob("riskcert-*.whl")
    run(python, "-m", "pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", package)
    assert "Certified" in run(command, "demo", "--out", "demo-run")
    write_tutorial_files(folder)

    for line in "".join(blocks("docs/tutorials/tutorial.md", "sh")).splitlines():
        run(command, *shlex.split(line)[1:])
    run(python, "-c", "\n".join(blocks("docs/tutorials/research.md", "python")))
    assert ".[capc]" in run(command, "federate", "capc", "--index", "0", status=2)
    print(f"Installed from {source}: the demo and both tutorials ran.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(sys.argv[1], Path(scratch))
