import json
import subprocess

import pytest

KEY = 'p"] --> evil\n\x1b'
RULES = '\ufeff[\r\n{"type": "kid", "key": "parent"}]'
KIDS = {name: {"parent": KEY} for name in "ab"}
STACK = "\ufeff" + json.dumps({"resource": {"kid": KIDS}}, indent=2).replace("\n", "\r\n")


@pytest.fixture
def order(commands, tmp_path):
    (tmp_path / "rules.json").write_bytes(RULES.encode())

    def order(*args):
        command = [commands["keylatch"], "order", "main.tf.json", "--rules", "rules.json", *args]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return order


def test_show_check_and_write(order, tmp_path):
    file = tmp_path / "real.json"
    file.write_bytes(STACK.encode())
    file.chmod(0o640)
    (tmp_path / "main.tf.json").symlink_to(file)

    shown = order()
    assert (shown.returncode, order("--check").returncode) == (0, 1)
    assert shown.stdout.splitlines()[1:] == [
        "  why: kid by parent (your rule)",
        "  1. kid.a",
        "  2. kid.b",
    ]
    assert json.loads(order("--format", "json").stdout)["chains"][0]["key"] == KEY
    diagram = order("--format", "mermaid").stdout
    assert diagram.count("-->") == 2 and "\x1b" not in diagram + shown.stdout
    assert file.read_bytes() == STACK.encode()

    assert (order("--write").returncode, order("--check").returncode) == (0, 0)
    written = file.read_bytes().decode()
    assert json.loads(written[1:])["resource"]["kid"]["b"]["depends_on"] == ["kid.a"]
    assert written.count("\n") == written.count("\r\n") and file.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (b'{"resource":\n {"kid" 1}}', "line 2"),
        (b"", "empty"),
        ("{}".encode("utf-16"), "UTF-8"),
        (None, "256 MiB"),
    ],
)
def test_bad_input_leaves_the_file_alone(order, tmp_path, content, why):
    file = tmp_path / "main.tf.json"
    with file.open("wb") as opened:
        opened.truncate(2**28 + 1) if content is None else opened.write(content)
    before = file.stat()
    done = order("--write")
    assert (done.returncode, done.stdout) == (2, "") and why in done.stderr
    assert (file.stat().st_ino, file.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
