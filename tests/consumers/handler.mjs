// A Lambda's handler. The tests bundle it with each entry in place of "keylatch".

import { engine, Locks } from "keylatch";

const locks = new Locks();

async function handler(items) {
  let inside = 0;
  const body = async () => {
    const seen = ++inside;
    await new Promise((resolve) => setTimeout(resolve));
    inside--;
    return seen;
  };
  return `${engine} ${await locks.map(items, body, { key: String })}`;
}

handler(["a", "a"]).then(console.log);
