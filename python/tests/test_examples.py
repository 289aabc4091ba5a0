"""The examples, the manual's samples, and what the wheel carries."""

import re
import subprocess
from pathlib import Path

import pytest

import keel

ROOT = Path(__file__).parents[2]
SERVER, CLIENT = (
    (ROOT / "examples" / f"kv_cache_{side}.py").read_text() for side in ("server", "client")
)


def test_the_cache_outlives_killed_clients_and_a_fetch_is_cancelled(start, settings, monkeypatch):
    assert max(SERVER.count("\n"), CLIENT.count("\n")) < 100
    monkeypatch.setenv("KEEL_TRANSPORTS", settings["transports"])
    server = start(SERVER, "127.0.0.1:0")
    place = f"127.0.0.1:{server.stdout.readline().split()[-1]}"

    for _ in range(2):
        doomed = start(CLIENT, place, 1000)
        assert doomed.stdout.readline().startswith("cancelled")
        doomed.kill()
        assert any("lost" in line and "decoder" in line for line in server.stdout)

    output, errors = start(CLIENT, place).communicate()
    arrived = re.fullmatch(r"cancelled after (\d+) of 4096 blocks\nfetched 4096 blocks\n", output)
    assert arrived, errors
    assert 0 < int(arrived[1]) < 4096
    lines = {server.stdout.readline() for _ in range(2)}
    assert lines == {"fetched: b'wanted'\n", "a client has left\n"}


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_manuals_samples_run(run, page):
    samples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert samples
    for sample in samples:
        tests = re.findall(r"def (test_\w+)\(seed", sample)
        run(sample + "".join(f"{test}(1)\n" for test in tests))


def test_the_extension_needs_only_the_runtimes_and_what_the_wheel_carries():
    package = Path(keel.__file__).parent
    listing = subprocess.check_output(["ldd", keel._native.__file__], text=True)
    needed = dict(re.findall(r"(\S+) => (\S+)", listing))
    outside = {name for name, path in needed.items() if not path.startswith(str(package))}
    spares = {path.name for path in (package / "lib" / "verbs").glob("*")}
    runtimes = {"libc", "libm", "libdl", "librt", "libpthread", "libgcc_s", "libstdc++"}
    assert {name.partition(".")[0] for name in outside - spares} <= runtimes
    # With a RUNPATH, the loader would ignore the paths of a conda environment's interpreter.
    assert "RUNPATH" not in subprocess.check_output(
        ["readelf", "-d", keel._native.__file__], text=True
    )
