import type { OutgoingRecord } from "../api.js";
import type { Visit } from "../page.js";
import { ask } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { field, input, submitButton } from "../ui/forms.js";

/** Someone is waiting, so a full topic or a lost broker is reported well before the client's own two minutes. */
const PUBLISH_TIMEOUT_MS = 10_000;

export function askForRecord(visit: Visit, topic: string): void {
  const key = input({ placeholder: "None" });
  const route = input({ placeholder: "None" });
  const value = h("textarea", { rows: 8, spellcheck: "false" });
  const headers = h("textarea", { rows: 2, spellcheck: "false", placeholder: "name: value" });
  ask(visit, {
    title: `Publish to ${topic}`,
    body: [
      h("div", { class: "row" }, field("Key", key), field("Route", route)),
      field("Value", value, "Sent as UTF-8, exactly as typed."),
      field("Headers", headers, "One on each line."),
    ],
    submit: submitButton("Publish"),
    async act() {
      const record = { key: key.value || null, route: route.value, value: value.value, headers: parseHeaders(headers.value) };
      const producer = await visit.api.producer({ topic, deliveryTimeoutMs: PUBLISH_TIMEOUT_MS });
      const { partition, offset } = await producer.send(record).finally(() => producer.close());
      return `Stored in partition ${partition} at offset ${offset}`;
    },
  });
}

function parseHeaders(text: string): OutgoingRecord["headers"] {
  return text.split("\n").flatMap((line, i) => {
    if (line.trim() === "") return [];
    const colon = line.indexOf(":");
    if (colon < 1) throw new Error(`line ${i + 1} of the headers has no name and colon; write it as name: value`);
    return { name: line.slice(0, colon).trim(), value: line.slice(colon + 1).trimStart() };
  });
}
