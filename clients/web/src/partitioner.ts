import { Partitioner } from "./gen/arus/v1/topic_pb.js";

/** Returns which of count partitions a key belongs to, the same way in every language. */
export function partitionOf(partitioner: Partitioner, key: Uint8Array, count: number): number {
  if (partitioner === Partitioner.JAVA_HASHCODE) return ((javaHashCode(key) % count) + count) % count;
  return (murmur2(key) & 0x7fffffff) % count;
}

/** The 32-bit MurmurHash2 with Kafka's seed. */
function murmur2(key: Uint8Array): number {
  const mix = (n: number) => Math.imul(n, 0x5bd1e995);
  const words = new DataView(key.buffer, key.byteOffset, key.length);
  let hash = 0x9747b28c ^ key.length;
  let at = 0;
  for (; at + 4 <= key.length; at += 4) {
    const word = mix(words.getUint32(at, true));
    hash = mix(hash) ^ mix(word ^ (word >>> 24));
  }
  if (at < key.length) hash = mix(hash ^ key.subarray(at).reduceRight((tail, byte) => (tail << 8) | byte, 0));
  hash = mix(hash ^ (hash >>> 13));
  return hash ^ (hash >>> 15);
}

/** Java's String.hashCode, which sums UTF-16 code units. */
function javaHashCode(key: Uint8Array): number {
  let hash = 0;
  for (let at = 0; at < key.length; ) {
    const [character, length] = firstCharacter(key.subarray(at));
    for (let i = 0; i < character.length; i++) hash = (Math.imul(31, hash) + character.charCodeAt(i)) | 0;
    at += length;
  }
  return hash;
}

const strictDecoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** The protocol counts each byte of an invalid sequence as U+FFFD, where TextDecoder gives one for several. */
function firstCharacter(bytes: Uint8Array): [character: string, length: number] {
  const lead = bytes[0] ?? 0;
  if (lead < 0x80) return [String.fromCharCode(lead), 1];
  const length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  try {
    return [strictDecoder.decode(bytes.subarray(0, length)), length];
  } catch {
    return ["\uFFFD", 1];
  }
}
