"""Fuzzes the parsers with atheris, for crashes and for time.

    python -m tests.fuzz.run [-seconds N] [TARGET...]

An input that fails, or takes over a second, is saved in the current directory.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["autoscaler", "cronsim", "jmespath"]):
    from autoscaler.config.hcl import evaluate, grammar  # noqa: F401
    from tests.fuzz.targets import TARGETS

# In CPU time, and with atheris making the code several times slower.
_TOO_SLOW = 1.0
_LONGEST_INPUT = 16 * 2**10


def fuzz(name, seconds, corpus):
    """libFuzzer ends the process."""
    target = TARGETS[name]
    grammar.prepare()
    warnings.simplefilter("error")

    def run(data):
        began = time.process_time()
        target.run(data)
        assert time.process_time() - began < _TOO_SLOW

    options = [f"-max_total_time={seconds}", f"-max_len={_LONGEST_INPUT}", "-len_control=10"]
    options += ["-timeout=30", "-verbosity=0", "-print_final_stats=1", f"-artifact_prefix={name}-"]
    atheris.Setup([sys.argv[0], *options, corpus], run)
    atheris.Fuzz()


def passes(name, seconds):
    print(f"== {name}", flush=True)
    with tempfile.TemporaryDirectory() as corpus:
        for number, sample in enumerate(TARGETS[name].samples):
            Path(corpus, str(number)).write_text(sample)
        command = [sys.executable, "-m", "tests.fuzz.run", name, f"-seconds={seconds}"]
        return subprocess.run([*command, "-corpus", corpus]).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("-seconds", type=int, default=40, help="for each target")
    parser.add_argument("-corpus", help="fuzz one target in this process, from this directory")
    given = parser.parse_args()
    if unknown := set(given.targets) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)}")
    if given.corpus:
        fuzz(given.targets[0], given.seconds, given.corpus)
    if failed := [name for name in given.targets or TARGETS if not passes(name, given.seconds)]:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
