from tests.bench.query_log import QueryLog

LINE = b'{"params":{"query":"load{job=\\"%d\\"}"},"ts":"1970-01-01T00:00:0%d.500Z"}\n'


def test_the_benchmark_counts_each_query_once_wherever_a_read_falls(tmp_path):
    text, path = b"".join(LINE % (n, n) for n in range(3)), tmp_path / "queries.log"
    for cut in range(len(text)):
        log, taken = QueryLog(path), []
        path.write_bytes(b"")
        for part in (text[:cut], text[cut:]):
            with path.open("ab") as file:
                file.write(part)
            taken += log.take()
        assert taken == [(f'load{{job="{n}"}}', n + 0.5) for n in range(3)]
