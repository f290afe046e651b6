"""Lists the public surface of each language and of the commands. Run it to rewrite api/."""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import keylatch
import keylatch.aws_cdk
import keylatch.cdktf

ROOT = Path(__file__).parents[2]


def signature(function):
    """Without annotations, which the native functions lack."""
    found = inspect.signature(function)
    parameters = [
        p.replace(annotation=p.empty) for p in found.parameters.values() if p.name[0] != "_"
    ]
    suffix = " async" if inspect.iscoroutinefunction(function) else ""
    return str(inspect.Signature([p for p in parameters if p.name != "self"])) + suffix


def python():
    for module in (keylatch, keylatch.cdktf, keylatch.aws_cdk):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(value):
                yield path + signature(value)
                continue
            bases = [base for base in value.__mro__[1:-1] if base.__module__ == "builtins"]
            yield f"class {path}({', '.join(base.__name__ for base in value.__bases__)})"
            protocol = {"__enter__", "__aenter__"}
            for member in dir(value):
                attribute = getattr(value, member)
                if (member[0] == "_" and member not in protocol) or any(
                    hasattr(b, member) for b in bases
                ):
                    continue
                detail = f" = {attribute!r}" if isinstance(attribute, str) else ""
                if callable(attribute) and member[0] != "_":
                    detail = signature(attribute)
                yield f"  {member}{detail}"
    yield "keylatch.Locks" + signature(keylatch.Locks.__base__)


def typescript():
    yield "exports: " + " ".join(json.loads((ROOT / "package.json").read_text())["exports"])
    for name in (
        "node/index",
        "node/wasm",
        "public",
        "types",
        "errors",
        "node/web-locks",
        "web-locks-types",
        "node/tabs",
        "tabs/types",
        "node/cdktf",
        "node/aws-cdk",
    ):
        path = f"js/{name}".replace("js/node/", "bindings-node/js/")
        text = (ROOT / f"lib/types/{path}.d.ts").read_text()
        yield f"\n// {name}"
        lines = re.sub(r"(?s)/\*\*.*?\*/", "", text).splitlines()
        yield from (line for line in lines if line.strip() and not line.startswith("import"))


def rust():
    """From rustdoc's pages, which show exactly what is public."""
    packages = ["--package=keylatch", "--package=keylatch-remote"]
    subprocess.run(
        ["cargo", "doc", "-q", *packages, "--no-deps", "--all-features"], cwd=ROOT, check=True
    )
    for crate in "keylatch", "keylatch_remote":
        yield from rust_crate(ROOT / "target/doc" / crate)


def rust_crate(folder):
    for link in sorted(
        re.findall(r'<li><a href="((?:\w+/)?[a-z]+\.\w+\.html)"', (folder / "all.html").read_text())
    ):
        page = (folder / link).read_text().split('id="trait-implementations"')[0]
        for code in re.findall(
            r'(?s)<pre class="rust item-decl">(.*?)</pre>|<h4 class="code-header">(pub .*?)</h4>',
            page,
        ):
            text = re.sub(r"<[^>]*>", "", "".join(code).replace('<div class="where">', " "))
            text = text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
            text = re.sub(r"ⓘ|(?<=: usize) = .*", "", text)
            yield ("" if code[0] else "  ") + " ".join(text.split())


def commands():
    for subcommand in ([], ["run"], ["status"], ["order"], ["cache"], ["explain"], ["completions"]):
        yield subprocess.check_output(
            [sys.executable, "-m", "keylatch", *subcommand, "--help"], text=True
        )


LISTINGS = {
    ROOT / f"api/{list_it.__name__}.txt": list_it
    for list_it in (python, typescript, rust, commands)
}

if __name__ == "__main__":
    for path, list_it in LISTINGS.items():
        path.write_text("\n".join(list_it()) + "\n")
