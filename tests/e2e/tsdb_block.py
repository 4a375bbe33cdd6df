"""Writes one block of Prometheus's storage, in its documented format.

conda-forge's Prometheus comes without promtool. And here series with the same times and the same
function share their chunks, so a benchmark's hundreds of millions of samples take seconds to write.
"""

import functools
import json
import struct

_ULID = "01" + "0" * 24
_IN_A_CHUNK = 120
_CRC = [
    functools.reduce(lambda crc, _: crc >> 1 ^ 0x82F63B78 * (crc & 1), range(8), byte)
    for byte in range(256)
]


def write_block(storage, series):
    """A series is its labels, a `range` of Unix times, and a function from a time to its value."""
    folder = storage / _ULID
    (folder / "chunks").mkdir(parents=True)
    chunks = bytearray(struct.pack(">IB3x", 0x85BD40DD, 1))
    stored = functools.cache(functools.partial(_store, chunks))
    listed = sorted((sorted(labels.items()), stored(times, at)) for labels, times, at in series)
    (folder / "chunks/000001").write_bytes(chunks)
    (folder / "index").write_bytes(_index(listed))
    meta = {
        "version": 1,
        "ulid": _ULID,
        "minTime": min(times[0] for _, times, _ in series) * 1000,
        "maxTime": max(times[-1] for _, times, _ in series) * 1000 + 1,
        "compaction": {"level": 1, "sources": [_ULID]},
    }
    (folder / "meta.json").write_text(json.dumps(meta))


def _store(chunks, times, value_at):
    """Append a series' chunks, and return its list of them for the index."""
    entries, last = [], None
    for first in range(0, len(times), _IN_A_CHUNK):
        part = times[first : first + _IN_A_CHUNK]
        start, end, place = part[0] * 1000, part[-1] * 1000, len(chunks)
        data = _xor_chunk(part, value_at)
        chunks += _unsigned(len(data)) + _checked(b"\1" + data)
        gap = _unsigned(start - last[0]) if last else _signed(start)
        where = _signed(place - last[1]) if last else _unsigned(place)
        entries.append(gap + _unsigned(end - start) + where)
        last = end, place
    return _unsigned(len(entries)) + b"".join(entries)


def _xor_chunk(times, value_at):
    values = [int.from_bytes(struct.pack(">d", value_at(each))) for each in times]
    bits, window = [_bits(_signed(times[0] * 1000)), f"{values[0]:064b}"], (64, 64)
    for number in range(1, len(times)):
        bits.append(_bits(_unsigned(times.step * 1000)) if number == 1 else "0")
        if not (change := values[number] ^ values[number - 1]):
            bits.append("0")
            continue
        leading, trailing = min(64 - change.bit_length(), 31), (change & -change).bit_length() - 1
        if leading >= window[0] and trailing >= window[1]:
            bits.append("10")
        else:
            window = leading, trailing
            bits.append(f"11{leading:05b}{(64 - leading - trailing) % 64:06b}")
        bits.append(f"{change >> window[1]:0{64 - sum(window)}b}")
    text = "".join(bits)
    text += "0" * (-len(text) % 8)
    return len(times).to_bytes(2) + int(text, 2).to_bytes(len(text) // 8)


def _index(series):
    symbols = sorted({text for labels, _ in series for pair in labels for text in pair})
    numbers = {text: _unsigned(number) for number, text in enumerate(symbols)}
    index = bytearray(struct.pack(">IB", 0xBAAAD700, 2))
    contents = [len(index)]
    index += _table(list(map(_string, symbols)))
    contents.append(len(index))
    postings = {}
    for labels, chunks in series:
        index += bytes(-len(index) % 16)
        for pair in [("", ""), *labels]:
            postings.setdefault(pair, []).append((len(index) // 16).to_bytes(4))
        entry = _unsigned(len(labels)) + b"".join(numbers[a] + numbers[b] for a, b in labels)
        index += _unsigned(len(entry + chunks)) + _checked(entry + chunks)
    # The label indices, which Prometheus no longer reads.
    contents += [len(index)] * 2
    index += _table([])
    contents.append(len(index))
    places = []
    for (name, value), members in sorted(postings.items()):
        index += bytes(-len(index) % 4)
        places.append(b"\2" + _string(name) + _string(value) + _unsigned(len(index)))
        index += _table(members)
    contents.append(len(index))
    return index + _table(places) + _checked(struct.pack(">6Q", *contents))


def _table(entries):
    body = len(entries).to_bytes(4) + b"".join(entries)
    return len(body).to_bytes(4) + _checked(body)


def _checked(data):
    """With its CRC-32C, which the standard library lacks."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC[(crc ^ byte) & 255] ^ crc >> 8
    return data + (crc ^ 0xFFFFFFFF).to_bytes(4)


def _string(text):
    return _unsigned(len(text.encode())) + text.encode()


def _unsigned(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _unsigned(number >> 7)


def _signed(number):
    return _unsigned(number << 1 ^ number >> 63)


def _bits(data):
    return "".join(f"{byte:08b}" for byte in data)
