"""Runs the programs that install.sh puts in .peers/."""

import os
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
PEERS = HERE.parent.parent / ".peers"
PYTHON = PEERS / "python/bin/python"
NODE = PEERS / "node/bin/node"
MISSING = "needs the outside peers: run `make peers`"


def installed():
    return (PEERS / "installed").is_file()


def node_command(script, *arguments):
    """The command and environment for a CommonJS script (source text) that may `require` the npm peers."""
    environment = {**os.environ, "NODE_PATH": str(PEERS / "node_modules")}
    return [str(NODE), "--eval", script, "--", *map(str, arguments)], environment


def run_node(script, *arguments, stdin="", timeout=120):
    """Runs a script to its end and returns what it printed. Its arguments start at process.argv[1]."""
    command, environment = node_command(script, *arguments)
    return _run(command, stdin, timeout, environment)


def run_python(script, stdin="", timeout=120):
    """The same for a script in the peers' own Python environment."""
    return _run([str(PYTHON), "-P", "-c", script], stdin, timeout, None)


def _run(command, stdin, timeout, environment):
    done = subprocess.run(
        command, input=stdin, capture_output=True, encoding="utf-8", timeout=timeout, env=environment
    )
    if done.returncode:
        raise RuntimeError(f"{Path(command[0]).name} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout
