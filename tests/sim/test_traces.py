from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.config.problems import UnreadableFile
from autoscaler.sim.scenario.traces import TraceOptions, read_trace

START = datetime(2025, 3, 13, 23, 59, tzinfo=UTC).timestamp()
CLEAN = (
    "time,value\n2025-03-13T23:59:00Z,1234.5\n2025-03-14T00:00:00Z,7\n2025-03-14T00:02:00Z,0.25\n"
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "t.csv"

    def read(text, **options):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        trace = read_trace(str(path), TraceOptions(**options))
        return trace.start, list(trace.offsets), list(trace.values)

    return read


def table(header, times, values=("1234.5", "7", "0.25"), between=","):
    return header + "".join(
        f"\n{time}{between}{value}" for time, value in zip(times, values, strict=True)
    )


ISO = ["2025-03-13 23:59:00", "2025-03-14 00:00:00", "2025-03-14 00:02:00"]
EPOCHS = [int(START) + offset for offset in (0, 60, 180)]
FORMS = {
    "clean": CLEAN,
    "bom-crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16-tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "ragged-tabs-with-decimal-commas": table(
        "time\tvalue\thost\tnote", ISO, ("1234,5\ta\tdeploy", "7,0\ta", "0,25\ta\tx"), "\t"
    ),
    **{
        f"text-with-a-{name}": table(
            "time,load,host", EPOCHS, [f"{n},web{mark}1" for n in (1234.5, 7, 0.25)]
        )
        for name, mark in (("bar", "|"), ("semicolon", ";"))
    },
    "windows-1252": f"Requêtes\n{CLEAN}".encode("cp1252"),
    "windows-1252-thousands": table("t;v", ISO, ["1\u00a0234,5", "7", "0,25"], ";").encode(
        "cp1252"
    ),
    "a-note-on-one-row": table("t;v;note", ISO, ["1234,5", "7,0;deploy", "0,25"], ";"),
    "aligned": table("t;v", ISO, between=";" + " " * 12),
    "graphite-tags": table("", [f"cpu;host=a,{each}" for each in ISO]),
    "value-before-month-name": table(
        "v;t",
        ["1234.5", "7", "0.25"],
        ["Mar 13, 2025 23:59", "Mar 14, 2025", "Mar 14, 2025 0:02"],
        ";",
    ),
    "decimal-commas": table(
        "Zeit;Wert",
        ["13.03.2025 23:59", "14.03.2025 00:00", "14.03.2025 00:02"],
        ["1.234,5", "7", "0,25"],
        ";",
    ),
    "all-decimal-commas": table("", ISO, ["1234,5", "7,0", "0,25"], ";"),
    "thousands": table("t,v", ISO, ['"1,234.5"', "7", ".25"]),
    "title-and-empty-rows": "Traffic, March 2025\n\n,\n" + CLEAN.replace("\n", "\n,\n\n"),
    "spaced-thousands": table("t,v", ISO, ["1\u00a0234.5", "\uff17", "0.25"]),
    "padded-title": "March 2025,\n2025 traffic,\n" + CLEAN,
    "numeric-heading": table("Time,2xx" + "," * 16_000, ISO),
    "compact-dates": table("t,v", ["202503132359", "202503140000", "202503140002"]),
    "leading-gap": CLEAN.replace("value\n", "value\n2025-03-13T23:00:00Z,\n"),
    "no-header": CLEAN.partition("\n")[2],
    "gaps": CLEAN + "2025-03-14T00:01:00Z,\n2025-03-14T00:01:30Z,NaN\n",
    "unsorted-and-repeated": "t,v\n" + "\n".join([*reversed(CLEAN.split()[1:]), CLEAN.split()[1]]),
    "joined-exports": CLEAN + CLEAN,
    "us": table("Date,Load", ["3/13/2025 11:59 PM", "3/14/2025 12:00 AM", "3/14/25 12:02:00 AM"]),
    "month-names": table(
        "Date,Load", ['"Mar 13, 2025 23:59"', "14 Mar 2025 00:00", '"Fri, 14 Mar 2025 02:02 GMT+2"']
    ),
    "zones": table(
        "t,v", ["2025-03-14T00:59+01:00", "2025-03-13T19:00-05:00", "2025-03-14 00:02 UTC"]
    ),
    "date-and-time-apart": table("Date,Time,Load", [each.replace(" ", ",") for each in ISO]),
    "epoch": table("timestamp,value", EPOCHS),
    "epoch-ms-second": table("value,ts", ["1234.5", "7", "0.25"], [each * 1000 for each in EPOCHS]),
    "grafana": table(
        'sep=,\n"Time","sum(rate(x{a=""b"",c=""d""}[1m]))"',
        ISO,
        ["1234.5 req/s", "7 req/s", "0.250 req/s"],
    ),
    "grafana-long": table("Series;Time;Value", [f'"web";{each}' for each in ISO], between=";"),
    "row-numbers": table(",time,value", [f"{n},{each}" for n, each in enumerate(ISO)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_one(read, form):
    assert read(FORMS[form]) == (START, [0, 60, 180], [1234.5, 7, 0.25])


@pytest.mark.parametrize(
    "text", [table("minutes,v", [5, 6, 8]), table("time,v", ["0:05", "0:06", "00:08:00"])]
)
def test_times_without_dates(read, text):
    assert read(text)[:2] == (None, [0, 60, 180])


AMBIGUOUS_DATES = table("t,v", ["01/02/2025", "01/03/2025", "01/04/2025"])
AMBIGUOUS_NUMBERS = table("t;v", ISO, ["1.234", "7", "2.500"], ";")
TWO_SERIES = table("Time,web,api", ISO, ["1,4", "2,5", "3,6"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (AMBIGUOUS_DATES, "t.csv:2: error: '01/02/2025' may have the month or the day first"),
        (AMBIGUOUS_NUMBERS, "t.csv:2: error: '1.234' may be thousands or a fraction"),
        (TWO_SERIES, 'set column to one of "web", "api"'),
        (
            CLEAN + "2025-03-14T00:00:00Z,8",
            "t.csv:5: error: line 3 has the same time and another value",
        ),
        (CLEAN + "Total,1241.75", "t.csv:5: error: 'Total' is not a date"),
        (CLEAN + "2025-13-14 00:03,1", "t.csv:5: error: '2025-13-14 00:03' is not a date"),
        (
            CLEAN.replace("1234.5", "1234,5"),
            "t.csv:2: error: this row has 3 fields and the header has 2",
        ),
        (CLEAN.replace("1234.5", "lots"), "t.csv:2: error: 'lots' is not a number"),
        (CLEAN.replace(",7", ",-7"), "t.csv:3: error: '-7' is out of range"),
        (CLEAN.replace(",7", ",7 K"), "t.csv:3: error: '7 K' has a unit"),
        (table("time,v", ["1.74E+12"] * 3), "has lost digits"),
        (table("time,v", [45000.1, 45000.2, 45000.3]), "is neither a date nor a Unix time"),
        (
            table("t,v", ["23:58", "23:59", "00:00"]),
            "t.csv:4: error: '00:00' may be on another day",
        ),
        (table("t;v", ISO, ["950", "1,200", "980"], ";"), "may be thousands or a fraction"),
        (table("t,v", [f"{t} E{z}T" for t, z in zip(ISO, "SSD", strict=True)]), "is not in EST"),
        (
            table("t,v", ["13/3/25", "3/14/25", "15/3/25"]),
            "t.csv:3: error: '3/14/25' is not a date",
        ),
        ("value\n1\n2", "no row has a time and a value"),
        ("", "no row has a time and a value"),
        ("t,v\n2025-01-01,1", "at least two rows"),
    ],
    ids=lambda value: "" if "\n" in value else value[-30:],
)
def test_what_cannot_be_known_is_named(read, text, message):
    with pytest.raises(UnreadableFile) as caught:
        read(text)
    assert message in str(caught.value)


def test_options_settle_the_doubts(read):
    assert read(AMBIGUOUS_DATES, date_order="mdy")[1][1] == 86_400
    assert read(AMBIGUOUS_DATES, date_order="dmy")[1][1] == 28 * 86_400
    assert read(AMBIGUOUS_NUMBERS, decimal=",")[2] == [1234, 7, 2500]
    assert read(TWO_SERIES.replace("web,api", "200,5xx"), column="200")[2] == [1, 2, 3]
    assert read(TWO_SERIES, column="API")[2] == [4, 5, 6]


CELLS = [
    "2025-03-14",
    "3/4/25",
    "1741910400",
    "1,5",
    "1.5e",
    "9" * 30,
    "12:61",
    "Mar 1",
    "",
    "-",
    "x",
    '"',
    "1e999",
    "\u0663",
    "0001-01-01",
    "\0",
]


@given(st.lists(st.lists(st.sampled_from(CELLS), max_size=3), max_size=4), st.sampled_from(",;\t"))
def test_any_file_gives_a_trace_or_a_placed_error(read, rows, between):
    try:
        _, offsets, values = read("\n".join(between.join(row) for row in rows))
    except UnreadableFile as error:
        offsets, values = [0], [len(error.problem.message)]
    assert offsets[0] == 0 <= min(values)
