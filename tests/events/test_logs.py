import json
import os

import structlog

from autoscaler.config.agent import AgentConfig
from autoscaler.events.log.setup import Logs
from autoscaler.events.log.writer import LogWriter
from autoscaler.events.redaction import Redactor


def logged(event, config, level="warning", secrets=(), **fields):
    lines, redact = [], Redactor()
    redact.learn(secrets)
    Logs(write=lines.append, now=lambda: 1.5, redact=redact).configure(AgentConfig(**config))
    getattr(structlog.get_logger(module="m"), level)(event, **fields)
    return lines


def test_a_plain_line_puts_the_policy_first_and_keeps_text_inert():
    assert logged("failed", {}, n=1, error="a\n\x1b[2J\u202eb", policy="é\x9b") == [
        r'1970-01-01T00:00:01.500Z [WARN]  m: failed: policy=é\u009b n=1 error="a\n'
        r'\u001b[2J\u202eb"'
    ]


def test_a_json_line():
    (line,) = logged("failed", {"log_json": True, "log_include_location": True}, error="a\n\u2028")
    line = json.loads(line)
    assert line.pop("@caller").startswith("test_logs.py:")
    assert line == {
        "@timestamp": "1970-01-01T00:00:01.500000Z",
        "@level": "warn",
        "@module": "m",
        "@message": "failed",
        "error": "a\n\u2028",
    }


def test_levels():
    assert (
        logged("x", {"log_level": "off"}, "error") == logged("x", {"log_level": "?"}, "debug") == []
    )
    assert logged("x", {"log_level": "TRACE"}, "debug")


def test_a_short_secret_is_masked_as_a_word_and_a_long_one_anywhere():
    (line,) = logged("x", {}, secrets=["test", "long.secret"], error="latest test, Along.secret")
    assert line.endswith('"latest [redacted], A[redacted]"')


def test_a_reader_who_stops_reading_costs_lines_and_nothing_else():
    read_end, write_end = os.pipe()
    output = LogWriter(write_end, backlog=10)
    output.write("x" * 2_000_000)
    # The thread now hangs on that line, which no pipe can hold, and so takes none of the next.
    assert os.read(read_end, 3) == b"xxx"
    for _ in range(99):
        output.write("x" * 100_000)
    assert output.dropped == 89
    os.close(read_end)
    output.flush(timeout=30)
    os.close(write_end)
