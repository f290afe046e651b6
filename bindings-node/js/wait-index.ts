import type { Wait } from "./wait.js";

/**
 * Waits by their request's id, in a chained hash table.
 *
 * A `Map` whose entries keep changing leaves each outgrown table pointing to the next, and V8 then
 * carries every wait into its old generation. That took most of a hand-over's time.
 */
export class WaitIndex {
  size = 0;
  private buckets: (Wait | undefined)[] = [undefined];

  add(wait: Wait): void {
    if (++this.size > this.buckets.length) this.resize(4 * this.buckets.length);
    this.link(wait);
  }

  get(id: number): Wait | undefined {
    let wait = this.buckets[this.bucket(id)];
    while (wait && wait.hold.id !== id) wait = wait.nextInBucket;
    return wait;
  }

  delete(wait: Wait): void {
    const bucket = this.bucket(wait.hold.id);
    let before = this.buckets[bucket];
    if (before === wait) this.buckets[bucket] = wait.nextInBucket;
    while (before && before !== wait && before.nextInBucket !== wait) before = before.nextInBucket;
    if (before && before !== wait) before.nextInBucket = wait.nextInBucket;
    wait.nextInBucket = undefined;
    if (16 * --this.size + 64 < this.buckets.length) this.resize(this.buckets.length / 4);
  }

  all(): Wait[] {
    const waits: Wait[] = [];
    for (let wait of this.buckets) for (; wait; wait = wait.nextInBucket) waits.push(wait);
    return waits;
  }

  private bucket(id: number): number {
    return (id ^ (id >>> 12)) & (this.buckets.length - 1);
  }

  private link(wait: Wait): void {
    const bucket = this.bucket(wait.hold.id);
    wait.nextInBucket = this.buckets[bucket];
    this.buckets[bucket] = wait;
  }

  private resize(length: number): void {
    const waits = this.all();
    this.buckets = new Array(length).fill(undefined);
    for (const wait of waits) this.link(wait);
  }
}
