"""Real Terraform, cut off from the network. The benchmarks use it too."""

import contextlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"
NODE_MODULES = ROOT / "tests/node_modules"
COMMANDS = {
    "wheel": {
        name: Path(sys.executable).parent / name for name in ("keylatch", "keylatch-terraform")
    },
    "npm": {
        name: NODE_MODULES / f"keylatch/lib/bin/{name}.js"
        for name in ("keylatch", "keylatch-terraform")
    },
}
os.environ["JSII_SILENCE_WARNING_DEPRECATED_NODE_VERSION"] = "1"

APPS = {
    "python": [sys.executable, ROOT / "examples/shared-parent/app.py"],
    "typescript": ["node", ROOT / "examples/shared-parent/app.js"],
}
TERRAFORMS = {
    "terraform": TOOLS / "terraform/bin/terraform",
    "oldest": TOOLS / "terraform-oldest/bin/terraform",
    "opentofu": TOOLS / "opentofu/bin/tofu",
}
WRAPPER, KEYLATCH = COMMANDS["wheel"]["keylatch-terraform"], COMMANDS["wheel"]["keylatch"]

# A background job ignores Ctrl-C, and the commands that the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The start of a program that prints the signals that it gets. It reads them from a pipe, since
# Python does not run the handler of a signal that comes just before a blocking call.
HEAR_SIGNALS = """
import os, select, signal, sys
signals, wakeup = os.pipe()
os.set_blocking(wakeup, False)
signal.set_wakeup_fd(wakeup)
for number in signal.SIGINT, signal.SIGTERM:
    signal.signal(number, lambda *_: None)

def print_signals_until_input():
    while signals in select.select([signals, sys.stdin], [], [])[0]:
        print("signal", os.read(signals, 1)[0], flush=True)
"""


def until(condition):
    deadline = time.monotonic() + 100
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return outcome


def packed_mirror(folder):
    """Terraform unpacks into its cache only from a zip; an unpacked mirror it just links to."""
    plugins = "plugins/*/*/*/*/*/terraform-provider-*"
    for binary in *TOOLS.glob(f"terraform/{plugins}"), *TOOLS.glob(f"more-providers/{plugins}"):
        host, namespace, name, version, platform, _ = binary.parts[-6:]
        target = (
            folder / host / namespace / name / f"terraform-provider-{name}_{version}_{platform}.zip"
        )
        target.parent.mkdir(parents=True)
        with zipfile.ZipFile(target, "w") as archive:
            archive.write(binary, binary.name)
    shutil.copytree(folder / "registry.terraform.io", folder / "registry.opentofu.org")
    return folder


class Rig:
    def __init__(self, home, mirror):
        self.home, self.cache = home, home / "cache"
        self.cache.mkdir()
        self.config = home / "terraformrc"
        self.config.write_text(
            f'provider_installation {{\n filesystem_mirror {{\n path = "{mirror}"\n }}\n}}\n'
        )
        self.env = {
            **{
                name: value
                for name, value in os.environ.items()
                if not name.startswith(("TF_", "KEYLATCH_", "AWS_", "AZURE_", "PG"))
            },
            "HOME": str(home),
            "PATH": os.pathsep.join(
                [str(TOOLS / "terraform/bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
            ),
            "AWS_EC2_METADATA_DISABLED": "true",
            "CHECKPOINT_DISABLE": "1",
            "npm_config_update_notifier": "false",
            "RESTAPI_SOURCE": "hashicorp/restapi",
            "TF_CLI_CONFIG_FILE": str(self.config),
            "TF_CLI_ARGS_providers_lock": f"-fs-mirror={mirror}",
            "TF_IN_AUTOMATION": "1",
            "TF_PLUGIN_CACHE_DIR": str(self.cache),
        }

    def start(self, cwd, *command, **env):
        """The command's output, both streams, is in `.stdout`."""
        env = {name: str(value) for name, value in {**self.env, **env}.items() if value is not None}
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        return subprocess.Popen(
            command, cwd=cwd, env=env, text=True, start_new_session=True, **pipes
        )

    def finish(self, process, ok=True):
        output = process.communicate(timeout=300)[0]
        assert (process.returncode == 0) == ok, output
        return output

    def run(self, cwd, *command, ok=True, **env):
        return self.finish(self.start(cwd, *command, **env), ok)

    def stack(self, name, lock_file=None):
        """A stack on the `null` provider. Its apply stays open while a file `hold` is there."""
        folder = self.home / name
        folder.mkdir()
        wait = {"local-exec": {"command": "touch applying; while [ -e hold ]; do sleep 0.02; done"}}
        config = {"resource": {"null_resource": {"x": {"provisioner": [wait]}}}}
        (folder / "main.tf.json").write_text(json.dumps(config))
        if lock_file:
            (folder / ".terraform.lock.hcl").write_text(lock_file)
        return folder

    @contextlib.contextmanager
    def applying(self, stack, terraform):
        (stack / "hold").touch()
        apply = self.start(stack, terraform, "apply", "-auto-approve")
        try:
            until(lambda: (stack / "applying").exists() or apply.poll() is not None)
            yield
            assert apply.poll() is None
        finally:
            (stack / "hold").unlink()
            self.finish(apply)

    def copy_example(self, name):
        """The mirror has the restapi provider under another name than the registry has."""
        folder = shutil.copytree(ROOT / "examples" / name, self.home / name)
        for file in folder.glob("**/*.tf"):
            file.write_text(
                file.read_text().replace("Mastercard/restapi", self.env["RESTAPI_SOURCE"])
            )
        return folder

    def synth(self, app, api, **env):
        self.run(self.home, *APPS[app], API_URL=api.url, CDKTF_OUTDIR="out", **env)
        return self.home / "out/stacks/children"


@contextlib.contextmanager
def serving():
    spec = importlib.util.spec_from_file_location(
        "server", ROOT / "examples/shared-parent/server.py"
    )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    with module.Api() as api:
        threading.Thread(target=api.serve_forever).start()
        try:
            yield api
        finally:
            api.may_finish.set()
            api.shutdown()
