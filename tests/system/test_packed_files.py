"""Small packed files that would take gigabytes or minutes, each read under a cap on memory and processor time."""

import bz2
import gzip
import io
import json
import lzma
import random
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest

from tests.support.data import NORMAL

resource = pytest.importorskip("resource")
zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
pytestmark = pytest.mark.system

MB = 10**6
PROTOBUF_START = b"\n\x0c\n\x0a\n\x08\n\x01a\x12\x03\n\x01b"  # an export request with one resource


def measure(data):
    def set_caps():
        resource.setrlimit(resource.RLIMIT_AS, (400 * MB, 400 * MB))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    Path("file").write_bytes(data)
    command = [sys.executable, "-m", "ci_bench", "measure", "file", "--json"]
    return subprocess.run(command, capture_output=True, encoding="utf-8", preexec_fn=set_caps)


def repeated(unit, megabytes, start=b"", end=b"", pack=zstd.compress):
    """Packed streams may follow one another, so this needs little time and memory itself."""
    return pack(start) + pack(unit * (10 * MB // len(unit))) * (megabytes // 10) + pack(end)


def header(type=tarfile.REGTYPE, size=0, name="a"):
    entry = tarfile.TarInfo(name)
    entry.type, entry.size = type, size
    return entry.tobuf(tarfile.GNU_FORMAT)


def pax_header(**fields):
    entry = tarfile.TarInfo("a")
    entry.pax_headers, entry.size = fields, 10**9
    return entry.tobuf(tarfile.PAX_FORMAT)


def zipped(files, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return packed.getvalue()


def zip_with_one_entry_listed(times, name, data=b""):
    body, magic, rest = zipped({name: data}).partition(b"PK\x01\x02")
    directory = (magic + rest[:-22]) * times
    return body + directory + struct.pack("<4s4H2LH", b"PK\x05\x06", 0, 0, 1, 1, len(directory), len(body), 0)


def xz_with_a_4_gib_dictionary():
    data = bytearray(lzma.compress(b"{}"))
    data[16] = 40
    data[20:24] = struct.pack("<L", zlib.crc32(data[12:20]))
    return bytes(data)


TOO_LARGE = {
    "long name": lambda: repeated(b"a", 1000, header(tarfile.GNUTYPE_LONGNAME, 1000 * MB)),
    "long link": lambda: repeated(b"a", 1000, header(tarfile.GNUTYPE_LONGLINK, 1000 * MB)),
    "long pax header": lambda: repeated(b"1", 1000, header(tarfile.XHDTYPE, 1000 * MB)),
    "endless pax headers": lambda: repeated(header(tarfile.XGLTYPE), 500),
    "sparse map": lambda: repeated(b"1\n", 500, pax_header(**{"GNU.sparse.major": "1", "GNU.sparse.minor": "0"})),
    "deep name": lambda: gzip.compress(header(name="a/" * 30_000)),
    "tar of folders": lambda: repeated(header(tarfile.DIRTYPE), 520),
    "zip of folders": lambda: zip_with_one_entry_listed(10**6, "a/"),
    "packed zip of folders": lambda: zstd.compress(zip_with_one_entry_listed(10**6, "a/")),
    "overlapping zip members": lambda: zip_with_one_entry_listed(10_000, "a", b"a" * MB),
    "line of objects": lambda: repeated(b"{},", 60, b'{"a":[', b"{}]}"),
    "line of objects in gzip": lambda: repeated(b"{},", 60, b'{"a":[', b"{}]}", gzip.compress),
    "line beside a large member": lambda: zipped({"a": random.randbytes(3 * MB), "b": b'{"a":[' + b"{}," * 20 * MB}),
    "document in gzip": lambda: repeated(b'"' + b"a" * 10**5 + b'",\n', 240, b'{"a":[\n', b"1]}", gzip.compress),
    "line of text in gzip": lambda: repeated(b"a", 250, b'[{"a":"', b'"}]', gzip.compress),
    "array": lambda: repeated(b"[],\n", 200, b'{"a":[\n', b"[]]}", gzip.compress),
    "line of damaged records": lambda: gzip.compress((b'x{"a":1}{"a":1}' + b" " * 50) * 200_000),
    "nesting": lambda: gzip.compress(b'{"a":' * 50_000),
    "tiny records": lambda: repeated(b'{"cost_usd":1}\n', 500, pack=gzip.compress),
    "lines of text": lambda: bz2.compress(b"a\n" * MB) * 250,
    "csv": lambda: repeated(b"1\n", 200, b"cost_usd\n", pack=gzip.compress),
    "a million rows": lambda: zstd.compress(b"cost_usd\n" + b"1\n" * MB),
    "long lines": lambda: repeated(b'{"a":"' + b"a" * 9 * MB + b'"}\n', 500),
    "protobuf": lambda: repeated(PROTOBUF_START, 60),
    "protobuf in gzip": lambda: repeated(PROTOBUF_START, 60, pack=gzip.compress),
    "nested": lambda: zipped({"a.gz": gzip.compress(repeated(b" ", 4000, pack=gzip.compress))}),
    "empty streams": lambda: repeated(gzip.compress(b""), 500),
    "xz dictionary": xz_with_a_4_gib_dictionary,
}
NOT_UNPACKED = {
    "skipped member without an end": lambda: header(size=2**60, name=".git/a"),
    "negative size": lambda: header(size=-512),
    "bzip2 in a zip": lambda: zipped({"a": bytes(50 * MB)}, zipfile.ZIP_BZIP2),
    "zstd window": lambda: b"\x28\xb5\x2f\xfd\x00\xa8\x11\x00\x00{}",  # 2 GiB
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_file_beyond_a_limit_is_refused(name):
    done = measure(TOO_LARGE[name]())
    expected = "this machine's memory limit" if name == "xz dictionary" else "the limit"
    assert done.returncode == 2 and expected in done.stderr, done.stderr


@pytest.mark.parametrize("name", NOT_UNPACKED)
def test_a_file_that_cannot_be_unpacked_safely_is_refused(name):
    done = measure(NOT_UNPACKED[name]())
    assert done.returncode == 2 and "unpack" in done.stderr, done.stderr


def test_a_pax_header_of_digits_takes_no_quadratic_time():
    session = NORMAL.read_bytes()
    digits = header(tarfile.XHDTYPE, 2**19) + b"1" * 2**19
    done = measure(gzip.compress(digits + header(size=len(session)) + session + bytes(2048)))
    assert json.loads(done.stdout)["cost_usd"] == 0.100302


PACKERS = {"gzip": gzip.compress, "zstd": zstd.compress, "xz": partial(lzma.compress, preset=1)}


@pytest.mark.parametrize(("packer", "as_array"), [*((name, False) for name in PACKERS), ("zstd", True)])
def test_a_runaway_that_repeats_one_large_output_is_read(packer, as_array):
    output = "FAIL tests/test_a.py::test_x, line 3: expected [1, 2] got {}\n" * 300
    records = []
    for id in map(str, range(5400)):  # 100 MB
        call = {"type": "tool_use", "id": id, "name": "Bash", "input": {"command": "pytest"}}
        reply = {"id": id, "usage": {"input_tokens": 9, "output_tokens": 1}, "content": [call]}
        result = {"content": [{"type": "tool_result", "tool_use_id": id, "content": output}]}
        for type, message in (("assistant", reply), ("user", result)):
            records.append({"type": type, "sessionId": "s", "uuid": type + id, "message": message})
    text = json.dumps(records, indent=2) if as_array else "\n".join(map(json.dumps, records))
    assert json.loads(measure(PACKERS[packer](text.encode())).stdout)["tool_calls"] == 5400


@pytest.mark.parametrize("packer", PACKERS)
def test_a_log_of_equal_steps_is_read(packer):
    done = measure(PACKERS[packer](b'{"tool":"bash","tokens_in":9,"tokens_out":1}\n' * 30_000))
    assert json.loads(done.stdout)["total_tokens"] == 300_000
