"""Types the tutorial's commands against real Nomad, and waits for the output that it shows."""

import os
import re
import shlex
import subprocess

from tests.e2e.processes import eventually
from tests.support.manual import DOCS, blocks, save_files

PAGE = DOCS / "tutorial.md"


def steps():
    for text in blocks(PAGE, "console"):
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            command, *shown = step.splitlines()
            yield command, shown


def has(output, shown):
    """Columns may be of any width, and `...` stands for any text."""
    pattern = " +".join(map(re.escape, shown.split())).replace(re.escape("..."), ".+")
    return re.search(f"^ *{pattern} *$", output, re.MULTILINE)


def test_it_goes_as_written(agent, start_nomad, tmp_path):
    nomad = start_nomad()
    save_files(PAGE, tmp_path)
    agent.env |= {
        "NOMAD_ADDR": nomad.address,
        "AUTOSCALER_ADDR": f"http://127.0.0.1:{agent.port}",
        "PATH": f"{agent.scripts}{os.pathsep}{os.environ['PATH']}",
    }

    def type_in(command):
        return subprocess.run(
            command, shell=True, env=agent.env, cwd=tmp_path, capture_output=True, text=True
        )

    def shows(command, lines):
        output = type_in(command).stdout
        print(output)  # For pytest to show, should the wait run out.
        return all(has(output, line) for line in lines)

    for command, shown in steps():
        if started := re.fullmatch(r"autoscaler agent (.*) 2> agent.log &", command):
            agent.start(*shlex.split(started[1]))
        elif command == "kill %1":
            agent.stop()
        elif shown:
            eventually(lambda command=command, shown=shown: shows(command, shown), every=1)
        else:
            done = type_in(command)
            assert (done.returncode, "warning:" in done.stdout) == (0, False), done

    assert [line["to"] for line in agent.logged('"scaled ')] == [3, 4, 1]
