// One table for every isolate of a Worker. A Durable Object has one instance in the whole world, so the
// work that needs a key runs there. POST /GROUP/RULE adds a rule to a group, and GET /GROUP lists them.

import { DurableObject } from "cloudflare:workers";
import { Locks } from "keylatch";

export class Groups extends DurableObject {
  #locks = new Locks();

  addRule(group, rule) {
    return this.#locks.run(group, async () => {
      const rules = await this.listRules(group);
      // This stands for a call to another service. The object serves other requests meanwhile.
      await scheduler.wait(5);
      await this.ctx.storage.put(group, [...rules, rule]);
    });
  }

  async listRules(group) {
    return (await this.ctx.storage.get(group)) ?? [];
  }
}

export default {
  async fetch(request, env) {
    const [, group, rule] = new URL(request.url).pathname.split("/");
    const groups = env.GROUPS.get(env.GROUPS.idFromName("groups"));
    if (request.method === "POST") await groups.addRule(group, rule);
    return Response.json(await groups.listRules(group));
  },
};
