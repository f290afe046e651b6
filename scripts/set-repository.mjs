// Usage: node scripts/set-repository.mjs URL REF. The release workflow runs it on its own checkout.
// npm needs the repository to publish with provenance, and the package pages need absolute links.

import { readFileSync, writeFileSync } from "node:fs";

const [url, ref] = process.argv.slice(2);
if (!url || !ref) throw new Error("give the repository's URL, and a tag or a commit");
const edit = (path, change) => writeFileSync(path, change(readFileSync(path, "utf8")));

const repository = { type: "git", url: `git+${url}.git` };
edit("package.json", (text) => `${JSON.stringify({ ...JSON.parse(text), repository }, null, 2)}\n`);
edit("pyproject.toml", (text) => `${text}\n[project.urls]\nRepository = "${url}"\n`);
edit("README.md", (text) =>
  text.replace(
    /(!?)(\[[^\]]*\])\((?!https?:|#)([^)]+)\)/g,
    (_, image, words, path) => `${image}${words}(${url}/${image ? "raw" : "blob"}/${ref}/${path})`,
  ),
);
