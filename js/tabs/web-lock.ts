// `navigator.locks`, with a lock as an object in place of a callback.

/** One request for a Web Lock, from when it is made until it is released. */
export interface WebLock {
  /** Resolves when it is held, or to `false` if it said `ifAvailable` and the lock was busy. */
  readonly granted: Promise<boolean>;
  /** Lets go of the lock, or of the place in its queue. A second call does nothing. */
  release(): void;
}

export interface WebLockOptions {
  mode: LockMode;
  ifAvailable?: boolean;
  /** Called if other code takes the lock away, with `steal`. */
  onStolen?: () => void;
}

/** Only ever taken in shared mode, so nobody waits for it. */
const PING = "keylatch/2 ping";

function ignore(): void {}

export class WebLocks {
  /** Resolves once the browser has been told of every release so far. */
  released: Promise<void> = Promise.resolve();
  private ownId: Promise<string | undefined> | undefined;

  /** Set until the browser has answered for the first time. */
  private opening: Promise<void> | undefined;

  constructor(private readonly manager: LockManager) {
    const opening = manager.request(PING, { mode: "shared" }, ignore).then(ignore, ignore);
    this.opening = opening;
    void opening.then(() => {
      this.opening = undefined;
    });
  }

  /** Joins the lock's queue. Requests reach the browser in the order of these calls. */
  request(name: string, { mode, ifAvailable, onStolen }: WebLockOptions): WebLock {
    const leaving = new AbortController();
    const options = ifAvailable ? { mode, ifAvailable } : { mode, signal: leaving.signal };
    let isReleased = false;
    let letGo: (() => void) | undefined;
    let ended: Promise<void>;

    const granted = new Promise<boolean>((resolve, reject) => {
      const keep = (lock: Lock | null): Promise<void> | undefined => {
        resolve(lock !== null);
        if (lock === null || isReleased) return undefined;
        return new Promise((end) => {
          letGo = end;
        });
      };
      const onFailure = (error: unknown): void => {
        if (isReleased) return;
        if (letGo) onStolen?.();
        else reject(error);
      };
      ended = this.inOrder(() => this.manager.request(name, options, keep)).then(ignore, onFailure);
    });
    // Its caller may be waiting for something else first.
    granted.catch(ignore);

    const release = (): void => {
      if (isReleased) return;
      isReleased = true;
      if (letGo) letGo();
      else leaving.abort();
      this.released = Promise.all([this.released, ended]).then(ignore);
    };
    return { granted, release };
  }

  /**
   * Resolves once the browser has answered every earlier request that it can grant now. It answers in
   * order, so a request that has had no answer by then has somebody in its way.
   */
  async caughtUp(): Promise<void> {
    await this.released;
    await this.inOrder(() => this.manager.request(PING, { mode: "shared" }, ignore)).catch(ignore);
  }

  /** Every Web Lock of the origin. */
  async query(): Promise<LockManagerSnapshot> {
    await this.released;
    return this.inOrder(() => this.manager.query());
  }

  /** What `query` calls this tab. The only way to learn it is to find a lock of our own there. */
  clientId(): Promise<string | undefined> {
    const find = async (lock: Lock | null): Promise<string | undefined> => {
      const { held = [] } = await this.manager.query();
      return held.find(({ name }) => name === lock?.name)?.clientId;
    };
    this.ownId ??= Promise.resolve(this.manager.request(`keylatch/2 ${crypto.randomUUID()}`, find));
    return this.ownId;
  }

  /**
   * Until its first answer, Chromium holds back each call to check that the page may use storage, and
   * later calls can pass those. So none is made before then.
   */
  private inOrder<T>(call: () => Promise<T>): Promise<T> {
    return this.opening ? this.opening.then(call) : call();
  }
}
