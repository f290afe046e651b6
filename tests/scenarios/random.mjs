/** A seeded generator: each call gives a whole number below `bound`. */
export function seeded(seed) {
  let state = Math.imul(seed, 0x9e3779b1) || 1;
  return (bound) => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) % bound;
  };
}
