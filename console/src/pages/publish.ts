import { ArusError, hasReason, type OutgoingRecord } from "../api.js";
import { duration } from "../format.js";
import type { Visit } from "../page.js";
import { type BytesField, bytesField } from "../records/fields.js";
import { ask } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { explain } from "../ui/errors.js";
import { field, input, submitButton } from "../ui/forms.js";
import { button, icon } from "../ui/parts.js";
import { ttlSetting } from "./queue-fields.js";

/** The user is waiting, so this is much shorter than the client's default of two minutes. */
const PUBLISH_TIMEOUT_MS = 10_000;

/** The fields of a record to send. Reading them throws if one is not valid. */
export function recordFields(): { elements: HTMLElement[]; read: () => OutgoingRecord } {
  const key = bytesField("Key", undefined, input({ placeholder: "None" }));
  const route = input({ placeholder: "None" });
  const value = bytesField("Value", undefined, h("textarea", { rows: 8, spellcheck: "false", placeholder: "Text is sent as UTF-8, exactly as typed" }));
  const headers = new HeaderFields();
  return {
    elements: [h("div", { class: "row" }, key.element, field("Route", route)), value.element, headers.element],
    read: () => ({ key: key.read(), route: route.value, value: value.read() ?? "", headers: headers.read() }),
  };
}

export function askForRecord(visit: Visit, topic: string): void {
  const record = recordFields();
  const ttl = ttlSetting(0, "Groups dead-letter the record if they have not delivered it within this time.");
  ask(visit, {
    title: `Publish to ${topic}`,
    body: [record.elements, ttl.element],
    submit: submitButton("Publish"),
    cancelled: `The record had already been sent to ${topic}, and may yet be stored. It will not be sent again. Look for it before you publish it again.`,
    act: (signal) => publish(visit, topic, { ...record.read(), ttlMs: ttl.change() }, signal),
  });
}

/** The signal ends the producer, and so its retries. An attempt that has reached the broker may still be stored. */
async function publish(visit: Visit, topic: string, record: OutgoingRecord, signal: AbortSignal): Promise<string> {
  try {
    const producer = await visit.api.producer({ topic, deliveryTimeoutMs: PUBLISH_TIMEOUT_MS, signal });
    const { partition, offset } = await producer.send(record).finally(() => producer.close());
    return `Stored in partition ${partition} at offset ${offset}`;
  } catch (error) {
    if (!(error instanceof ArusError)) throw error;
    if (signal.aborted && !error.outcomeUnknown) return "Cancelled. The record was not stored.";
    if (!hasReason(error, "DELIVERY_TIMEOUT")) throw error;
    const cause = error.cause instanceof ArusError && error.cause.reason !== "DELIVERY_TIMEOUT" ? explain(error.cause) : "The broker did not answer.";
    const outcome = error.outcomeUnknown ? "It may yet be stored, so look for it before you publish it again." : "It was not stored.";
    throw new Error(`The record was not confirmed in ${duration(PUBLISH_TIMEOUT_MS)}. ${cause} ${outcome}`);
  }
}

/** A name and a value for each header, so that neither can be mistaken for a part of the other. */
class HeaderFields {
  readonly #rows = new Set<{ name: HTMLInputElement; value: BytesField }>();
  readonly #add = button("Add a header", () => this.#addRow().focus(), "small");
  readonly element = h("div", { class: "header-fields" }, this.#add);

  constructor() {
    this.#addRow();
  }

  /** Leaves out the rows that are blank. */
  read(): OutgoingRecord["headers"] {
    return [...this.#rows].flatMap((row, i) => {
      const name = row.name.value.trim();
      const value = row.value.read();
      if (name === "" && value !== undefined) throw new Error(`Header ${i + 1} has a value and no name.`);
      return name === "" ? [] : { name, value: value ?? "" };
    });
  }

  #addRow(): HTMLInputElement {
    const row = { name: input({ placeholder: "None" }), value: bytesField("Header value", undefined, input()) };
    const remove = () => {
      this.#rows.delete(row);
      element.remove();
      this.#add.focus();
    };
    const removeButton = h("button", { type: "button", class: "quiet", "aria-label": "Remove the header", onclick: remove }, icon("close"));
    const element = h("div", { class: "row" }, field("Header name", row.name), row.value.element, removeButton);
    this.#rows.add(row);
    this.#add.before(element);
    return row.name;
  }
}
