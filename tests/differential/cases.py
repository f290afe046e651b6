"""Stacks, and what is done to them, made up from a seed.

Faults and signals must strike both programs at the same point. So each stack has a
*gate*: a resource that all the others come before or after.
"""

import random
from dataclasses import dataclass, field

PROGRAMS = ["terraform", "terraform", "opentofu", "opentofu", "oldest"]
STOPS = ["crash", "ctrl-c", "sigint", "sigterm", "group sigterm", "hangup"]
ERRORS = [(400, "invalid value"), (409, ""), (403, "denied"), (500, "")]

REQUIRED = """terraform {
  required_providers {
    restapi = { source = "hashicorp/restapi" }
    MORE
  }
}
"""
# A provisioner notes which of the signals 1 to 28 it ignores, which it inherits from Terraform.
# Some of the later ones are the C library's own.
PROVISIONER = """provisioner "local-exec" {
  command = "echo NAME $(grep SigIgn /proc/self/status | tail -c 8) >> marks; exit CODE"
}"""


@dataclass
class Step:
    args: list
    env: dict = field(default_factory=dict)
    input: str = ""
    ignored_signals: list = field(default_factory=list)
    generation: int = 0
    # By the start of an object's name: "before" or "after" its write and an error, or "slow".
    faults: dict = field(default_factory=dict)
    # What happens while the gate's writes are open.
    stop: str | None = None


@dataclass
class Case:
    seed: int
    program: str
    files: dict
    workspace: str | None
    steps: list
    features: set


def rest_object(name, key, more):
    return f"""resource "restapi_object" "{name}" {{
  path      = "/parents/{name[-1]}/children"
  object_id = "{name}-{key}"
  data      = jsonencode({{ id = "{name}-{key}", generation = var.generation }})
  {more}
}}
"""


