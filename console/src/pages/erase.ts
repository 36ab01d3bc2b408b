// The dialogs that erase one key's records from a topic.
import type { wire } from "../api.js";
import { count, plural } from "../format.js";
import type { Visit } from "../page.js";
import { bytesView, MAX_FIELD, parseBase64, parseHex } from "../records/text.js";
import { ask, confirm, lastingNotice } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { field, input, select, submitButton } from "../ui/forms.js";
import { riskList } from "../ui/settings.js";

/** Asks for a key. Submitting the form only counts its records, and a second dialog confirms the erasure. */
export function askToErase(visit: Visit, topic: wire.Topic): void {
  const text = input({ required: true });
  const encoding = select([["text", "Text"], ["base64", "Base64"], ["hex", "Hex"]]);
  const form = ask(visit, {
    title: `Erase a key from ${topic.name}`,
    body: [
      h("div", { class: "row" }, field("Key", text), field("Written as", encoding)),
      h("p", {}, "The preview reads the whole topic to count the key's records. It changes nothing."),
    ],
    submit: submitButton("Preview"),
    async act(signal) {
      const key = parseKey(text.value, encoding.value);
      try {
        const preview = await visit.admin.eraseKey({ ...requestOf(topic, key), dryRun: true }, { signal });
        void confirmErasure(visit, topic, key, preview).then((erased) => erased && form.close());
      } catch (error) {
        // A preview changes nothing, so there is nothing to say of one that was cancelled.
        if (!signal.aborted) throw error;
      }
      return undefined;
    },
  });
}

function parseKey(text: string, encoding: string): Uint8Array {
  if (encoding === "base64") return parseBase64("The key", text);
  return encoding === "hex" ? parseHex("The key", text, "choose Text") : new TextEncoder().encode(text);
}

/** The topic's id makes the broker refuse the request if another topic has taken the name. */
function requestOf({ name, id }: wire.Topic, key: Uint8Array) {
  return { name, topicId: id, keyForm: { case: "keyBase64", value: key } } as const;
}

/** It asks even if the preview found nothing, because that is how an interrupted erasure is finished. */
function confirmErasure(visit: Visit, topic: wire.Topic, key: Uint8Array, preview: wire.EraseKeyResponse): Promise<boolean> {
  const { name } = topic;
  const effect =
    preview.records + preview.copies + preview.scheduled > 0n
      ? `This erases ${countsOf(preview)}, and any with this key that arrive before you confirm. It cannot be undone.`
      : "No record has this key. Erasing it still clears any copies that are left in the brokers' files, as after an erasure that was interrupted.";
  return confirm(visit, {
    title: `Erase this key from ${name}?`,
    body: [
      h("p", { class: "risk erased-key" }, "Key: ", bytesView(key, MAX_FIELD)),
      riskList([
        effect,
        "Other records keep their offsets, and groups keep their positions.",
        "It can take as long as reading the topic twice.",
      ]),
    ],
    label: "Erase key",
    typed: name,
    cancelled: `The erasure in ${name} was interrupted, so some of the key's records may be left. Erase the key again to finish it.`,
    async act(signal) {
      const result = await visit.admin.eraseKey(requestOf(topic, key), { signal });
      const message = `Erased ${countsOf(result)} from ${name}.`;
      if (result.brokersDown.length === 0) return message;
      visit.refreshNow();
      lastingNotice(`${message} ${brokersDownText(result.brokersDown)}`);
      return undefined;
    },
  });
}

function countsOf({ records, copies, scheduled }: wire.EraseKeyResponse): string {
  const own = plural(records, "record") + (scheduled > 0n ? ` and ${plural(scheduled, "scheduled record")}` : "");
  return copies > 0n ? `${own} and ${count(copies)} dead-lettered or redriven ${copies === 1n ? "copy" : "copies"}` : own;
}

function brokersDownText(ids: bigint[]): string {
  const list = new Intl.ListFormat("en-GB").format(ids.map(String));
  const who = ids.length === 1 ? `Broker ${list} is down, so its disk may still hold them. It` : `Brokers ${list} are down, so their disks may still hold them. Each`;
  return `${who} erases them when it is back, and serves none of them meanwhile.`;
}
