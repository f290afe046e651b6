"""Checks every built-in rule against the schema of its real provider."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / ".tools"
RULES = ROOT / "config/src/rules/built_in"
MIRRORS = [
    TOOLS / name / "plugins" for name in ("rule-providers", "aws-provider", "more-providers")
]

# conda-forge has no build of the first two, and CloudFormation is no provider.
UNCHECKED = {"awscc", "azapi", "cloudformation"}

Json = dict[str, Any]


def read_schemas(providers: list[str]) -> Json:
    """The schema of each resource type of these providers."""
    terraform = str(TOOLS / "terraform/bin/terraform")
    environment = {**os.environ, "CHECKPOINT_DISABLE": "1"}
    required = {name: {"source": f"hashicorp/{name}"} for name in providers}
    with tempfile.TemporaryDirectory() as folder:
        config = {"terraform": {"required_providers": required}}
        Path(folder, "main.tf.json").write_text(json.dumps(config))
        init = [terraform, "init", *(f"-plugin-dir={mirror}" for mirror in MIRRORS)]
        subprocess.check_output(init, cwd=folder, env=environment)
        show = [terraform, "providers", "schema", "-json"]
        printed = subprocess.check_output(show, cwd=folder, env=environment)
    schemas: Json = {}
    for provider in json.loads(printed)["provider_schemas"].values():
        schemas.update(provider["resource_schemas"])
    return schemas


def has_text_at(block: Json, path: str) -> bool:
    """Whether the path leads to a string, or to a collection of strings."""
    name, _, rest = path.partition(".")
    inner = block.get("block_types", {}).get(name)
    if inner is not None:
        return has_text_at(inner["block"], rest)
    kind = block.get("attributes", {}).get(name, {}).get("type")
    return type_has_text_at(kind, rest)


def type_has_text_at(kind: Any, path: str) -> bool:
    """The same inside an attribute. What users write as blocks can be a set of objects."""
    match kind:
        case ["list" | "set", element]:
            return type_has_text_at(element, path)
        case ["object", members]:
            name, _, rest = path.partition(".")
            return type_has_text_at(members.get(name), rest)
        case "string":
            return path == ""
        case _:
            return False


def find_faults(rule: Json, schemas: Json) -> list[str]:
    schema = schemas.get(rule["type"])
    if schema is None:
        return [f"there is no type {rule['type']}"]
    faults = []
    for path in [*rule["key"], *rule.get("where", {}), *rule.get("only", {})]:
        if not has_text_at(schema["block"], path):
            faults.append(f"{rule['type']} has no text at {path}")
    return faults


def main() -> int:
    files = sorted(RULES.glob("*.json"))
    schemas = read_schemas([file.stem for file in files if file.stem not in UNCHECKED])
    faults = []
    for file in files:
        families = json.loads(file.read_text())["families"]
        rules = [rule for family in families for rule in family["rules"]]
        types = {rule["type"] for rule in rules}
        if file.stem in UNCHECKED:
            print(f"{file.stem}: {len(types)} types, not checked")
            continue
        print(f"{file.stem}: {len(types)} types")
        for rule in rules:
            faults.extend(find_faults(rule, schemas))
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