class Builder:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.program = self.rng.choice(PROGRAMS)
        self.features = {self.program}
        self.blocks, self.objects, self.files = [], [], {}

    def has(self, feature, one_in):
        is_chosen = self.rng.randrange(one_in) == 0
        if is_chosen:
            self.features.add(feature)
        return is_chosen

    def add_node(self, name, after):
        """Adds one block or a few, and returns their addresses."""
        kinds = ["single", "count", "for_each", "module", "alias", "provisioner", "data source"]
        if self.program != "oldest":
            kinds += ["function", "ephemeral"]
        if self.program == "opentofu":
            kinds += ["provider for_each"]
        kind = self.rng.choice(kinds)
        self.features.add(kind)
        depends = f"depends_on = [{', '.join(after)}]\n"
        if kind == "module":
            self.files["child/main.tf"] = (
                REQUIRED.replace("MORE", "")
                + 'variable "generation" {}\nvariable "key" {}\n'
                + rest_object("inner", "${var.key}", "")
            )
            inputs = f'generation = var.generation\nkey = "{name}${{count.index}}"\ncount = 2\n'
            self.blocks.append(f'module "{name}" {{\nsource = "./child"\n{inputs}{depends}}}\n')
            return [f"module.{name}"]
        if kind in ("provisioner", "function"):
            return self.add_null(name, kind, depends)
        return self.add_object(name, kind, depends)

    def add_null(self, name, kind, more):
        value = 'provider::local::direxists("/")' if kind == "function" else "1"
        more += f"triggers = {{ generation = var.generation, value = {value} }}\n"
        if kind == "provisioner":
            code = "1" if self.has("failing provisioner", 8) else "0"
            more += PROVISIONER.replace("NAME", name).replace("CODE", code) + "\n"
        self.blocks.append(f'resource "null_resource" "{name}" {{\n{more}}}\n')
        return [f"null_resource.{name}"]

    def add_object(self, name, kind, more):
        key = {"count": "${count.index}", "for_each": "${each.key}"}.get(kind, "x")
        addresses = [f"restapi_object.{name}"]
        if kind == "count":
            more += f"count = {self.rng.choice([0, 2, 3, 12])}\n"
        elif kind == "for_each":
            more += 'for_each = toset(["a", "b"])\n'
        elif kind == "alias":
            self.blocks.append(self.provider(f'alias = "{name}"'))
            more += f"provider = restapi.{name}\n"
        elif kind == "ephemeral":
            script = f'["-c", "echo {name} opened >> marks; printf token"]'
            command = f'{{\ncommand = "sh"\narguments = {script}\n}}\n'
            self.blocks.append(f'ephemeral "local_command" "{name}" {command}')
            token = f"bearer_token = ephemeral.local_command.{name}.stdout"
            self.blocks.append(self.provider(f'alias = "{name}"\n{token}'))
            more += f"provider = restapi.{name}\n"
        elif kind == "provider for_each":
            key = "${each.key}"
            self.blocks.append(
                self.provider(f'alias = "{name}"\nfor_each = toset(["a", "b", "c"])')
            )
            more += f'for_each = toset(["a", "b"])\nprovider = restapi.{name}[each.key]\n'
        elif kind == "data source":
            search = f'search_key = "id"\nsearch_value = restapi_object.{name}.id\n'
            path = f"path = restapi_object.{name}.path\n"
            self.blocks.append(f'data "restapi_object" "{name}" {{\n{path}{search}}}\n')
            addresses.append(f"data.restapi_object.{name}")
        if kind == "single" and self.has("create_before_destroy", 2):
            more += "lifecycle { create_before_destroy = true }\n"
        self.blocks.append(rest_object(name, key, more))
        self.objects.append(name)
        return addresses

    def provider(self, more=""):
        returns = str(self.has("proof", 2)).lower()
        settings = f'uri = var.url\ntest_path = "/login"\nwrite_returns_object = {returns}'
        return f'provider "restapi" {{\n{settings}\n{more}\n}}\n'

    def add_nodes(self, prefix, after):
        addresses = []
        for number in range(self.rng.randrange(4)):
            some = [each for each in addresses if self.rng.randrange(3) == 0]
            addresses += self.add_node(f"{prefix}{number}", after + some)
        return addresses

    def stack(self):
        self.blocks += ['variable "url" {}\nvariable "generation" {}\n', self.provider()]
        early = self.add_nodes("early", [])
        self.blocks.append(rest_object("gate", "x", f"depends_on = [{', '.join(early)}]"))
        self.add_nodes("late", ["restapi_object.gate"])
        self.blocks.append('output "gate" { value = restapi_object.gate.id }\n')
        if self.has("http backend", 4):
            self.blocks.append('terraform {\nbackend "http" {}\n}\n')
        elif self.has("state path", 4):
            self.blocks.append('terraform {\nbackend "local" { path = "own.tfstate" }\n}\n')
        needs_local = self.features & {"function", "ephemeral"}
        more = 'local = { source = "hashicorp/local" }' if needs_local else ""
        self.files["main.tf"] = REQUIRED.replace("MORE", more) + "".join(self.blocks)

    def flags(self, may_narrow):
        flags = []
        if self.has("-parallelism", 3):
            number = self.rng.choice(["1", "2", "30"])
            flags += self.rng.choice([[f"-parallelism={number}"], ["--parallelism", number]])
        if may_narrow and self.objects and self.has("-target or -replace", 3):
            flag = self.rng.choice(["-target", "-replace"])
            flags += [flag, f"restapi_object.{self.rng.choice(self.objects)}"]
        if may_narrow and self.has("-refresh=false", 8):
            flags.append("-refresh=false")
        return flags

    def change(self, generation, is_first=False, destroys=False):
        """The steps of one apply or destroy."""
        stop = self.rng.choice(STOPS) if (is_first or destroys) and self.has("stop", 3) else None
        flags = ["-destroy"] * destroys + self.flags(not is_first and not destroys)
        steps, step = [], Step(["apply", *flags, "-auto-approve"], generation=generation, stop=stop)
        if self.has("saved plan", 4):
            plan = ["plan", *flags, "-detailed-exitcode", "-out=saved"]
            steps.append(Step(plan, generation=generation))
            step.args = ["apply", "saved"]
        elif self.has("prompt", 6):
            step.args.pop()
            step.input = self.rng.choice(["yes\n", "yes\n", "no\n", ""])
        elif destroys and self.has("destroy", 2):
            step.args[:2] = ["destroy"]
        if self.has("TF_CLI_ARGS", 4):
            cut = self.rng.choice([2, len(step.args)])
            step.env[f"TF_CLI_ARGS_{step.args[0]}"] = " ".join(step.args[1:cut])
            del step.args[1:cut]
        if self.has("ignored signals", 3):
            step.ignored_signals = self.rng.choice([["SIGHUP"], ["SIGINT", "SIGQUIT"]])
        if stop:
            self.features.add(stop)
        else:
            step.faults = self.faults()
        return [*steps, step]

    def faults(self):
        faults = {}
        for name in [*self.objects, "gate"]:
            if self.has("faults", 6):
                when = self.rng.choice(["before", "after", "slow"])
                faults[name] = when, self.rng.choice(ERRORS)
                self.features.add(f"fault: {when}")
        return faults

    def steps(self):
        steps = self.change(0, is_first=True)
        second = self.rng.choice(["again", "update", "destroy", "read"])
        self.features.add(f"then {second}")
        if second == "read":
            reads = [["plan", "-detailed-exitcode"], ["apply", "-refresh-only", "-auto-approve"]]
            return [*steps, Step(self.rng.choice(reads), generation=self.rng.randrange(2))]
        # A stop strikes at a known point only in a stack that is whole, or empty.
        is_whole = not (steps[-1].stop or steps[-1].faults or steps[-1].input)
        steps += self.change(int(second == "update"), destroys=second == "destroy")
        if not is_whole or "failing provisioner" in self.features:
            steps[-1].stop = None
        return steps


def case_for(seed):
    builder = Builder(seed)
    builder.stack()
    has_workspace = "http backend" not in builder.features and builder.has("workspace", 5)
    steps = builder.steps()
    workspace = "other" if has_workspace else None
    return Case(seed, builder.program, builder.files, workspace, steps, builder.features)
