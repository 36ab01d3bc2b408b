// A record's bytes as text, JSON and hex. Each form is bounded, whatever the record's size.
import { type Child, h } from "../ui/dom.js";

/** The most characters of a value that are put in the page. */
export const MAX_SHOWN = 64 << 10;
/** A hex dump takes about five characters for a byte. */
export const MAX_HEX_BYTES = 16 << 10;

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** Decodes UTF-8, with U+FFFD for what is not. */
export const decode = (bytes: Uint8Array) => decoder.decode(bytes);

/** The start of a key, value or header. */
export function preview(bytes: Uint8Array, limit = 240): string {
  return bytes.length > limit ? `${decode(bytes.subarray(0, limit))}…` : decode(bytes);
}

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
  const hex = (n: number, width: number) => n.toString(16).padStart(width, "0");
  const lines = [];
  for (let at = 0; at < Math.min(bytes.length, MAX_HEX_BYTES); at += 16) {
    const row = [...bytes.subarray(at, at + 16)];
    const letters = row.map((byte) => (byte >= 0x20 && byte < 0x7f ? String.fromCharCode(byte) : "."));
    lines.push(`${hex(at, 4)}  ${row.map((byte) => hex(byte, 2)).join(" ").padEnd(47)}  ${letters.join("")}`);
  }
  return lines.join("\n");
}
