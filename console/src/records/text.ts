// A record's bytes as text, JSON and hex. Each form is bounded, whatever the record's size.
import { type Child, h } from "../ui/dom.js";
import { dim, mono } from "../ui/parts.js";

/** The most characters of a value that are put in the page. */
export const MAX_SHOWN = 64 << 10;
/** The most bytes shown of a key, or of a header's name or value. */
export const MAX_FIELD = 1024;
/** A hex dump takes about five characters for a byte. */
export const MAX_HEX_BYTES = 16 << 10;

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** Decodes UTF-8, with U+FFFD for what is not. */
export const decode = (bytes: Uint8Array) => decoder.decode(bytes);

/** A control character other than a tab or a line's end. */
const BINARY = /[^\P{Cc}\t\n\r]/u;
/** The most bytes that a list shows of a key or a value. */
const EXCERPT_BYTES = 240;

/** Decodes the first `limit` bytes, or returns undefined if they are not text. */
export function asText(bytes: Uint8Array, limit = MAX_SHOWN): string | undefined {
  try {
    // As a stream, a character that the limit cuts in two is left out and is no error.
    const text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes.subarray(0, limit), { stream: bytes.length > limit });
    return BINARY.test(text) ? undefined : text;
  } catch {
    return undefined;
  }
}

/** Whether bytes begin as text with no control character at all, such as can be typed on one line. */
export function isPlainText(bytes: Uint8Array): boolean {
  const text = asText(bytes, MAX_FIELD);
  return text !== undefined && !/\p{Cc}/u.test(text);
}

export const hex = (bytes: Uint8Array) => `0x${Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;

/** Reads bytes written as "00ff", "0x00ff" or "00 ff". `what` names them in the error, and `otherwise` says how to enter text instead. */
export function parseHex(what: string, text: string, otherwise = "turn Hex off"): Uint8Array {
  const digits = text.replace(/\s/g, "").replace(/^0x/i, "");
  if (digits.length % 2 !== 0 || /[^0-9a-f]/i.test(digits)) throw new Error(`${what} is not hex. Write two digits for each byte, such as 00ff1a, or ${otherwise}.`);
  return Uint8Array.from(digits.match(/../g) ?? [], (pair) => parseInt(pair, 16));
}

/** Reads bytes in base64, in the standard or the URL-safe alphabet. `what` names them in the error. */
export function parseBase64(what: string, text: string): Uint8Array {
  try {
    return Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (char) => char.charCodeAt(0));
  } catch (cause) {
    throw new Error(`${what} is not base64. Write it as in AP8a, which is the bytes 00 ff 1a.`, { cause });
  }
}

/** The start of a key, value or header: as text if it is text, and else in hex. */
export interface Excerpt {
  text: string;
  isHex: boolean;
}

export function excerpt(bytes: Uint8Array, limit = EXCERPT_BYTES): Excerpt {
  const text = asText(bytes, limit);
  const shown = text ?? hex(bytes.subarray(0, limit));
  return { text: bytes.length > limit ? `${shown}…` : shown, isHex: text === undefined };
}

/** A key's excerpt. It is in hex if it has any control character, so that what is shown can be typed into a search. */
export function keyExcerpt(bytes: Uint8Array, limit = EXCERPT_BYTES): Excerpt {
  if (isPlainText(bytes)) return excerpt(bytes, limit);
  return { text: hex(bytes.subarray(0, limit)) + (bytes.length > limit ? "…" : ""), isHex: true };
}

export const preview = (bytes: Uint8Array) => excerpt(bytes).text;

/** Hex is marked, so that it is not taken for the text "0x…". */
export function excerptView(shown: Excerpt | undefined): Child {
  if (!shown?.text) return dim(shown ? "empty" : "none");
  return shown.isHex ? h("span", { class: "mono binary", title: "Binary, shown in hex" }, shown.text) : mono(shown.text);
}

/** Whether a record has a key and no value. An empty value is a value. */
export const isTombstone = ({ key, value }: { key?: unknown; value?: unknown }) => key !== undefined && value === undefined;

export const tombstoneView = () => h("span", { class: "badge", title: "It has no value. In a compacted topic it deletes its key." }, "Tombstone");

/** Shows a key or a header's value. */
export const bytesView = (bytes: Uint8Array | undefined, limit?: number) => excerptView(bytes && keyExcerpt(bytes, limit));

export function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** A string, an empty object or array, a mark, or a number or word. A string may be cut short. */
const TOKEN = /"(?:[^"\\]|\\.)*"?|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;

/**
 * Indents valid JSON by its tokens, which are copied and never parsed. So no number is rounded,
 * and no member is reordered or dropped as a repeat.
 */
export function indentJson(json: string): { nodes: Child[]; whole: boolean } {
  const tokens = json.slice(0, MAX_SHOWN).match(TOKEN) ?? [];
  const nodes: Child[] = [];
  let depth = 0;
  let length = 0;
  const newLine = () => `\n${"  ".repeat(depth)}`;
  for (const [i, token] of tokens.entries()) {
    // Indentation grows as the square of the depth, so the output needs a bound of its own.
    if (length > 4 * MAX_SHOWN) return { nodes, whole: false };
    let text = token;
    if (token === "{" || token === "[") {
      depth++;
      text += newLine();
    } else if (token === "}" || token === "]") {
      depth--;
      text = newLine() + token;
    } else if (token === ",") {
      text += newLine();
    } else if (token === ":") {
      text += " ";
    }
    length += text.length;
    const kind = token.startsWith('"') ? (tokens[i + 1] === ":" ? "member" : "string") : /^[-\w]/.test(token) && "literal";
    nodes.push(kind ? h("span", { class: kind }, text) : text);
  }
  return { nodes, whole: json.length <= MAX_SHOWN };
}

export function hexDump(bytes: Uint8Array): string {
  const digits = (n: number, width: number) => n.toString(16).padStart(width, "0");
  const lines = [];
  for (let at = 0; at < Math.min(bytes.length, MAX_HEX_BYTES); at += 16) {
    const row = [...bytes.subarray(at, at + 16)];
    const letters = row.map((byte) => (byte >= 0x20 && byte < 0x7f ? String.fromCharCode(byte) : "."));
    lines.push(`${digits(at, 4)}  ${row.map((byte) => digits(byte, 2)).join(" ").padEnd(47)}  ${letters.join("")}`);
  }
  return lines.join("\n");
}
