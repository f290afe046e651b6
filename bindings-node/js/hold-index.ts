import type { Hold } from "./hold.js";

/**
 * Requests by their id, in a chained hash table.
 *
 * A `Map` whose entries keep changing leaves each outgrown table pointing to the next, and V8 then
 * carries every request into its old generation. That took most of a hand-over's time.
 */
export class HoldIndex {
  size = 0;
  private buckets: (Hold | undefined)[] = [undefined];

  /** Does nothing if it is there already. */
  add(hold: Hold): void {
    if (hold.nextInBucket !== null) return;
    if (++this.size > this.buckets.length) this.resize(4 * this.buckets.length);
    this.link(hold);
  }

  get(id: number): Hold | undefined {
    let hold = this.buckets[this.bucket(id)];
    while (hold && hold.id !== id) hold = hold.nextInBucket ?? undefined;
    return hold;
  }

  /** Does nothing if it is not there. */
  delete(hold: Hold): void {
    const next = hold.nextInBucket;
    if (next === null) return;
    const bucket = this.bucket(hold.id);
    let before = this.buckets[bucket] as Hold;
    if (before === hold) {
      this.buckets[bucket] = next;
    } else {
      while (before.nextInBucket !== hold) before = before.nextInBucket as Hold;
      before.nextInBucket = next;
    }
    hold.nextInBucket = null;
    if (16 * --this.size + 64 < this.buckets.length) this.resize(this.buckets.length / 4);
  }

  all(): Hold[] {
    const holds: Hold[] = [];
    for (let hold of this.buckets) for (; hold; hold = hold.nextInBucket as Hold) holds.push(hold);
    return holds;
  }

  private bucket(id: number): number {
    return (id ^ (id >>> 12)) & (this.buckets.length - 1);
  }

  private link(hold: Hold): void {
    const bucket = this.bucket(hold.id);
    hold.nextInBucket = this.buckets[bucket];
    this.buckets[bucket] = hold;
  }

  private resize(length: number): void {
    const holds = this.all();
    this.buckets = new Array(length).fill(undefined);
    for (const hold of holds) this.link(hold);
  }
}
