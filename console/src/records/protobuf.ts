// Shows a Protobuf message without its schema, as numbered fields. The wire format does not say what type a field has.
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { type Child, h } from "../ui/dom.js";
import { asText, hex, isPlainText, MAX_SHOWN } from "./text.js";

/** The most fields that are read of one message, and that are shown in all. */
const MAX_FIELDS = 2000;
/** A message that is nested deeper is shown as bytes. */
const MAX_DEPTH = 16;
/** The most bytes shown of one field. */
const MAX_FIELD_BYTES = 1024;

interface Field {
  number: number;
  /** A number with the other ways to read it, or the bytes of a string, a message or a packed list. */
  value: { number: string; readings: string[] } | Uint8Array;
}

interface Message {
  fields: Field[];
  /** False if it has over MAX_FIELDS. */
  whole: boolean;
}

export const isProtobuf = (bytes: Uint8Array) => parse(bytes) !== undefined;

function parse(bytes: Uint8Array): Message | undefined {
  const reader = new BinaryReader(bytes);
  const fields: Field[] = [];
  try {
    while (reader.pos < reader.len && fields.length < MAX_FIELDS) {
      const [number, type] = reader.tag();
      fields.push({ number, value: readValue(reader, type) });
    }
  } catch {
    return undefined;
  }
  return fields.length > 0 ? { fields, whole: reader.pos === reader.len } : undefined;
}

function readValue(reader: BinaryReader, type: WireType): Field["value"] {
  if (type === WireType.LengthDelimited) return reader.bytes();
  if (type === WireType.Varint) return integer(BigInt(reader.uint64()), 64);
  if (type !== WireType.Bit32 && type !== WireType.Bit64) throw new Error("groups are not shown");
  const fixed = reader.skip(type);
  if (type === WireType.Bit64) return integer(BigInt(new BinaryReader(fixed).fixed64()), 64, `double ${new BinaryReader(fixed).double()}`);
  const float = Number(new BinaryReader(fixed).float().toPrecision(7));
  return integer(BigInt(new BinaryReader(fixed).fixed32()), 32, `float ${float}`);
}

function integer(unsigned: bigint, bits: number, ...readings: string[]): Field["value"] {
  const signed = BigInt.asIntN(bits, unsigned);
  return { number: String(unsigned), readings: signed < 0n ? [`signed ${signed}`, ...readings] : readings };
}

/** Lays a message out one field to a line, with nested messages indented. */
export function protobufFields(bytes: Uint8Array): { nodes: Child[]; whole: boolean } {
  const nodes: Child[] = [];
  let whole = true;
  let shownFields = 0;
  let shownBytes = 0;

  const showBytes = (value: Uint8Array) => {
    const start = value.subarray(0, MAX_FIELD_BYTES);
    const text = asText(value, MAX_FIELD_BYTES);
    shownBytes += start.length;
    nodes.push(text === undefined ? h("span", { class: "literal" }, hex(start)) : h("span", { class: "string" }, JSON.stringify(text)));
    if (start.length < value.length) nodes.push(h("span", { class: "dim" }, `… (${value.length} bytes)`));
  };

  const show = (message: Message, depth: number) => {
    const indent = "  ".repeat(depth);
    whole &&= message.whole;
    for (const { number, value } of message.fields) {
      if (shownFields >= MAX_FIELDS || shownBytes >= MAX_SHOWN) {
        whole = false;
        return;
      }
      shownFields++;
      nodes.push(indent, h("span", { class: "member" }, String(number)));
      // Many short strings are valid messages too, so text is tried first.
      const nested = value instanceof Uint8Array && depth < MAX_DEPTH && !isPlainText(value) && parse(value);
      if (nested) {
        nodes.push(" {\n");
        show(nested, depth + 1);
        nodes.push(indent, "}");
      } else if (value instanceof Uint8Array) {
        nodes.push(": ");
        showBytes(value);
      } else {
        nodes.push(": ", h("span", { class: "literal" }, value.number));
        if (value.readings.length > 0) nodes.push(h("span", { class: "dim" }, ` (${value.readings.join(", ")})`));
      }
      nodes.push("\n");
    }
  };

  const message = parse(bytes);
  if (message) show(message, 0);
  return { nodes, whole };
}
