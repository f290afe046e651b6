export type LockMode = "exclusive" | "shared";

export interface Lock {
  readonly name: string;
  readonly mode: LockMode;
}

export interface LockOptions {
  mode?: LockMode | undefined;
  /** Call back with `null` rather than wait. */
  ifAvailable?: boolean | undefined;
  /** Take the lock from its holders, whose requests reject with an `AbortError`. */
  steal?: boolean | undefined;
  signal?: AbortSignal | undefined;
}

export interface LockInfo {
  name: string;
  mode: LockMode;
  /** The same for every request of one thread. */
  clientId: string;
}

export interface LockManagerSnapshot {
  held: LockInfo[];
  pending: LockInfo[];
}

/** The interface of `navigator.locks`. */
export interface LockManager {
  request<T>(name: string, callback: (lock: Lock) => T): Promise<Awaited<T>>;
  request<T>(
    name: string,
    options: LockOptions,
    callback: (lock: Lock | null) => T,
  ): Promise<Awaited<T>>;
  query(): Promise<LockManagerSnapshot>;
}
