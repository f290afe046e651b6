"""Every engine passes the one conformance suite, and the shared scenarios in both languages."""

import asyncio
import subprocess

import keylatch
import pytest
from rig import NODE_MODULES, ROOT
from test_scenarios import SCENARIOS, play


@pytest.mark.timeout(1200)
def test_the_backend_conforms(store, use):
    use({"KEYLATCH_CONFORMANCE": 1})
    subprocess.run(["cargo", "test", "--all-features", "--test=conformance"], cwd=ROOT, check=True)


def test_the_scenarios_in_python(store):
    for scenario in SCENARIOS:
        if "maxWaiters" not in scenario:
            asyncio.run(play(scenario, keylatch.Locks.connect()))


def test_the_scenarios_in_node(store):
    code = f"""
      import {{ readFileSync }} from "node:fs";
      import * as api from "keylatch";
      import {{ play }} from "{ROOT}/tests/scenarios/play.mjs";
      for (const scenario of JSON.parse(readFileSync("{ROOT}/tests/scenarios/scenarios.json"))) {{
        if (!("maxWaiters" in scenario)) await play(api, scenario, api.Locks.connect());
      }}
      console.log("done");"""
    assert (
        subprocess.check_output(
            ["node", "--input-type=module", "-e", code], cwd=NODE_MODULES.parent
        )
        == b"done\n"
    )
