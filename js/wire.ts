import type { Engine } from "./engine-interface.js";

const MAX_KEY_BYTES = 64 * 1024;
const USUAL_SIZE = 4096;
/** From this length on, a call to the runtime's encoder costs less than a loop here. */
const LONG_KEY = 24;

/** Writes text and requests into the engine's scratch buffer. Each method returns the length. */
export class Wire {
  private bytes: Uint8Array = new Uint8Array(0);
  private readonly float = new DataView(new ArrayBuffer(8));
  /** Some test environments have none. */
  private readonly encoder = typeof TextEncoder === "function" ? new TextEncoder() : undefined;

  constructor(private readonly engine: Engine) {}

  key(key: string): number {
    if (key.length > MAX_KEY_BYTES) throw tooLong();
    this.reserve(3 * key.length);
    const isCopied = key.length >= LONG_KEY && this.copyAscii(key);
    const length = isCopied ? key.length : this.text(key, 0);
    if (length > MAX_KEY_BYTES) throw tooLong();
    return length;
  }

  /** The fields that `Request::read` expects. */
  request(
    within: readonly number[],
    label: string,
    callSite: string,
    keys: readonly string[],
  ): number {
    this.reserve(12 + 8 * within.length + 3 * (label.length + callSite.length) + roomFor(keys));
    let at = this.u32(8 * within.length, 0);
    for (const id of within) {
      this.float.setFloat64(0, id, true);
      at = this.u32(this.float.getUint32(0, true), at);
      at = this.u32(this.float.getUint32(4, true), at);
    }
    at = this.field(label, at);
    at = this.field(callSite, at);
    return this.keyFields(keys, at);
  }

  /** A field for each key. */
  keys(keys: readonly string[]): number {
    this.reserve(roomFor(keys));
    return this.keyFields(keys, 0);
  }

  private keyFields(keys: readonly string[], from: number): number {
    let at = from;
    for (const key of keys) {
      const start = at + 4;
      at = this.field(key, at);
      if (at - start > MAX_KEY_BYTES) throw tooLong();
    }
    return at;
  }

  /** Grows the buffer for a large request, and shrinks it again for the next small one. */
  private reserve(size: number): void {
    const { length } = this.bytes;
    if (length <= size || (length > 64 * USUAL_SIZE && size < USUAL_SIZE)) {
      this.bytes = this.engine.scratch(Math.max(size + 1, USUAL_SIZE));
    }
  }

  /** Copies text, and returns whether it was ASCII. Anything else has more bytes than units. */
  private copyAscii(text: string): boolean {
    return this.encoder?.encodeInto(text, this.bytes).written === text.length;
  }

  private field(text: string, at: number): number {
    const end = this.text(text, at + 4);
    this.u32(end - at - 4, at);
    return end;
  }

  private u32(value: number, at: number): number {
    for (let byte = 0; byte < 4; byte++) this.bytes[at + byte] = value >>> (8 * byte);
    return at + 4;
  }

  /** UTF-8, except that a lone surrogate keeps its value. `TextEncoder` would merge them all. */
  private text(text: string, start: number): number {
    const { bytes } = this;
    let at = start;
    for (let index = 0; index < text.length; index++) {
      const unit = text.charCodeAt(index);
      if (unit < 0x80) {
        bytes[at++] = unit;
        continue;
      }
      const point = text.codePointAt(index) ?? unit;
      const more = continuationBytes(point);
      // Such a code point has two units.
      if (more === 3) index++;
      // The first byte starts with a one for each byte, and the others carry six bits each.
      bytes[at++] = (0xff80 >> more) | (point >> (6 * more));
      for (let left = more - 1; left >= 0; left--) {
        bytes[at++] = 0x80 | ((point >> (6 * left)) & 0x3f);
      }
    }
    return at;
  }
}

/** How many bytes follow the first, in the UTF-8 of a code point that is not ASCII. */
function continuationBytes(point: number): number {
  if (point < 0x800) return 1;
  return point < 0x10000 ? 2 : 3;
}

function roomFor(keys: readonly string[]): number {
  let size = 0;
  for (const key of keys) {
    if (key.length > MAX_KEY_BYTES) throw tooLong();
    size += 4 + 3 * key.length;
  }
  return size;
}

function tooLong(): RangeError {
  return new RangeError(`key is too long; the most is ${MAX_KEY_BYTES} bytes of UTF-8`);
}
